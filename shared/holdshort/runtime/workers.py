"""Worker processes, for work that would hold up a service's event loop.

The standard library's pool has one queue for everybody, and cannot end a call that has begun.
"""

import asyncio
import pickle
import socket
import sys
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple, cast

from holdshort.runtime import worker
from holdshort.runtime.errors import StartupError
from holdshort.runtime.processes import ProcessGroup

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_IDLE_SECONDS = 10
_READ_BYTES = 256 * 1024


class WorkerError(Exception):
    """A worker process did not start, or ended during a call."""


class Processes:
    """For calls that compute, which in a thread would take the interpreter's lock from the loop.

    A process starts when none is idle, and ends when its call is cancelled or it has long been
    idle. Callers limit how many calls they make at once.
    """

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group
        self._idle: dict[_Process, asyncio.TimerHandle] = {}

    async def run(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        call = pickle.dumps((function, arguments))
        try:
            process = self._reuse() or _Process(self._group)
            reply = await process.ask(call)
        except (OSError, StartupError) as failure:
            raise WorkerError(f"a worker process failed: {failure}") from failure
        loop = asyncio.get_running_loop()
        self._idle[process] = loop.call_later(_IDLE_SECONDS, self._retire, process)
        result, error = pickle.loads(reply)
        if error:
            raise error
        return cast(T, result)

    def close(self) -> None:
        for process in list(self._idle):
            self._retire(process)

    def _reuse(self) -> "_Process | None":
        while self._idle:
            process, timer = self._idle.popitem()
            timer.cancel()
            if process.is_alive():
                return process
            process.close()
        return None

    def _retire(self, process: "_Process") -> None:
        self._idle.pop(process).cancel()
        process.close()


class _Process:
    def __init__(self, group: ProcessGroup) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        with theirs:
            command = [sys.executable, "-P", "-m", worker.__name__]
            self._child = group.start(command, stdin=theirs, stdout=theirs)

    def is_alive(self) -> bool:
        return self._child.process.returncode is None

    async def ask(self, call: bytes) -> bytearray:
        try:
            await asyncio.get_running_loop().sock_sendall(self._socket, call)
            (length,) = worker.LENGTH.unpack(await self._read(worker.LENGTH.size))
            return await self._read(length)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._child.process.kill()
        self._socket.close()

    async def _read(self, length: int) -> bytearray:
        loop, received = asyncio.get_running_loop(), bytearray()
        while missing := length - len(received):
            if not (chunk := await loop.sock_recv(self._socket, min(missing, _READ_BYTES))):
                raise ConnectionError("it ended")
            received += chunk
        return received
