"""Stores which revisions worked. No verdict depends on it, so a failure is only logged."""

import asyncio
import itertools
import logging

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
        self._unsaved: dict[Key, tuple[int, ...]] = {}
        self._wanted = asyncio.Event()

    def note(self, key: Key) -> None:
        """Call it when a resource's verdict has changed."""
        if revision := worked.working_revision(self._records.get(key)):
            self._unsaved[key] = worked.merged(self._unsaved.get(key, ()), (revision,))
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
        prune_at = 0
        while True:
            self._wanted.clear()
            while self._unsaved:
                await self._store_batch(connection, stored)
            if len(stored) >= prune_at:
                for key in worked.surplus(stored, self._records):
                    if entry := await jetstream.last(connection, table.stream, table.subject(key)):
                        await jetstream.remove(connection, table.stream, [entry.sequence])
                    del stored[key]
                prune_at = len(stored) + _PRUNE_EVERY
            await self._wanted.wait()

    async def _store_batch(
        self, connection: Connection, stored: dict[Key, tuple[int, ...]]
    ) -> None:
        batch = dict(itertools.islice(self._unsaved.items(), _BATCH_SIZE))
        merged = {key: worked.merged(stored.get(key, ()), new) for key, new in batch.items()}
        changed = {key: new for key, new in merged.items() if new != stored.get(key)}
        messages = [
            (tables.WORKED.subject(k), msgspec.json.encode(v), None) for k, v in changed.items()
        ]
        for outcome in await jetstream.store(connection, messages):
            if isinstance(outcome, RefusedError):
                raise outcome
        stored |= changed
        for key, revisions in batch.items():
            if self._unsaved[key] == revisions:
                del self._unsaved[key]
        await asyncio.sleep(0)
