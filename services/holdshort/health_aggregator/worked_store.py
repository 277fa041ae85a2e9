"""Stores which revisions worked. No verdict depends on it, so a failure is only logged."""

import asyncio
import itertools
import logging
import time

import msgspec

from holdshort.contracts import tables
from holdshort.contracts.keys import Key
from holdshort.health_aggregator.core import worked
from holdshort.health_aggregator.core.resources import Resources
from holdshort.runtime import consumer, jetstream
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import BusError, RefusedError

log = logging.getLogger(__name__)

_BATCH_SIZE = 256
_RETRY_SECONDS = 10
_PRUNE_EVERY = 1000  # new resources


class WorkedStore:
    def __init__(self, resources: Resources) -> None:
        self._records = resources.records
        self._unsaved: dict[Key, dict[int, bool]] = {}
        self._wanted = asyncio.Event()

    def note(self, key: Key) -> None:
        """Call it when a resource's verdict has changed."""
        if outcome := worked.outcome(self._records.get(key)):
            self._unsaved[key] = self._unsaved.get(key, {}) | dict([outcome])
            self._wanted.set()

    async def run(self, connection: Connection) -> None:
        for key in self._records:
            self.note(key)
        complaint = None
        while True:
            try:
                await self._keep_storing(connection)
            except* BusError as errors:
                if complaint != (complaint := str(errors.exceptions[0])):
                    log.warning("cannot store which revisions worked: %s", complaint)
                self._unsaved = {k: v for k, v in self._unsaved.items() if k in self._records}
            await asyncio.sleep(_RETRY_SECONDS)

    async def _keep_storing(self, connection: Connection) -> None:
        table = tables.WORKED
        stored = consumer.decode(table, await consumer.scan(connection, table.stream, table.prefix))
        marks, prune_at = worked.Marks(stored), 0
        while True:
            self._wanted.clear()
            while self._unsaved:
                await self._store_batch(connection, marks)
            if len(marks.stored) >= prune_at:
                for key in marks.surplus(self._records):
                    if entry := await jetstream.last(connection, table.stream, table.subject(key)):
                        await jetstream.remove(connection, table.stream, [entry.sequence])
                    del marks.stored[key]
                prune_at = len(marks.stored) + _PRUNE_EVERY
            await self._wanted.wait()

    async def _store_batch(self, connection: Connection, marks: worked.Marks) -> None:
        batch = dict(itertools.islice(self._unsaved.items(), _BATCH_SIZE))
        wanted = {key: marks.after(key, new, time.monotonic()) for key, new in batch.items()}
        changed = {key: new for key, new in wanted.items() if new != marks.stored.get(key, ())}
        messages = [
            (tables.WORKED.subject(k), msgspec.json.encode(v), None) for k, v in changed.items()
        ]
        for outcome in await jetstream.store(connection, messages):
            if isinstance(outcome, RefusedError):
                raise outcome
        marks.stored |= changed
        for key, outcomes in batch.items():
            if self._unsaved[key] is outcomes:
                del self._unsaved[key]
        await asyncio.sleep(0)
