"""Stores which revisions worked. No verdict depends on it, so a failure is only logged."""

import asyncio
import contextlib
import itertools
import logging
from collections import defaultdict, deque

import msgspec

from holdshort.contracts.keys import Key
from holdshort.contracts.tables import WORKED
from holdshort.health_aggregator.core import worked
from holdshort.health_aggregator.core.resources import Resources
from holdshort.runtime import consumer, jetstream
from holdshort.runtime.bus import first_error
from holdshort.runtime.connection import Connection, Headers
from holdshort.runtime.errors import BusError, RefusedError

log = logging.getLogger(__name__)

_BATCH_SIZE = 256
_MAX_UNSAVED = 200_000
_RETRY_SECONDS = 10
_PRUNE_SECONDS = 600
_CROWDED_SHARE = 0.5  # of the stream; the rest is for the outputs that traffic depends on

_decode = WORKED.decoder()


class WorkedStore:
    """It keeps no copy of the table. A write expects no record, and reads one only on conflict."""

    def __init__(self, resources: Resources) -> None:
        self._records = resources.records
        self._unsaved: deque[worked.Mark] = deque()
        self._wanted = asyncio.Event()
        self._deletions = 0  # since the table was last pruned
        self._many_deletions = asyncio.Event()
        self._unmeasured = _BATCH_SIZE  # the marks stored since the stream's size was asked for

    def note(self, key: Key) -> None:
        """Call it when a resource's verdict has changed."""
        if (record := self._records.get(key)) is None:
            self._deletions += 1
            if self._deletions >= worked.MAX_DELETED:
                self._many_deletions.set()
        elif len(self._unsaved) < _MAX_UNSAVED and (mark := worked.next_mark(record)):
            self._unsaved.append(mark)
            self._wanted.set()

    async def run(self, connection: Connection) -> None:
        for key in self._records:
            self.note(key)
        complaint = None
        while True:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._keep_storing(connection))
                    tasks.create_task(self._keep_pruning(connection))
            except* BusError as errors:
                if complaint != (complaint := str(first_error(errors))):
                    log.warning("cannot store which revisions worked: %s", complaint)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _keep_storing(self, connection: Connection) -> None:
        # After a restart, this spares a conflict and a read for each resource.
        earlier = {
            subject: entry.data
            for subject, entry in (
                await consumer.scan(connection, WORKED.stream, WORKED.prefix)
            ).items()
        }
        while True:
            self._wanted.clear()
            while marks := list(itertools.islice(self._unsaved, _BATCH_SIZE)):
                batch: dict[Key, dict[int, bool]] = defaultdict(dict)
                for mark in marks:
                    batch[mark.key][mark.revision] = mark.worked
                new = {k: v for k, v in batch.items() if not self._is_known(k, v, earlier)}
                await self._wait_for_room(connection, len(new))
                await self._store(connection, new)
                for _ in marks:
                    self._unsaved.popleft()
                await asyncio.sleep(0)
            await self._wanted.wait()

    async def _wait_for_room(self, connection: Connection, count: int) -> None:
        self._unmeasured += count
        while self._unmeasured >= _BATCH_SIZE:
            found = await jetstream.info(connection, WORKED.stream)
            if not 0 < found.config.max_bytes * _CROWDED_SHARE < found.state.bytes:
                self._unmeasured = 0
            else:
                log.warning("cannot store which revisions worked: their stream is half full")
                await asyncio.sleep(_RETRY_SECONDS)

    def _is_known(self, key: Key, marks: dict[int, bool], earlier: dict[str, bytes]) -> bool:
        stored = _decode(earlier.pop(WORKED.subject(key), b"[]"))
        if not (stored and worked.with_marks(stored, marks) == stored):
            return False
        if record := self._records.get(key):
            record.worked_since = 0  # its first minute is long past
        return True

    async def _store(self, connection: Connection, batch: dict[Key, dict[int, bool]]) -> None:
        first = (_message(key, (), marks, expected=0) for key, marks in batch.items())
        outcomes = await jetstream.store(connection, first)
        conflicts = [key for key, one in zip(batch, outcomes, strict=True) if not _is_stored(one)]
        reads = (jetstream.last(connection, WORKED.stream, WORKED.subject(k)) for k in conflicts)
        again = [
            _message(
                key,
                _decode(entry.data) if entry else (),
                batch[key],
                entry.sequence if entry else 0,
            )
            for key, entry in zip(conflicts, await asyncio.gather(*reads), strict=True)
        ]
        if not all(map(_is_stored, await jetstream.store(connection, again))):
            raise BusError("another aggregator writes them too")

    async def _keep_pruning(self, connection: Connection) -> None:
        while True:
            # Not at once, since after a restart of the bus every resource looks deleted.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._many_deletions.wait(), _PRUNE_SECONDS)
            self._many_deletions.clear()
            if self._deletions:
                self._deletions = 0
                await self._prune(connection)

    async def _prune(self, connection: Connection) -> None:
        entries = await consumer.scan(connection, WORKED.stream, WORKED.prefix)
        sequences = {WORKED.key(subject): one.sequence for subject, one in entries.items()}
        surplus = worked.surplus(sequences, self._records)
        for start in range(0, len(surplus), _BATCH_SIZE):
            await jetstream.remove(connection, WORKED.stream, surplus[start : start + _BATCH_SIZE])


def _message(
    key: Key, stored: tuple[int, ...], marks: dict[int, bool], expected: int
) -> tuple[str, bytes, Headers]:
    data = msgspec.json.encode(worked.with_marks(stored, marks))
    return WORKED.subject(key), data, {jetstream.EXPECTED_HEADER: str(expected)}


def _is_stored(outcome: int | RefusedError) -> bool:
    """False for a conflict. Any other refusal is raised."""
    if isinstance(outcome, RefusedError) and outcome.code not in jetstream.CONFLICTS:
        raise outcome
    return isinstance(outcome, int)
