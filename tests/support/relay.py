"""A loopback TCP relay that can hold back what passes through it, as a partition does."""

import asyncio
import contextlib

from tests.support.ports import free_port


class Relay:
    def __init__(self, target_port):
        self.port = free_port()
        self.is_open = asyncio.Event()
        self.is_open.set()
        self._target_port = target_port

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _join(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
        await asyncio.gather(self._pass(reader, far_writer), self._pass(far_reader, writer))

    async def _pass(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                await self.is_open.wait()
                writer.write(data)
                await writer.drain()
