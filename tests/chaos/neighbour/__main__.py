"""Keeps one act up until SIGTERM, and prints what came of each round as a line of JSON."""

import asyncio
import contextlib
import json
import signal
import sys
import traceback

import uvloop

from tests.chaos.neighbour.acts import ACTS
from tests.chaos.neighbour.scene import Scene
from tests.support.user import User


async def keep_up(act):
    print("{}", flush=True)
    while True:
        try:
            async for outcomes in act.rounds():
                print(json.dumps(outcomes), flush=True)
        except* OSError:  # Envoy is dead for the moment
            traceback.print_exc(limit=0)
        await asyncio.sleep(0.5)


async def main(name, encoded):
    scene = Scene.decode(encoded)
    user = await User.connect(scene.nats_url)
    task = asyncio.create_task(keep_up(ACTS[name](scene, user)))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await task
    await user.close()  # it flushes, so that no event arrives after the clean-up


uvloop.run(main(*sys.argv[1:]))
