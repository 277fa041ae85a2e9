"""`holdshort apply` and `holdshort delete`"""

import asyncio
import os
from collections import Counter
from collections.abc import Mapping, Sequence

from holdshort.cli.data import checking, files, stored
from holdshort.cli.data.commands import Format
from holdshort.cli.data.terminal import complain, plural, say, say_json, say_table, title, why
from holdshort.client.client import DELETION, Client, NotReadyError, Verdicts
from holdshort.client.verdicts import SILENCE
from holdshort.contracts.components import Component
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import KINDS, display_name
from holdshort.contracts.kinds.httproute_checks import HTTP_ROUTE
from holdshort.runtime import telemetry
from holdshort.runtime.settings import CommonSettings

_PROGRESS_SECONDS = 0.5
_MOST_LINES = 20


def apply(settings: CommonSettings, paths: list[str], wait: float | None, output: Format) -> int:
    reading = files.admit_all(paths, settings.site)
    if reading.mistakes:
        checking.report(reading, output)
        complain(f"{plural(len(reading.mistakes), 'error')}; nothing was applied")
        return 1
    ordered = sorted(reading.found, key=lambda admitted: _rank(admitted.key))
    events = [(admitted.key, admitted.document) for admitted in ordered]
    return asyncio.run(publish(settings, events, wait, output))


def delete(
    settings: CommonSettings, keys: Sequence[Key], wait: float | None, output: Format
) -> int:
    async def work() -> int:
        async with stored.connected(settings) as connection:
            known = await stored.known(connection, keys)
        # Its event may still be on the way, so the deletion is published all the same.
        for key in keys:
            if key not in known:
                complain(f"{_name(key)} is not known to exist")
        events = [(key, DELETION) for key in sorted(keys, key=_rank, reverse=True)]
        return await publish(settings, events, wait, output, deleting=True)

    return asyncio.run(work())


def _rank(key: Key) -> int:
    """What others refer to comes before them, so that no route goes live half supplied."""
    if key.kind == HTTP_ROUTE.token:
        return 2
    return int(key.kind in KINDS and KINDS[key.kind].owner is not Component.INTAKE)


async def publish(
    settings: CommonSettings,
    events: Sequence[tuple[Key, bytes]],
    wait: float | None,
    output: Format,
    deleting: bool = False,
) -> int:
    """Publishes, waits if asked to, prints the outcome and returns the exit status."""
    client = Client(settings.nats_url, settings.prefix)
    with telemetry.continuing(os.environ.get("TRACEPARENT")):
        revisions = await client.publish(events)
    if output is Format.TEXT:
        verb = "deleted" if deleting else "applied"
        say_table((verb, _name(key), f"revision {number}") for key, number in revisions.items())

    verdicts: Verdicts = {}
    failed = False
    if wait is not None:
        goal = "gone" if deleting else "ready"
        progress = _Progress(len(revisions), goal)
        showing = asyncio.create_task(progress.show())
        try:
            verdicts = await client.wait(revisions, wait, gone=deleting, progress=progress.note)
        except NotReadyError as error:
            verdicts, failed = error.waiting, True
            _explain(error.waiting, revisions, goal)
        finally:
            showing.cancel()
        if output is Format.TEXT and not failed:
            say(f"{plural(len(revisions), 'resource')} {goal}")
    if output is Format.JSON:
        say_json({"resources": [_outcome(k, n, verdicts) for k, n in revisions.items()]})
    return int(failed)


def _outcome(key: Key, revision: int, verdicts: Verdicts) -> dict[str, object]:
    identity = {"kind": display_name(key.kind), "namespace": key.namespace, "name": key.name}
    return identity | {"revision": revision, "verdict": verdicts.get(key)}


def _name(key: Key) -> str:
    return f"{display_name(key.kind)} {key.path}"


def _explain(waiting: Verdicts, revisions: Mapping[Key, int], goal: str) -> None:
    for key, verdict in list(waiting.items())[:_MOST_LINES]:
        if verdict is None:
            reason = SILENCE
        elif (verdict.revision or 0) < revisions[key] and verdict.cause is None:
            reason = f"intake has not taken up revision {revisions[key]}; see holdshort status"
        else:
            reason = why(verdict) or f"revision {verdict.active_revision} is in effect"
        complain(f"{_name(key)} is not {goal}: {reason}")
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
