"""The resources as they will be once intake has dealt with all that was published."""

from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from holdshort.admission.batches import Batches, Due
from holdshort.admission.documents import Admitted
from holdshort.admission.events import admit_event
from holdshort.cli.common import stored
from holdshort.contracts import streams, tables
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.problems import InvalidError
from holdshort.contracts.records import Accepted, Checkpoint
from holdshort.runtime import consumer
from holdshort.runtime.connection import Connection
from holdshort.runtime.jetstream import Entry

Document = dict[str, Any]
Records = dict[Key, Accepted[Document]]


@dataclass
class Snapshot:
    accepted: Records
    rejected: set[Key] = field(default_factory=set)  # their newest processed event was rejected
    uncommitted: set[Key] = field(default_factory=set)  # they have an event in an open batch

    def revision(self, key: Key) -> int:
        return record.revision if (record := self.accepted.get(key)) else 0

    def knows(self, key: Key) -> bool:
        return key in self.accepted or key in self.rejected or key in self.uncommitted

    def is_settled(self, key: Key) -> bool:
        """Whether the resource has no rejected or uncommitted event after its accepted one."""
        return key not in self.rejected and key not in self.uncommitted

    def holds(self, admitted: Admitted) -> bool:
        """Whether that very document is accepted. The order of keys means nothing."""
        record = self.accepted.get(admitted.key)
        return record is not None and same(record.document, msgspec.json.decode(admitted.document))

    def accept(self, admitted: Admitted, revision: int) -> None:
        earlier = self.accepted.get(admitted.key)
        created = earlier.created if earlier else revision
        document = msgspec.json.decode(admitted.document)
        self.accepted[admitted.key] = Accepted(admitted.kind.name, revision, created, 0, document)

    def take(self, due: Due, site: AdmissionConfig) -> None:
        key, event, refusal, _ = due
        self.rejected.discard(key)
        if refusal:
            self.rejected.add(key)
            return
        try:
            admitted = admit_event(key, event.data, event.headers, self.revision(key), site)
        except InvalidError:
            self.rejected.add(key)
            return
        if admitted:
            self.accept(admitted, event.sequence)
        else:
            self.accepted.pop(key, None)


def same(first: object, second: object) -> bool:
    """Unlike `==`, it tells true from 1."""
    return msgspec.json.encode(first, order="sorted") == msgspec.json.encode(second, order="sorted")


async def take(
    connection: Connection, site: AdmissionConfig, keys: Collection[Key] = ()
) -> Snapshot:
    """Of these resources, or of all."""
    # In this order, as an event leaves the log only after its outcome is stored.
    wanted, reached = set(keys), await checkpoint(connection)
    batches = Batches(reached)
    pending = [
        due
        async for key, event in events(connection, after=reached.read_after)
        for due in batches.take(key, event)
        if due.key in wanted or not wanted
    ]
    snapshot = Snapshot(
        await _accepted(connection, keys),
        set(await stored.read(connection, tables.REJECTIONS, keys)),
    )
    for due in pending:
        if due.event.sequence > snapshot.revision(due.key):
            snapshot.take(due, site)
    snapshot.uncommitted = batches.waiting
    return snapshot


async def _accepted(connection: Connection, keys: Collection[Key]) -> Records:
    """A Secret that is being replaced is absent for a moment, so Secrets are read again."""
    records = await stored.read(connection, tables.accepted(Document), keys)
    if not keys:
        for table in (tables.stand_ins(Document), tables.accepted(Document)):
            records |= await stored.read(connection, table, kind=SECRET.token)
    return records


async def checkpoint(connection: Connection) -> Checkpoint:
    return (await consumer.read(connection, tables.CHECKPOINT)).get(tables.LATEST, Checkpoint(0))


async def events(
    connection: Connection, under: Iterable[str] = ("",), after: int = 0
) -> AsyncIterator[tuple[Key, Entry]]:
    """What the log holds now. `under` has the first tokens of keys, with their final dot."""
    root = f"{streams.LOG.root}."
    prefixes = [root + tokens for tokens in under]
    async with consumer.consume(connection, streams.LOG, prefixes, after) as log:
        while not log.caught_up:
            for event in await anext(log):
                try:
                    key = Key.parse(event.subject.removeprefix(root))
                except ValueError:
                    continue
                yield key, event
