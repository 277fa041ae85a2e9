"""Publishes changes and deletions, and waits for their verdicts."""

import asyncio
import contextlib
import os
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from holdshort.admission.documents import Admitted
from holdshort.cli.common import (
    heartbeats,
    ordering,
    ownership,
    preconditions,
    pruning,
    queries,
    snapshot,
    stored,
    warnings,
)
from holdshort.cli.common.comparison import Compare, Standing, digest
from holdshort.cli.common.options import Format
from holdshort.cli.common.paging import UnansweredError
from holdshort.cli.common.terminal import (
    complain,
    plural,
    resource_name,
    say,
    say_json,
    say_table,
    title,
    why,
)
from holdshort.client.client import DELETION, Client, NotReadyError, Verdicts
from holdshort.client.verdicts import SILENCE, ask
from holdshort.contracts.health import ResourceVerdict
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import LabelSelector
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.kinds.core import CONFIG_MAP, SECRET
from holdshort.runtime import telemetry
from holdshort.runtime.errors import DeniedError
from holdshort.runtime.settings import CommonSettings

_LOOK_SECONDS = 5
_LOOKS_PER_SECOND = 500
_PROGRESS_SECONDS = 0.5
_PEM = (SECRET.token, CONFIG_MAP.token)
_CERTIFICATE_SECONDS = 1
_MOST_LINES = 20


@dataclass(frozen=True)
class Options:
    wait: float | None = None
    output: Format = Format.TEXT
    if_revision: int | None = None
    force: bool = False


async def write(
    settings: CommonSettings,
    documents: Sequence[Admitted],
    options: Options,
    prune: LabelSelector | None = None,
    within: str | None = None,
) -> int:
    """Publishes the documents that differ from what is accepted, and then what pruning deletes."""
    keys = [admitted.key for admitted in documents]
    preconditions.require_one(options.if_revision, keys, pruning=prune is not None)
    if prune:
        pruning.warn_of_unlabelled(prune, documents)
    digests = [(one.key, digest(msgspec.json.decode(one.document))) for one in documents]
    now = await _look(settings, Compare(digests, prune, within), options)
    if await _is_refused(settings, now, keys, options):
        return 1
    events, unchanged = [], {}
    for admitted in documents:
        if now and now[admitted.key].is_unchanged and not options.force:
            unchanged[admitted.key] = now[admitted.key].revision
        else:
            events.append((admitted.key, admitted.document))
    pruned = [key for key, one in now.items() if one.is_pruned]
    events = ordering.ordered(events) + _deletions(pruned)
    names = _kind_names(now) | {one.key.kind: one.kind.name for one in documents}
    return await _publish(settings, events, unchanged, names, options, bool(now))


def delete(settings: CommonSettings, keys: Sequence[Key], options: Options) -> int:
    preconditions.require_one(options.if_revision, keys)

    async def work() -> int:
        now = await _look(settings, Compare([(key, b"") for key in keys]), options)
        if await _is_refused(settings, now, keys, options):
            return 1
        for key, one in now.items():
            if not one.is_known:
                complain(f"{resource_name(key)} is not known to exist")
        return await _publish(settings, _deletions(keys), {}, _kind_names(now), options, bool(now))

    return asyncio.run(work())


async def delete_source(settings: CommonSettings, source: str, options: Options) -> int:
    """Deletes, in the source's name, what it owns and what was rejected of it."""
    async with stored.connected(settings) as connection:
        now = await snapshot.take(connection, settings.admission)
        if await heartbeats.running(connection, source):
            complain(f"{source} is running, and would publish it all again; stop it first")
            return 1
    owned = {key for key in now.accepted if now.owner(key) == source}
    rejected = {key for key, author in now.rejected.items() if author == source}
    if not (owned or rejected):
        complain(f"{source} has no resources")
    # Another's resource stays, and only loses the rejection of this source's copy.
    contested = (rejected & now.accepted.keys()) - owned
    events = _deletions(sorted(owned | rejected))
    names = {key.kind: record.kind for key, record in now.accepted.items()}
    return await _publish(settings, events, {}, names, options, True, source, contested)


async def recreate(settings: CommonSettings, routes: Sequence[Admitted]) -> None:
    """Makes them the youngest routes, in this order, in one batch."""
    events = [(one.key, DELETION) for one in routes] + [(one.key, one.document) for one in routes]
    await Client(settings.nats_url, settings.prefix).publish(events)


