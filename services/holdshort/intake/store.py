"""The accepted stream, as intake reads it back and keeps it equal to the ledger."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from msgspec import Raw

from holdshort.admission.documents import Admitted
from holdshort.admission.enforcement import unenforced
from holdshort.admission.ownership import Author
from holdshort.contracts import tables
from holdshort.contracts.health import Readiness
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.records import Accepted, Checkpoint, Timeline, Watermark
from holdshort.contracts.streams import Table
from holdshort.intake.core.ledger import Ledger, Refusal, without_document
from holdshort.runtime import provisioning, store_guard
from holdshort.runtime.connection import Connection
from holdshort.runtime.writer import Writer

V = TypeVar("V")

_RESOURCES = tables.accepted(Raw)
_STAND_INS = tables.stand_ins(Raw)
_MOST_TIMELINES = 256


class Store:
    """For one connection. The store is the truth on each, so a lost write is simply made again."""

    def __init__(self, writer: Writer, connection: Connection) -> None:
        self.ledger = Ledger()
        self.checkpoint = Checkpoint(0)
        self._writer = writer
        self._connection = connection
        self._rules_mark = 0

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

    async def accept(
        self, admitted: Admitted, revision: int, committed_at: int, author: Author
    ) -> None:
        with self._following(admitted.key):
            record = self.ledger.accept(admitted, revision, committed_at, author)
            await self._write(admitted.key, record)

    async def delete(self, key: Key, revision: int, committed_at: int = 0) -> Readiness:
        with self._following(key):
            # A Secret's record may have been erased just before a crash, with nobody told.
            is_stored = key in self.ledger.accepted or key.kind == SECRET.token
            tombstone = self.ledger.delete(key, revision, committed_at)
            if is_stored:
                await self._write(key, None)
        return tombstone

    def reject(self, key: Key, revision: int, refusal: Refusal, author: Author) -> None:
        with self._following(key):
            self.ledger.reject(key, revision, refusal, author)

    def expire_rejection(self, key: Key) -> Readiness:
        with self._following(key):
            return self.ledger.expire_rejection(key)

    def set_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self._writer.put(tables.CHECKPOINT, tables.LATEST, checkpoint)

    async def flush(self) -> None:
        await self._writer.flush()

    @contextmanager
    def _following(self, key: Key) -> Iterator[None]:
        """The rest of a change follows the resource, so a closure lasts until its route is in."""
        rejection, notice = self.ledger.rejections.get(key), self.ledger.unenforced.get(key)
        yield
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

    async def _begin_timeline(self) -> None:
        await self._writer.scan(self._connection, tables.TIMELINES.prefix)  # for the fence
        earlier = await store_guard.timelines(self._connection)
        timelines = (*earlier, Timeline(secrets.token_hex(8)))
        self._writer.put(tables.TIMELINES, tables.LATEST, timelines[-_MOST_TIMELINES:])

    async def _latest(self, table: Table[str, V]) -> V | None:
        return (await self._writer.load(self._connection, table)).get(tables.LATEST)
