"""`holdshort history` and `holdshort rollback`, which read the log of change events."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from holdshort.admission import events
from holdshort.admission.batches import batch_of
from holdshort.admission.documents import admit
from holdshort.admission.parsing import Parsed
from holdshort.cli.data import changing, selection, snapshot, stored
from holdshort.cli.data.commands import Format
from holdshort.cli.data.getting import say_yaml
from holdshort.cli.data.snapshot import Document, same
from holdshort.cli.data.terminal import complain, resource_name, say_json, say_table, some_of
from holdshort.cli.operate.differences import differences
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

_RETENTION = f"the log keeps the newest {HISTORY_BYTES // MIB} MiB of events"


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


def history(settings: CommonSettings, key: Key, number: int | None, output: Format) -> int:
    revisions = asyncio.run(_read(settings, key))
    if not revisions:
        complain(f"{resource_name(key)} has no history; {_RETENTION}")
        return 1
    if number is not None:
        if (document := _document(key, revisions, number)) is None:
            return 1
        if output is Format.JSON:
            say_json(document)
        else:
            say_yaml([document])
    elif output is Format.JSON:
        say_json({"revisions": revisions})
    else:
        say_table([("REVISION", "AT", "OUTCOME", "WHAT"), *_rows(revisions)])
    return 0


def rollback(settings: CommonSettings, key: Key, to: int | None, options: changing.Options) -> int:
    revisions = asyncio.run(_read(settings, key))
    if (to := to or _previous(revisions)) is None:
        complain(f"{resource_name(key)} has no earlier revision; {_RETENTION}")
        return 1
    if (document := _document(key, revisions, to)) is None:
        return 1
    try:
        admitted = admit(Parsed(document), settings.site, key)
    except InvalidError as error:
        complain(f"revision {to} is no longer valid: {error}")
        return 1
    complain(f"going back to revision {to}")
    return asyncio.run(changing.write(settings, [admitted], options))


def _previous(revisions: list[Revision]) -> int | None:
    """Undoes the newest event, be it an edit, a deletion or a rejected one."""
    earlier = (
        one.revision
        for one in reversed(revisions)
        if one.document and not same(one.document, revisions[-1].document)
    )
    return next(earlier, None)


def _document(key: Key, revisions: list[Revision], number: int) -> Document | None:
    found = next((one for one in revisions if one.revision == number), None)
    if found is None:
        complain(f"{resource_name(key)} has no revision {number}; {_RETENTION}")
    elif found.document is None:
        what = "a deletion" if found.outcome == "deleted" else "rejected"
        complain(f"revision {number} of {resource_name(key)} was {what}, and has no document")
    return found.document if found else None


async def _read(settings: CommonSettings, key: Key) -> list[Revision]:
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


def _rows(revisions: list[Revision]) -> Iterator[tuple[object, ...]]:
    before: Document | None = None
    for one in revisions:
        what = one.message or ""
        if one.document and before:
            what = some_of([d.field for d in differences(before, one.document)]) or "no change"
        if one.outcome != "rejected":
            before = one.document
        yield one.revision, one.at, "current" if one.current else one.outcome, what
