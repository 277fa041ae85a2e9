"""Store loss detection: stops a service from trusting a wiped store, or an older copy of it."""

import asyncio
from collections.abc import Mapping

import msgspec

from holdshort.contracts.health import State
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.records import Position, Recovery, Timeline
from holdshort.contracts.streams import ACCEPTED, Stream
from holdshort.contracts.tables import LATEST, RECOVERY, STATE, TIMELINES
from holdshort.runtime import consumer, jetstream
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import BusError, RefusedError, RestartError
from holdshort.runtime.feed import Change, Feed, Follower
from holdshort.runtime.jetstream import Entry
from holdshort.runtime.reporter import Reporter

REMEDY = "run `holdshort restore -f EXPORT`, or accept the loss with `holdshort restore --empty`"

_WATCH_SECONDS = 1
_NEW_LEADER_SECONDS = 2
_SUBJECT = RECOVERY.subject(STATE)


async def recovery(connection: Connection, since: float = 0) -> Recovery | None:
    """None for a store that has not been found lost, or restored, after that time."""
    return _stage(await jetstream.last(connection, RECOVERY.stream, _SUBJECT), since)


def _stage(entry: Entry | None, since: float) -> Recovery | None:
    if entry is None or entry.stored_at < since:
        return None
    try:
        return msgspec.json.decode(entry.data, type=Recovery)
    except msgspec.DecodeError:
        return Recovery.LOST


async def advance(connection: Connection, stage: Recovery) -> None:
    (outcome,) = await jetstream.store(connection, [(_SUBJECT, msgspec.json.encode(stage), None)])
    if isinstance(outcome, RefusedError):
        raise outcome


async def timelines(connection: Connection) -> tuple[Timeline, ...]:
    """The store's most recent timelines, oldest first."""
    entry = await jetstream.last(connection, ACCEPTED, TIMELINES.subject(LATEST))
    if entry is None:
        return ()
    *earlier, newest = consumer.decode(TIMELINES, {entry.subject: entry})[LATEST]
    return *earlier, Timeline(newest.id, entry.sequence)


async def has_reached(connection: Connection, position: Position) -> bool:
    """False if the store is a copy from before that position, however far it has gone since."""
    if await _holds(connection, position):
        return True
    if not connection.is_cluster:
        return False
    await asyncio.sleep(_NEW_LEADER_SECONDS)  # it may answer before it has applied all its log
    return await _holds(connection, position)


async def _holds(connection: Connection, position: Position) -> bool:
    accepted = await jetstream.info(connection, ACCEPTED)
    if accepted.state.last_seq < position.sequence:
        if not accepted.cluster.has_quorum:
            raise BusError("the leader of the NATS cluster has lost its majority")
        return False
    known = await timelines(connection)
    ids = [timeline.id for timeline in known]
    # One that is not listed has to be older than all that are.
    later = known[ids.index(position.timeline) + 1 :] if position.timeline in ids else known
    return not later or position.sequence < later[0].start


class StoreGuard:
    def __init__(self, health: Reporter) -> None:
        # How far a recovery must have come for this service to work. LOST means at any time.
        self.resumes_at = Recovery.REFILLED
        # A service may set it, before it connects, to what an earlier run had reached.
        self.position: Position | None = None
        self._health = health
        self._epochs: dict[Stream, str] = {}
        self._timeline = ""
        self._has_worked = False

    @property
    def identity(self) -> str:
        """Names the store that this process has been reading."""
        return self._epochs[ACCEPTED]

    def track(self, accepted: Feed) -> None:
        """Keeps `position` current."""

        def note_timeline(change: Change[str, tuple[Timeline, ...]]) -> None:
            self._timeline = change.value[-1].id if change.value else ""

        def note_position(last: Entry) -> None:
            self.position = Position(self.identity, self._timeline, last.sequence, last.stored_at)

        accepted.followers.append(Follower(TIMELINES, note_timeline, keep_absent=False))
        accepted.on_drained = note_position

    async def admit(self, connection: Connection, epochs: Mapping[Stream, str]) -> None:
        """Returns if the service may use the store. Until then it keeps what it has."""
        lasting = {stream: epoch for stream, epoch in epochs.items() if stream.on_disk}
        self._epochs = self._epochs or lasting
        if is_lost := lasting != self._epochs or await self._is_older_copy(connection):
            await self._declare_lost(connection)
        if must_wait := not await self._may_resume(connection):
            message = "the store was wiped or replaced by an older copy, and proxies keep what "
            self._health.set(
                self, State.ERROR, RuntimeReason.STORE_LOST, f"{message}they have; {REMEDY}"
            )
            await self._health.run_until(connection, lambda: self._may_resume(connection))
        if lasting != self._epochs or (self._has_worked and (is_lost or must_wait)):
            raise RestartError("the store has been replaced")
        self._has_worked = True
        self._health.clear(self)

    async def watch(self, connection: Connection) -> None:
        """A service that remembers more may connect later, and find the store lost."""
        while await self._may_resume(connection):  # noqa: ASYNC110 - the state is remote
            await asyncio.sleep(_WATCH_SECONDS)
        raise BusError("another service has found the store lost")

    async def _is_older_copy(self, connection: Connection) -> bool:
        if self.position is None or self.position.store != self.identity:
            return False
        return not await has_reached(connection, self.position)

    async def _declare_lost(self, connection: Connection) -> None:
        """Records the loss for services that cannot detect it.

        An older copy may hold the end of an earlier recovery, which must not count.
        """
        entry = await jetstream.last(connection, RECOVERY.stream, _SUBJECT)
        if _stage(entry, since=self.position.at if self.position else 0) is None:
            lost = msgspec.json.encode(Recovery.LOST)
            await jetstream.swap(connection, _SUBJECT, lost, entry.sequence if entry else 0)

    async def _may_resume(self, connection: Connection) -> bool:
        if self.resumes_at is Recovery.LOST:
            return True
        return await recovery(connection) in (None, self.resumes_at, Recovery.DONE)
