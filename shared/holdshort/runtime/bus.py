"""The reconnect loop: on any bus error it drops the NATS connection and restarts every job."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

from holdshort.contracts.health import HEARTBEAT_SECONDS, State
from holdshort.contracts.keys import Instance
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.streams import OWN_REPORTS, Stream
from holdshort.runtime import jetstream
from holdshort.runtime.connection import Connection, connect
from holdshort.runtime.consumer import UnreadableError
from holdshort.runtime.errors import BusError, NewerFormatError
from holdshort.runtime.provisioning import ensure_streams
from holdshort.runtime.queues import back_off
from holdshort.runtime.reporter import Reporter
from holdshort.runtime.settings import ServiceSettings
from holdshort.runtime.store_guard import StoreGuard

log = logging.getLogger(__name__)

Job = Callable[[Connection], Coroutine[Any, Any, None]]


def first_error(group: BaseException) -> BaseException:
    """The first error inside nested exception groups."""
    return first_error(group.exceptions[0]) if isinstance(group, BaseExceptionGroup) else group


class Bus:
    def __init__(self, settings: ServiceSettings, instance: Instance, health: Reporter) -> None:
        self.jobs: list[Job] = []
        self.connection: Connection | None = None
        self.epochs: dict[Stream, str] = {}
        self.store = StoreGuard(health)
        self._settings = settings
        self._name = str(instance)
        self._health = health
        self._failures = 0
        self._report("connecting to NATS")

    async def run(self) -> None:
        failure = None
        while True:
            try:
                await self._use_one_connection()
            except* BusError as errors:
                previous, failure = failure, str(first_error(errors))
                if failure != previous or not self._failures:
                    log.warning("%s; trying again", failure)
                self._report(failure)
            self._failures += 1
            await asyncio.sleep(back_off(self._failures, first=0.05, longest=1))

    async def _use_one_connection(self) -> None:
        settings = self._settings
        async with (
            connect(
                settings.nats_url, settings.prefix, self._name, settings.credentials
            ) as connection,
            asyncio.TaskGroup() as tasks,
        ):
            tasks.create_task(connection.watch_for_loss())
            try:
                await self._run_jobs(connection)
            except* (NewerFormatError, UnreadableError) as errors:
                error = first_error(errors)
            if isinstance(error, NewerFormatError) and not self.epochs:
                raise error  # the service has no state yet that is worth keeping
            await self._pause_while_unreadable(connection, error)
            raise BusError("what could not be read has changed")

    async def _run_jobs(self, connection: Connection) -> None:
        self.epochs = await ensure_streams(connection, self._settings.stream_replicas)
        async with asyncio.TaskGroup() as tasks:
            if connection.is_cluster:
                tasks.create_task(_watch_for_minority(connection))
                # A cluster that restarts whole keeps a memory stream's name, and not its sequences.
                self.epochs |= {s: secrets.token_hex(8) for s in self.epochs if not s.on_disk}
            await self.store.admit(connection, self.epochs)
            self._failures = 0
            self.connection = connection
            self._health.clear(self)
            for job in (*self.jobs, self.store.watch):
                tasks.create_task(job(connection))
            try:
                await asyncio.Future()
            finally:
                self.connection = None

    async def _pause_while_unreadable(self, connection: Connection, error: BaseException) -> None:
        """Reads and writes nothing, and reports why, until the unreadable record changes."""

        async def has_changed() -> bool:
            if not isinstance(error, UnreadableError):
                return False
            now = await jetstream.last(connection, error.stream, error.entry.subject)
            return now is None or now.sequence != error.entry.sequence

        self._health.set(self, State.ERROR, RuntimeReason.STORE_UNREADABLE, str(error))
        await self._health.run_until(connection, has_changed)

    def _report(self, message: str) -> None:
        self._health.set(self, State.NOT_READY, RuntimeReason.BUS_UNREACHABLE, message)


async def _watch_for_minority(connection: Connection) -> None:
    """A server that is cut off from its cluster keeps its clients, and shows them no change."""
    while True:
        await jetstream.info(connection, OWN_REPORTS)  # which raises if no leader answers
        await asyncio.sleep(HEARTBEAT_SECONDS)
