"""A resource's past revisions, replayed from the log of change events."""

from collections.abc import Collection, Iterator
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from holdshort.admission import events
from holdshort.admission.batches import Batches, batch_of
from holdshort.cli.common import selection, snapshot, stored
from holdshort.cli.common.ownership import Rejected, judge, source_of
from holdshort.cli.common.snapshot import Document
from holdshort.cli.common.terminal import complain, resource_name
from holdshort.contracts.components import Component
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.catalog import BATCHED_TOKENS, KINDS
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.problems import InvalidError
from holdshort.contracts.records import Accepted, Checkpoint
from holdshort.contracts.streams import HISTORY_BYTES, LOG, MIB
from holdshort.contracts.tables import WORKED
from holdshort.contracts.timestamps import timestamp
from holdshort.runtime import jetstream
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import UsageError
from holdshort.runtime.jetstream import Entry
from holdshort.runtime.settings import CommonSettings

RETENTION = f"the log keeps the newest {HISTORY_BYTES // MIB} MiB of events"


class Revision(Struct, frozen=True):
    revision: int
    at: str | None  # None once its event has left the log
    outcome: Literal["accepted", "rejected", "deleted"]
    current: bool = False
    document: Document | None = None
    message: str | None = None
    worked: bool = False  # it was in effect and ready at some time
    source: str | None = None  # the one that published it


def key_of(kind: str, name: str) -> Key:
    key = selection.resource_key(selection.kind_token(kind), name)
    if key.kind == SECRET.token:
        raise UsageError("a Secret keeps no history; apply the value that you want")
    return key


def document_of(key: Key, revisions: list[Revision], number: int) -> Document | None:
    found = next((one for one in revisions if one.revision == number), None)
    if found is None:
        complain(f"{resource_name(key)} has no revision {number}; {RETENTION}")
    elif found.document is None:
        what = "a deletion" if found.outcome == "deleted" else "rejected"
        complain(f"revision {number} of {resource_name(key)} was {what}, and has no document")
    return found.document if found else None


async def read_revisions(settings: CommonSettings, key: Key) -> list[Revision]:
    async with stored.connected(settings) as connection:
        log = snapshot.events(connection, [f"{key.kind}.{key.namespace}."])
        own = [event async for found, event in log if found == key]
        now = await snapshot.take(connection, settings.admission, [key])
        uncommitted = await _uncommitted(connection, own)
        record = await jetstream.last(connection, WORKED.stream, WORKED.subject(key))
    worked = WORKED.decoder()(record.data) if record else ()
    revisions = replay(key, own, now.accepted.get(key), settings.admission, uncommitted)
    return [replace(one, worked=one.revision in worked) for one in revisions]


def is_put_into_effect(key: Key) -> bool:
    """Whether some service carries it out. Other kinds are only stored, for those to read."""
    return key.kind in KINDS and KINDS[key.kind].owner is not Component.INTAKE


async def _uncommitted(connection: Connection, log: list[Entry]) -> set[int]:
    """The revisions among these events whose batch did not take effect."""
    # Each batch is replayed apart, so that those which intake let expire fill no quota.
    batches = {name: Batches(Checkpoint(0)) for event in log if (name := batch_of(event))}
    if not batches:
        return set()
    uncommitted = {event.sequence for event in log if batch_of(event)}
    _, oldest = await jetstream.usage(connection, LOG)
    first = None
    async for key, event in snapshot.events(connection, (f"{kind}." for kind in BATCHED_TOKENS)):
        first = first or event
        if (batch := batches.get(batch_of(event) or "")) and (closed := batch.take(key, event)):
            # The oldest batch may have been trimmed in part, and then its count cannot match.
            is_trimmed = oldest > 1 and closed[0].event is first and closed[0].abandoned
            uncommitted -= {due.event.sequence for due in closed if is_trimmed or not due.refusal}
    return uncommitted


def replay(
    key: Key,
    log: list[Entry],
    current: Accepted[Document] | None,
    site: AdmissionConfig,
    uncommitted: Collection[int],
) -> Iterator[Revision]:
    """Judges each event again, as intake did."""
    accepted: int | None = None  # not known while it may be an event that has left the log
    owner: str | None = None
    rejected: Rejected = {}
    if current and (not log or current.revision < log[0].sequence):
        accepted = current.revision
        yield Revision(accepted, None, "accepted", True, current.document, source=current.source)
    for event in log:
        number, source = event.sequence, source_of(event)
        entry = Revision(number, timestamp(event.stored_at), "rejected", source=source)
        is_current = current is not None and current.revision == number
        if number in uncommitted and not is_current:
            yield replace(entry, message="its batch was not committed")
            continue
        existed = 0
        if current and current.created < number:  # a resource has one owner for all its life
            existed, owner = current.created, current.source
        elif accepted is None or is_current:
            owner = source
        try:
            expected = events.condition(event.headers) or existed
            before = expected if accepted is None or is_current else accepted
            admitted = judge(key, event, before, owner, rejected, site)
        except InvalidError as error:
            yield replace(entry, message=str(error))
            continue
        accepted, owner = number if admitted else 0, source
        if admitted:
            document = msgspec.json.decode(admitted.document)
            yield replace(entry, outcome="accepted", current=is_current, document=document)
        else:
            yield replace(entry, outcome="deleted")