async def _look(settings: CommonSettings, query: Compare, options: Options) -> dict[Key, Standing]:
    """A publisher's change does without the query-server if it can, and then this is empty."""
    namespace = queries.publishers_namespace(settings)
    if namespace is None or query.prune or options.if_revision is not None:
        return {one.key: one for one in await queries.ask(settings, query)}
    query.require_within(namespace)
    try:
        async with asyncio.timeout(_LOOK_SECONDS + len(query.digests) / _LOOKS_PER_SECOND):
            return {one.key: one for one in await queries.ask(settings, query)}
    except (UnansweredError, DeniedError, TimeoutError) as error:
        why = str(error) or "the query-server has not answered in time"
        complain(f"publishing without a comparison with the store: {why}")
        return {}


async def _is_refused(
    settings: CommonSettings, now: Mapping[Key, Standing], keys: Sequence[Key], options: Options
) -> bool:
    """Whether any of these is a source's, or has another revision than the one expected."""
    owners = {key: one.owner for key, one in now.items() if one.owner}
    if ownership.refuse(owners if now else await _owners_by_verdict(settings, keys)):
        complain("nothing was changed")
        return True
    expected = options.if_revision
    return expected is not None and not preconditions.holds(
        expected, keys[0], now[keys[0]].revision
    )


async def _owners_by_verdict(settings: CommonSettings, keys: Sequence[Key]) -> dict[Key, str]:
    """For a publisher without a comparison. With no aggregator either, intake alone refuses."""
    topics = {f"resource.{key}": key for key in keys}
    async with stored.connected(settings) as connection:
        verdicts = await ask(connection, list(topics))
    return {
        topics[topic]: verdict.source
        for topic, verdict in verdicts.items()
        if isinstance(verdict, ResourceVerdict) and verdict.source
    }


def _kind_names(now: Mapping[Key, Standing]) -> dict[str, str]:
    """By token, which lacks the capitals of a foreign kind."""
    return {key.kind: one.kind_name for key, one in now.items() if one.kind_name}


def _deletions(keys: Sequence[Key]) -> list[tuple[Key, bytes]]:
    return ordering.ordered([(key, DELETION) for key in keys], reverse=True)


async def _publish_in_stages(
    settings: CommonSettings, client: Client, events: Sequence[ordering.Event], source: str | None
) -> dict[Key, int] | None:
    """None if it had to stop."""
    published: dict[Key, int] = {}
    for stage in ordering.stages(events):
        published |= await client.publish(stage.events, source=source)
        for key, body in stage.awaited:
            accepted = await queries.ask(settings, preconditions.AcceptedAfter(key, published[key]))
            if accepted is None or (accepted < published[key] and body != DELETION):
                what = "has not processed" if accepted is None else "has rejected"
                rest = plural(len(events) - len(published), "later change")
                complain(f"intake {what} {resource_name(key)}; see holdshort status")
                complain(f"{rest} stayed unpublished, as a backend could have got plain text")
                return None
    return published


async def _publish(
    settings: CommonSettings,
    events: Sequence[tuple[Key, bytes]],
    unchanged: Mapping[Key, int],
    kind_names: Mapping[str, str],
    options: Options,
    can_query: bool,
    source: str | None = None,
    contested: Collection[Key] = (),
) -> int:
    """Publishes, waits if asked to, prints the outcome and returns the exit status."""
    client = Client(settings.nats_url, settings.prefix)
    with telemetry.continuing(os.environ.get("TRACEPARENT")):
        published = await (
            _publish_in_stages(settings, client, events, source)
            if can_query and options.if_revision is None
            else client.publish(events, if_revision=options.if_revision, source=source)
        )
    if published is None:
        return 1
    revisions = {**unchanged, **published}
    actions = dict.fromkeys(unchanged, "unchanged")
    actions |= {key: "deleted" if body == DELETION else "applied" for key, body in events}
    actions |= dict.fromkeys(contested, "withdrawn")
    if options.if_revision is not None and events:
        key, body = events[0]
        if not await preconditions.held(settings, key, revisions[key], deleting=body == DELETION):
            return 1
    kinds = {key: display_name(key.kind, kind_names.get(key.kind)) for key in revisions}
    if options.output is Format.TEXT:
        say_table(
            (actions[k], f"{kinds[k]} {k.path}", f"revision {n}") for k, n in revisions.items()
        )

    verdicts: dict[Key, ResourceVerdict | None] = {}
    failed = False
    if options.wait is not None:
        deadline = time.monotonic() + options.wait
        awaited = {k: n for k, n in revisions.items() if k not in contested}
        if pems := {key: published[key] for key, body in events if _holds_certificates(key, body)}:
            # What names them gets no new revision, so nothing shows when xds has judged it anew.
            with contextlib.suppress(NotReadyError):
                await client.wait(pems, options.wait / 2)
                await asyncio.sleep(min(_CERTIFICATE_SECONDS, options.wait / 4))
        for gone in (False, True):
            some = {k: n for k, n in awaited.items() if (actions[k] == "deleted") == gone}
            if some and not failed:
                seconds = deadline - time.monotonic()
                found, failed = await _wait(client, some, seconds, gone, options.output)
                verdicts |= found
    if options.output is Format.JSON:
        outcomes = [_outcome(k, kinds[k], n, actions[k], verdicts) for k, n in revisions.items()]
        say_json({"resources": outcomes})
    return int(failed)


