"""Keeps a service from taking a lost store for an empty world."""

import asyncio
from collections.abc import Mapping

import msgspec

from holdshort.contracts.health import State
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.records import Recovery
from holdshort.contracts.streams import ACCEPTED, Stream
from holdshort.contracts.tables import RECOVERY, STATE
from holdshort.runtime import jetstream
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import RefusedError, RestartError
from holdshort.runtime.reporter import Reporter

REMEDY = "run `holdshort restore -f EXPORT`, or accept the loss with `holdshort restore --empty`"

_LOOK_SECONDS = 0.25
_SUBJECT = RECOVERY.subject(STATE)


async def recovery(connection: Connection) -> Recovery | None:
    """None for a store that has never been found lost."""
    entry = await jetstream.last(connection, RECOVERY.stream, _SUBJECT)
    try:
        return msgspec.json.decode(entry.data, type=Recovery) if entry else None
    except msgspec.DecodeError:
        return Recovery.LOST


async def advance(connection: Connection, stage: Recovery) -> None:
    (outcome,) = await jetstream.store(connection, [(_SUBJECT, msgspec.json.encode(stage), None)])
    if isinstance(outcome, RefusedError):
        raise outcome


class StoreGuard:
    def __init__(self, health: Reporter) -> None:
        # How far a recovery must have come for this service to work. LOST means at any time.
        self.resumes_at = Recovery.REFILLED
        self._health = health
        self._epochs: dict[Stream, str] = {}

    @property
    def identity(self) -> str:
        """Names the store that this process has been reading."""
        return self._epochs[ACCEPTED]

    async def admit(self, connection: Connection, epochs: Mapping[Stream, str]) -> None:
        """Returns if the service may use the store. Until then it keeps what it has."""
        lasting = {stream: epoch for stream, epoch in epochs.items() if stream.on_disk}
        self._epochs = self._epochs or lasting
        is_another = lasting != self._epochs
        if is_another:  # written for those who start later, and cannot tell
            await jetstream.swap(connection, _SUBJECT, msgspec.json.encode(Recovery.LOST), 0)
        if self.resumes_at is not Recovery.LOST and not await self._may_resume(connection):
            await self._hold(connection)
        if is_another:
            raise RestartError("the store has been replaced")
        self._health.clear(self)

    async def _hold(self, connection: Connection) -> None:
        message = f"the store was wiped, and proxies keep what they have; {REMEDY}"
        self._health.set(self, State.ERROR, RuntimeReason.STORE_LOST, message)
        async with asyncio.TaskGroup() as tasks:
            reporting = tasks.create_task(self._health.run(connection))
            while not await self._may_resume(connection):  # noqa: ASYNC110 - the state is remote
                await asyncio.sleep(_LOOK_SECONDS)
            reporting.cancel()

    async def _may_resume(self, connection: Connection) -> bool:
        return await recovery(connection) in (None, self.resumes_at, Recovery.DONE)
