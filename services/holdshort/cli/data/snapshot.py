"""The resources as they will be once intake has dealt with all that was published."""

from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from typing import Any

import msgspec

from holdshort.cli.data import stored
from holdshort.contracts import streams, tables
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import Site
from holdshort.contracts.problems import InvalidError
from holdshort.contracts.records import Accepted, Mark
from holdshort.intake.core.admission import Admitted
from holdshort.intake.core.events import judge
from holdshort.runtime import consumer
from holdshort.runtime.connection import Connection
from holdshort.runtime.jetstream import Entry

Document = dict[str, Any]
Records = dict[Key, Accepted[Document]]


@dataclass
class Snapshot:
    accepted: Records
    rejected: set[Key]  # those whose newest event was refused

    def revision(self, key: Key) -> int:
        return record.revision if (record := self.accepted.get(key)) else 0

    def holds(self, admitted: Admitted) -> bool:
        """Whether that very document is accepted. The order of keys means nothing."""
        record = self.accepted.get(admitted.key)
        return record is not None and same(record.document, msgspec.json.decode(admitted.document))

    def accept(self, admitted: Admitted, revision: int) -> None:
        earlier = self.accepted.get(admitted.key)
        created = earlier.created if earlier else revision
        document = msgspec.json.decode(admitted.document)
        self.accepted[admitted.key] = Accepted(admitted.kind.name, revision, created, 0, document)

    def take(self, key: Key, event: Entry, site: Site) -> None:
        self.rejected.discard(key)
        try:
            admitted = judge(key, event.data, event.headers, self.revision(key), site)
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


async def take(connection: Connection, site: Site, keys: Collection[Key] = ()) -> Snapshot:
    """Of these resources, or of all."""
    # In this order, as an event leaves the log only after its outcome is stored.
    wanted, after = set(keys), await checkpoint(connection)
    pending = [
        (key, event)
        async for key, event in events(connection, after=after)
        if key in wanted or not wanted
    ]
    snapshot = Snapshot(
        await stored.read(connection, tables.accepted(Document), keys),
        set(await stored.read(connection, tables.REJECTIONS, keys)),
    )
    for key, event in pending:
        if event.sequence > snapshot.revision(key):
            snapshot.take(key, event, site)
    return snapshot


async def checkpoint(connection: Connection) -> int:
    """Intake has stored the outcome of every event up to this one."""
    marks = await consumer.read(connection, tables.CHECKPOINT)
    return marks.get(tables.LATEST, Mark(0)).revision


async def events(
    connection: Connection, under: str = "", after: int = 0
) -> AsyncIterator[tuple[Key, Entry]]:
    """What the log holds now. `under` is the first tokens of a key, with their final dot."""
    root = f"{streams.LOG.root}."
    async with consumer.consume(connection, streams.LOG, [root + under], after) as log:
        while not log.caught_up:
            for event in await anext(log):
                try:
                    key = Key.parse(event.subject.removeprefix(root))
                except ValueError:
                    continue
                yield key, event
