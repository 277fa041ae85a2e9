"""An HTTP client for one OPA process's unix socket, at a fifth of a general client's cost.

It speaks HTTP/1.0 with keep-alive, so an answer has a length or ends with its connection.
"""

import asyncio
import re
from pathlib import Path
from typing import cast

from holdshort.loader.core.failures import MIB

_MAX_CONNECTIONS = 64
_LENGTH = re.compile(rb"\r\nContent-Length: (\d+)")


class AnswerTooLargeError(OSError):
    """The answer was longer than the caller would take."""


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport
    _answer: asyncio.Future[tuple[int, bytes]] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def ask(self, request: bytes, max_bytes: int) -> asyncio.Future[tuple[int, bytes]]:
        self._answer = asyncio.get_running_loop().create_future()
        self._received = bytearray()
        self._max_bytes = max_bytes
        self._body_at = 0
        self._end: int | None = None
        self.transport.write(request)
        return self._answer

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        if not self._body_at and (gap := received.find(b"\r\n\r\n")) >= 0:
            self._body_at = gap + 4
            if length := _LENGTH.search(received, 0, gap):
                self._end = self._body_at + int(length[1])
        if len(received) > self._max_bytes:
            self._fail(AnswerTooLargeError(f"OPA's answer is over {self._max_bytes / MIB:g} MiB"))
            self.transport.abort()
        elif len(received) == self._end:
            self._finish()

    def connection_lost(self, error: Exception | None) -> None:
        if self._answer and self._body_at and self._end is None and error is None:
            self._finish()
        else:
            self._fail(ConnectionError("OPA closed the connection"))

    def _finish(self) -> None:
        if self._answer and not self._answer.done():
            received = self._received
            self._answer.set_result((int(received[9:12]), bytes(received[self._body_at :])))
        self._answer, self._received = None, bytearray()

    def _fail(self, error: OSError) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(error)


class OpaClient:
    """Calls raise OSError when OPA is away. Cancelling one also ends its evaluation."""

    def __init__(self, socket: Path) -> None:
        self._socket = str(socket)
        self._idle: list[_Connection] = []
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def get(self, path: bytes, max_bytes: int = MIB) -> tuple[int, bytes]:
        """Never waits behind evaluations."""
        request = b"GET %b HTTP/1.0\r\nConnection: keep-alive\r\n\r\n" % path
        return await self._call(request, max_bytes)

    async def post(self, path: bytes, body: bytes) -> tuple[int, bytes]:
        request = b"POST %b HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: %d\r\n\r\n%b"
        async with self._slots:
            return await self._call(request % (path, len(body), body), MIB)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    async def _call(self, request: bytes, max_bytes: int) -> tuple[int, bytes]:
        connection = self._reuse() or await self._connect()
        try:
            answer = await connection.ask(request, max_bytes)
        except BaseException:
            connection.transport.abort()
            raise
        self._idle.append(connection)
        return answer

    def _reuse(self) -> _Connection | None:
        while self._idle:
            if not (connection := self._idle.pop()).transport.is_closing():
                return connection
        return None

    async def _connect(self) -> _Connection:
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_unix_connection(_Connection, self._socket)
        return connection