def _holds_certificates(key: Key, body: bytes) -> bool:
    return key.kind in _PEM and (b'"tls.crt"' in body or b'"ca.crt"' in body)


async def _wait(
    client: Client, revisions: Mapping[Key, int], seconds: float, gone: bool, output: Format
) -> tuple[Verdicts, bool]:
    """Returns the verdicts, and whether it failed."""
    goal = "gone" if gone else "ready"
    progress = _Progress(len(revisions), goal)
    showing = asyncio.create_task(progress.show())
    try:
        verdicts = await client.wait(revisions, seconds, gone=gone, progress=progress.note)
    except NotReadyError as error:
        _explain(error.waiting, revisions, goal)
        return error.waiting, True
    finally:
        showing.cancel()
    # A source's later revision is in effect, which says nothing of ours.
    if not gone and ownership.refuse({key: v.source for key, v in verdicts.items() if v.source}):
        return verdicts, True
    warnings.complain_of(warnings.in_verdicts(verdicts.values()))
    if output is Format.TEXT:
        say(f"{plural(len(revisions), 'resource')} {goal}")
    return verdicts, False


def _outcome(
    key: Key, kind: str, revision: int, action: str, verdicts: Verdicts
) -> dict[str, object]:
    identity = {"kind": kind, "namespace": key.namespace, "name": key.name}
    return identity | {"action": action, "revision": revision, "verdict": verdicts.get(key)}


def _explain(waiting: Verdicts, revisions: Mapping[Key, int], goal: str) -> None:
    for key, verdict in list(waiting.items())[:_MOST_LINES]:
        if verdict is None:
            reason = SILENCE
        elif (verdict.revision or 0) < revisions[key] and verdict.cause is None:
            reason = f"intake has not taken up revision {revisions[key]}; see holdshort status"
        else:
            reason = why(verdict) or f"revision {verdict.active_revision} is in effect"
        complain(f"{resource_name(key)} is not {goal}: {reason}")
    if len(waiting) > _MOST_LINES:
        complain(f"and {len(waiting) - _MOST_LINES} more")


class _Progress:
    """Says how far a wait has come, and what holds up most of the rest, whenever that changes."""

    def __init__(self, total: int, goal: str) -> None:
        self._total = total
        self._goal = goal
        self._waiting: Verdicts | None = None

    def note(self, waiting: Verdicts) -> None:
        self._waiting = waiting

    async def show(self) -> None:
        shown = None
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            if (line := self._line()) != shown:
                complain(shown := line)

    def _line(self) -> str:
        waiting = self._waiting or {}
        arrived = 0 if self._waiting is None else self._total - len(waiting)
        roots = (verdict.cause or verdict for verdict in waiting.values() if verdict)
        hold_ups = Counter(f"{title(root)} ({root.reason or 'Pending'})" for root in roots)
        names = ", ".join(name for name, _ in hold_ups.most_common(3)) or "the health-aggregator"
        more = f" and {len(hold_ups) - 3} more" if len(hold_ups) > 3 else ""
        return f"{arrived}/{self._total} {self._goal}; waiting for {names}{more}"
