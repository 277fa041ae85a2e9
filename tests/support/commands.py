"""Runs the holdshort command as a user does."""

import asyncio
import json
import os
import signal
from asyncio.subprocess import PIPE
from typing import NamedTuple

import yaml

from tests.support.ports import free_port
from tests.support.stack import HOLDSHORT


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


async def launch(*arguments, bus=None, env=None):
    """Without a bus, the command is pointed at a port on which nothing listens."""
    environment = os.environ | {"NATS_URL": bus or f"nats://127.0.0.1:{free_port()}"}
    environment |= env or {}
    return await asyncio.create_subprocess_exec(
        *HOLDSHORT,
        *map(str, arguments),
        env=environment,
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        # Tests that a shell has put in the background would pass on that SIGINT is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


async def holdshort(*arguments, bus=None, stdin=(), env=None):
    """`stdin` is text, or documents to write as YAML."""
    process = await launch(*arguments, bus=bus, env=env)
    text = stdin if isinstance(stdin, str) else yaml.safe_dump_all(stdin, sort_keys=False)
    out, err = await process.communicate(text.encode())
    assert b"Traceback" not in err, err.decode()
    return Outcome(process.returncode, out.decode(), err.decode())
