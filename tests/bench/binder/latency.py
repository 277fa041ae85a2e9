"""From publishing a Secret to its new file, beside a bare relay through two processes."""

import asyncio
import contextlib
import ctypes
import json
import os
import statistics
import sys
import time

from tests.bench.binder import baselines
from tests.support.bindings import binding, deployment
from tests.support.documents import secret
from tests.support.user import User
from tests.support.waiting import eventually

ROUNDS, WARM_UP = 500, 50
IN_MOVED_TO = 0x80


@contextlib.contextmanager
def on_rename_in(folder, callback):
    """Through inotify, since polling would take a core from what is measured."""
    libc, loop = ctypes.CDLL(None), asyncio.get_running_loop()
    descriptor = libc.inotify_init()
    assert libc.inotify_add_watch(descriptor, bytes(folder), IN_MOVED_TO) >= 0
    loop.add_reader(descriptor, lambda: os.read(descriptor, 4096) and callback())
    try:
        yield
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)


async def measure(stack):
    if sys.platform != "linux":
        yield "Secret event to new file: skipped, as it needs inotify", "", "", "", ""
        return
    arrivals = asyncio.Queue()

    def arrived():
        arrivals.put_nowait(time.perf_counter())

    async def relayed(message):
        arrived()

    async def trip(subject, body):
        await asyncio.sleep(0.005)
        began = time.perf_counter()
        await user.nats.publish(subject, body)
        return 1000 * (await arrivals.get() - began)

    async def relay_works():
        await user.nats.publish("bench.a", b"")
        await asyncio.sleep(0.2)
        return not arrivals.empty()

    user = await User.connect(stack.nats_url)
    for source, destination in ("ab", "bc"):
        route = [f"bench.{source}", f"bench.{destination}"]
        stack.spawn(source, [sys.executable, baselines.__file__, "relay", stack.nats_url, *route])
    await stack.start("intake", "binder")
    await user.apply(secret("db", type="sql", username="app", password=""), deployment(), binding())
    await user.readiness_becomes("binder", binding(), state="ok")
    await user.nats.subscribe("bench.c", cb=relayed)
    await eventually(relay_works)
    arrivals = asyncio.Queue()

    folder, ours, theirs = stack.folder / "bindings/shop/web/db", [], []
    with on_rename_in(folder, arrived):
        for number in range(WARM_UP + ROUNDS):
            body = json.dumps(secret("db", type="sql", username="app", password=str(number)))
            theirs.append(await trip("bench.a", body.encode()))
            ours.append(await trip("holdshort.apply.secret.shop.db", body.encode()))
            assert (folder / "password").read_text() == str(number)
    await user.close()

    for name, cut, target in (("median", 49, "at most 5x"), ("p99", 98, "none")):
        a, b = (statistics.quantiles(times[WARM_UP:], n=100)[cut] for times in (ours, theirs))
        title = f"Bus: Secret event to new file, {name} of {ROUNDS}"
        yield title, f"{a:.2f} ms", f"{b:.2f} ms", f"{a / b:.1f}", target
