"""A resource's past revisions, replayed from the log of change events."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from holdshort.admission import events
from holdshort.admission.batches import batch_of
from holdshort.cli.common import selection, snapshot, stored
from holdshort.cli.common.snapshot import Document
from holdshort.cli.common.terminal import complain, resource_name
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.catalog import BATCHED_TOKENS
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.problems import InvalidError
from holdshort.contracts.records import Accepted
from holdshort.contracts.streams import HISTORY_BYTES, LOG, MIB
from holdshort.contracts.subjects import COMMIT_HEADER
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
        now = await snapshot.take(connection, settings.site, [key])
        uncommitted = await _uncommitted(connection, own)
    return list(replay(key, own, now.accepted.get(key), settings.site, uncommitted))


async def _uncommitted(connection: Connection, log: list[Entry]) -> set[str]:
    """Those of these events' batches that did not take effect."""
    if not (named := {name for event in log if (name := batch_of(event))}):
        return set()
    _, oldest = await jetstream.usage(connection, LOG)
    counts, committed = Counter[str | None](), set()
    async for _, event in snapshot.events(connection, (f"{kind}." for kind in BATCHED_TOKENS)):
        counts[name := batch_of(event)] += 1
        size = events.header(event.headers, COMMIT_HEADER)
        # The oldest batch may have left the log in part.
        if size == str(counts[name]) or (size and oldest > 1 and next(iter(counts)) == name):
            committed.add(name)
    return named - committed


def replay(
    key: Key,
    log: list[Entry],
    current: Accepted[Document] | None,
    site: AdmissionConfig,
    uncommitted: Collection[str],
) -> Iterator[Revision]:
    """Judges each event again, as intake did."""
    accepted: int | None = None  # not known while it may be an event that has left the log
    if current and (not log or current.revision < log[0].sequence):
        accepted = current.revision
        yield Revision(accepted, None, "accepted", True, current.document)
    for event in log:
        number, at = event.sequence, timestamp(event.stored_at)
        is_current = current is not None and current.revision == number
        if batch_of(event) in uncommitted and not is_current:
            yield Revision(number, at, "rejected", message="its batch was not committed")
            continue
        try:
            expected = events.condition(event.headers) or 0
            before = expected if accepted is None or is_current else accepted
            admitted = events.admit_event(key, event.data, event.headers, before, site)
        except InvalidError as error:
            yield Revision(number, at, "rejected", message=str(error))
            continue
        accepted = number if admitted else 0
        if admitted:
            document = msgspec.json.decode(admitted.document)
            yield Revision(number, at, "accepted", is_current, document)
        else:
            yield Revision(number, at, "deleted")
