"""Where the bus is, and how to stay on it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from holdshort.runtime.connection import Connection, connect
from holdshort.runtime.errors import BusError
from holdshort.runtime.queues import back_off


@dataclass(frozen=True)
class Link:
    url: str = field(repr=False)  # it may hold a password
    prefix: str

    def open(self) -> contextlib.AbstractAsyncContextManager[Connection]:
        return connect(self.url, self.prefix, "client")

    @contextlib.asynccontextmanager
    async def running(self, job: Callable[[Connection], Awaitable[None]]) -> AsyncIterator[None]:
        """Runs the job in the background, afresh on each new connection."""
        task = asyncio.create_task(self._keep_running(job))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()

    async def _keep_running(self, job: Callable[[Connection], Awaitable[None]]) -> None:
        failures = 0
        while True:
            try:
                async with self.open() as connection, asyncio.TaskGroup() as tasks:
                    failures = 0
                    tasks.create_task(connection.watch_for_loss())
                    await job(connection)
            except* BusError:
                failures += 1
            await asyncio.sleep(back_off(failures, longest=1))
