"""The accepted stream, as intake reads it back and keeps it equal to the ledger."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from msgspec import Raw

from holdshort.admission.enforcement import unenforced
from holdshort.admission.ownership import Author
from holdshort.contracts import tables
from holdshort.contracts.health import Readiness
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.quotas import Limits, Quota
from holdshort.contracts.records import Accepted, Cause, Checkpoint, Refusals, Timeline, Watermark
from holdshort.contracts.streams import ACCEPTED, Table
from holdshort.intake import migration
from holdshort.intake.core import refusals
from holdshort.intake.core.ledger import Ledger, Refusal, without_document
from holdshort.intake.core.reading import Document
from holdshort.intake.core.usage import Usage, Use, use_of
from holdshort.runtime import consumer, jetstream, provisioning, store_guard
from holdshort.runtime.connection import Connection
from holdshort.runtime.writer import TOMBSTONE_SECONDS, Writer

V = TypeVar("V")

_RESOURCES = tables.accepted(Raw)
_STAND_INS = tables.stand_ins(Raw)
_SERVING = tables.serving(Raw)
_MOST_TIMELINES = 256
_BETWEEN_PAUSES = 1024


class Store:
    """For one connection. The store is the truth on each, so a lost write is simply made again."""

    def __init__(
        self, writer: Writer, connection: Connection, quotas: Mapping[Quota, Limits]
    ) -> None:
        self.ledger = Ledger()
        self.usage = Usage(quotas)
        self.checkpoint = Checkpoint(0)
        self._writer = writer
        self._connection = connection
        self._rules_mark = 0
        self._refusals: dict[str, Refusals] = {}
        self._refused: dict[str, list[tuple[int, Cause]]] = defaultdict(list)  # not yet stored

    async def open(self) -> None:
        writer, connection = self._writer, self._connection
        await provisioning.raise_format(connection)
        await writer.flush()
        await self._begin_timeline()
        self._rules_mark = (await self._latest(tables.RULES_MARK) or Watermark(0)).revision
        self.checkpoint = await self._latest(tables.CHECKPOINT) or Checkpoint(0)
        records = await writer.load(connection, _RESOURCES)
        for key, record in (await writer.load(connection, _STAND_INS)).items():
            records[key] = record
            await self._put_in_place(key, record)
        rejections = await writer.load(connection, tables.REJECTIONS)
        notices = {key: unenforced(key, bytes(one.document)) for key, one in records.items()}
        self.ledger = Ledger(
            {key: without_document(record) for key, record in records.items()},
            rejections,
            self._rules_mark,
            {key: notice for key, notice in notices.items() if notice},
        )
        for key in rejections.keys() - self.ledger.rejections.keys():
            writer.delete(tables.REJECTIONS, key)
        stored = await writer.load(connection, tables.UNENFORCED)
        for key in stored.keys() | self.ledger.unenforced.keys():
            self._mirror(tables.UNENFORCED, key, stored.get(key), self.ledger.unenforced)
        self._mark_rules()
        await self._count_usage(records)
        await self._load_refusals()

    async def follow_serving(self) -> None:
        """While an edit is held, the revision before it still takes its room."""
        async with consumer.consume(self._connection, _SERVING.stream, [_SERVING.prefix]) as some:
            async for entries in some:
                for key, serving in consumer.decode(
                    _SERVING, {e.subject: e for e in entries}
                ).items():
                    is_older = serving.route.revision < self.ledger.active(key)
                    self.usage.serve(
                        key, use_of(key, serving.route.document) if is_older else Use()
                    )

    async def accept(
        self, key: Key, document: Document, revision: int, committed_at: int, author: Author
    ) -> None:
        self.usage.accept(key, document.use)
        with self._following(key):
            record = self.ledger.accept(key, document, revision, committed_at, author)
            await self._write(key, record)

    async def delete(self, key: Key, revision: int, committed_at: int = 0) -> Readiness:
        self.usage.delete(key, time.monotonic() + TOMBSTONE_SECONDS)
        with self._following(key):
            # A Secret's record may have been erased just before a crash, with nobody told.
            is_stored = key in self.ledger.accepted or key.kind == SECRET.token
            tombstone = self.ledger.delete(key, revision, committed_at)
            if is_stored:
                await self._write(key, None)
        return tombstone

    def reject(self, key: Key, revision: int, refusal: Refusal, author: Author) -> bool:
        """False if there is no room to say so."""
        if (rejection := self.ledger.rejection(key, revision, refusal, author)) is None:
            return True
        if rejection := self.usage.fitted(key, rejection, self.ledger.rejections.get(key)):
            with self._following(key):
                self.ledger.rejections[key] = rejection
        return rejection is not None

    def note_refusal(self, key: Key, revision: int, cause: Cause) -> None:
        """It is stored with the next checkpoint."""
        self._refused[key.namespace].append((revision, cause))

    def expire_rejection(self, key: Key) -> Readiness:
        with self._following(key):
            return self.ledger.expire_rejection(key)

    def set_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._store_refusals()
        if checkpoint != self.checkpoint:
            self.checkpoint = checkpoint
            self._writer.put(tables.CHECKPOINT, tables.LATEST, checkpoint)

    async def flush(self) -> None:
        await self._writer.flush()

    @contextmanager
    def _following(self, key: Key) -> Iterator[None]:
        """The rest of a change follows the resource, so a closure lasts until its route is in."""
        rejection, notice = self.ledger.rejections.get(key), self.ledger.unenforced.get(key)
        yield
        if self.ledger.rejections.get(key) is not rejection:
            self.usage.reject(key, self.ledger.rejections.get(key))
        self._mirror(tables.REJECTIONS, key, rejection, self.ledger.rejections)
        self._mirror(tables.UNENFORCED, key, notice, self.ledger.unenforced)
        self._mark_rules()

    def _mirror(
        self, table: Table[Key, V], key: Key, before: V | None, now: Mapping[Key, V]
    ) -> None:
        if key in now and now[key] != before:
            self._writer.put(table, key, now[key])
        elif key not in now and before:
            self._writer.delete(table, key)

    def _mark_rules(self) -> None:
        if self.ledger.rules_mark != self._rules_mark:
            self._rules_mark = self.ledger.rules_mark
            self._writer.put(tables.RULES_MARK, tables.LATEST, Watermark(self._rules_mark))

    async def _write(self, key: Key, record: Accepted[Raw] | None) -> None:
        if key.kind == SECRET.token and record and record.created != record.revision:
            self._writer.put(_STAND_INS, key, record)
            await self._put_in_place(key, record)
        elif record:
            self._writer.put(_RESOURCES, key, record)
        else:
            if key.kind == SECRET.token:
                await self._writer.erase(self._connection, _RESOURCES.subject(key))
            self._writer.delete(_RESOURCES, key)

    async def _put_in_place(self, key: Key, secret: Accepted[Raw]) -> None:
        """NATS leaves the bytes of a message that it replaces, and can erase only one that it still
        has. So the old record goes first, while a stand-in holds the new."""
        await self._writer.erase(self._connection, _RESOURCES.subject(key))
        self._writer.put(_RESOURCES, key, secret)
        await self._writer.erase(self._connection, _STAND_INS.subject(key))

    async def _count_usage(self, records: Mapping[Key, Accepted[Raw]]) -> None:
        # The rest is for what belongs to no namespace, and for tombstones of an earlier run.
        most = (await jetstream.info(self._connection, ACCEPTED)).config.max_bytes
        self.usage.capacity = (most if most > 0 else ACCEPTED.max_bytes) * 7 // 8
        for count, (key, record) in enumerate(records.items(), 1):
            self.usage.accept(key, use_of(key, record.document))
            if count % _BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        for key, rejection in self.ledger.rejections.items():
            self.usage.reject(key, rejection)

    async def _load_refusals(self) -> None:
        self._refusals = await self._writer.load(self._connection, tables.REFUSALS)
        if migration.DONE not in self._refusals:
            async for key, revision in migration.failed_batches(self._connection, self.checkpoint):
                self.note_refusal(key, revision, Cause.BATCH)
            self._store_refusals()
            self._writer.put(tables.REFUSALS, migration.DONE, Refusals())

    def _store_refusals(self) -> None:
        while self._refused:
            namespace, refused = self._refused.popitem()
            record = refusals.extended(self._refusals.get(namespace, Refusals()), refused)
            self._refusals[namespace] = record
            self._writer.put(tables.REFUSALS, namespace, record)

    async def _begin_timeline(self) -> None:
        await self._writer.scan(self._connection, tables.TIMELINES.prefix)  # for the fence
        earlier = await store_guard.timelines(self._connection)
        timelines = (*earlier, Timeline(secrets.token_hex(8)))
        self._writer.put(tables.TIMELINES, tables.LATEST, timelines[-_MOST_TIMELINES:])

    async def _latest(self, table: Table[str, V]) -> V | None:
        return (await self._writer.load(self._connection, table)).get(tables.LATEST)
