"""Runs the holdshort command as a user does."""

import asyncio
import io
import json
import os
import signal
from asyncio.subprocess import PIPE
from typing import NamedTuple

import yaml

from holdshort.runtime.processes import ProcessGroup
from tests.support.launcher import HOLDSHORT, launcher
from tests.support.ports import free_port


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def _environment(bus, env):
    """Without a bus, the command is pointed at a port on which nothing listens."""
    return os.environ | {"NATS_URL": bus or f"nats://127.0.0.1:{free_port()}"} | (env or {})


async def launch(*arguments, bus=None, env=None):
    """Starts a command that the test talks to while it runs."""
    return await asyncio.create_subprocess_exec(
        *HOLDSHORT,
        *map(str, arguments),
        env=_environment(bus, env),
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        # Tests that a shell has put in the background would pass on that SIGINT is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def _pipe():
    reading, writing = os.pipe()
    return io.FileIO(reading, "r"), io.FileIO(writing, "w")


async def _read(pipe):
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, pipe)
    return (await reader.read()).decode()


async def _write(pipe, text):
    transport, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, pipe)
    transport.write(text.encode())
    transport.write_eof()


async def holdshort(*arguments, bus=None, stdin=(), env=None):
    """`stdin` is text, or documents to write as YAML."""
    text = stdin if isinstance(stdin, str) else yaml.safe_dump_all(stdin, sort_keys=False)
    (its_in, to_in), (from_out, its_out), (from_err, its_err) = _pipe(), _pipe(), _pipe()
    with ProcessGroup() as processes:
        with its_in, its_out, its_err:
            child = launcher.start(
                processes,
                [*HOLDSHORT, *map(str, arguments)],
                env=_environment(bus, env),
                stdin=its_in,
                stdout=its_out,
                stderr=its_err,
            )
        await _write(to_in, text)
        outcome = Outcome(*await asyncio.gather(child.wait(), _read(from_out), _read(from_err)))
    assert "Traceback" not in outcome.err, outcome.err
    return outcome
