"""A worker's process, as the server sees it. It starts when needed, and stops when idle."""

import asyncio
import os
import socket
import sys

import msgspec

from holdshort.cli.common.paging import Failure, Fault
from holdshort.query_server.jobs import LENGTH, Job, Result, framed
from holdshort.query_server.settings import Settings
from holdshort.runtime.errors import StartupError
from holdshort.runtime.processes import Child, ProcessGroup
from holdshort.runtime.settings import CommonSettings, variable

_IDLE_SECONDS = 120


class Worker:
    def __init__(self, group: ProcessGroup, settings: Settings) -> None:
        self._group, self._settings = group, settings
        self._child: Child | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._idling: asyncio.TimerHandle | None = None

    async def run(self, job: Job) -> Result:
        if self._idling:
            self._idling.cancel()
        seconds, mib = self._settings.query_seconds, self._settings.query_mib
        try:
            async with asyncio.timeout(seconds):
                result = await self._exchange(job)
        except TimeoutError:
            message = f"the query took over {seconds} s; ask for less, or raise --query-seconds"
        except (EOFError, OSError):
            message = f"the query may need over {mib} MiB; ask for less, or raise --query-mib"
        except StartupError as error:
            message = str(error)
        else:
            self._idling = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.stop)
            return result
        return Failure(Fault.UNANSWERED, f"the query-server gave up: {message}")

    async def _exchange(self, job: Job) -> Result:
        try:
            if self._streams is None or self._streams[0].at_eof():
                self.stop()
                self._streams = await asyncio.open_unix_connection(sock=self._start())
            reader, writer = self._streams
            writer.write(framed(job))
            (length,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
            result: Result = msgspec.msgpack.decode(await reader.readexactly(length), type=Result)
        except BaseException:
            self.stop()  # nothing less interrupts a computation
            raise
        return result

    def _start(self) -> socket.socket:
        values = {name: getattr(self._settings, name) for name in CommonSettings.__struct_fields__}
        variables = {variable(name): str(value or "") for name, value in values.items()}
        module, limit = "holdshort.query_server.worker", str(self._settings.query_mib)
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = self._group.start(
                [sys.executable, "-P", "-m", module, limit],
                stdin=theirs,
                env=os.environ | variables,
            )
        return ours

    def stop(self) -> None:
        if self._child:
            self._child.process.kill()
        if self._streams:
            self._streams[1].close()
        self._child = self._streams = None
