"""The client's NATS connections: one for a single call, or a reconnect loop for a long job."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from holdshort.contracts.identities import GUESTS
from holdshort.runtime.bus import first_error
from holdshort.runtime.connection import Connection, connect
from holdshort.runtime.errors import BusError, DeniedError
from holdshort.runtime.provisioning import ensure_streams
from holdshort.runtime.queues import back_off

Job = Callable[[Connection], Awaitable[None]]
OnFailure = Callable[[BaseException], None]


async def prepare_streams(connection: Connection) -> None:
    """Makes the missing streams, if this user may. Otherwise that is left to the services."""
    if connection.identity is None or connection.identity.role not in GUESTS:
        with contextlib.suppress(DeniedError):
            await ensure_streams(connection)


@dataclass(frozen=True)
class Connector:
    url: str = field(repr=False)  # it may hold a password
    prefix: str
    credentials: Path | None = None

    def open(self) -> contextlib.AbstractAsyncContextManager[Connection]:
        return connect(self.url, self.prefix, "client", self.credentials)

    @contextlib.asynccontextmanager
    async def running(self, job: Job, on_failure: OnFailure) -> AsyncIterator[None]:
        """Runs the job in the background, afresh on each new connection."""
        task = asyncio.create_task(self._keep_running(job, on_failure))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()

    async def _keep_running(self, job: Job, on_failure: OnFailure) -> None:
        failures = 0
        while True:
            try:
                async with self.open() as connection, asyncio.TaskGroup() as tasks:
                    failures = 0
                    tasks.create_task(connection.watch_for_loss())
                    await job(connection)
            except* DeniedError as denials:
                on_failure(first_error(denials))
                await asyncio.sleep(1)  # each attempt is a line in the server's log
            except* BusError as errors:
                failures += 1
                on_failure(first_error(errors))
            await asyncio.sleep(back_off(failures, longest=1))
