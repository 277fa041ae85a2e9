"""Works out the state after a change, and what would differ. It publishes nothing."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

import msgspec

from holdshort.admission.documents import Admitted
from holdshort.cli.common import (
    files,
    findings,
    ownership,
    pruning,
    snapshot,
    stored,
    traffic,
    warnings,
)
from holdshort.cli.common.differences import differences
from holdshort.cli.common.options import Format
from holdshort.cli.common.routing import Routing
from holdshort.cli.common.snapshot import Records, Snapshot
from holdshort.cli.common.terminal import complain, counting, say_json
from holdshort.cli.plan import report, rules
from holdshort.cli.plan.report import Change, Plan
from holdshort.contracts import subjects
from holdshort.contracts.explanation import Explanation, Question
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import LabelSelector
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.runtime.errors import BusError
from holdshort.runtime.settings import CommonSettings

_XDS_SECONDS = 2


@dataclass(frozen=True)
class Options:
    prune: LabelSelector | None
    delete: tuple[Key, ...]
    fail_on_unprotected: bool
    output: Format


def plan(settings: CommonSettings, paths: list[str], options: Options) -> int:
    reading = files.admit_all(paths, settings.admission) if paths else files.Reading[Admitted]()
    if reading.mistakes:
        findings.report(reading, options.output)
        return 1
    now, settings = asyncio.run(_look(settings))
    then = Snapshot(dict(now.accepted))
    newest = max((record.revision for record in now.accepted.values()), default=0)
    for revision, admitted in enumerate(counting(reading.found, "compared"), newest + 1):
        if not now.holds(admitted):
            then.accept(admitted, revision, time.time())
    pruned = pruning.left_over(now, options.prune, reading.found) if options.prune else []
    deleted = (*pruned, *options.delete)
    if ownership.refuse(now.owned_elsewhere([*(one.key for one in reading.found), *deleted])):
        complain("applying this would change nothing")
        return 1
    for key in deleted:
        then.accepted.pop(key, None)

    found = foresee(now.accepted, then.accepted, settings)
    found.warnings[:0] = warnings.about(reading.found)
    if options.output is Format.JSON:
        say_json(found)
    else:
        report.show(found)
    return int(options.fail_on_unprotected and bool(found.unprotected))


def foresee(before: Records, after: Records, settings: CommonSettings) -> Plan:
    changed = {key for key in before | after if before.get(key) is not after.get(key)}
    if not changed:
        return Plan()
    gateway, port = settings.default_gateway, settings.gateway_port
    old, new = Routing(before, gateway, port), Routing(after, gateway, port)
    moved, aimed_at = traffic.compare(old, new), old.aimed_at()
    return Plan(
        [_change(key, before, after) for key in sorted(changed)],
        moved.shifts,
        moved.shadowed,
        moved.unprotected,
        rules.compare(before, after, changed, settings.admission, gateway),
        [
            warnings.NotEnforced(after[key].kind, key.namespace, key.name, message)
            for key, message in sorted(new.aimed_at().items())
            if key in changed or key not in aimed_at
        ],
    )


def _change(key: Key, before: Records, after: Records) -> Change:
    """It names fields and never gives their values, which may be secret."""
    old, new = before.get(key), after.get(key)
    fields = [one.field for one in differences(old.document, new.document)] if old and new else []
    action = "update" if old and new else "create" if new else "delete"
    return Change(action, (old or after[key]).kind, key.namespace, key.name, fields)


async def _look(settings: CommonSettings) -> tuple[Snapshot, CommonSettings]:
    """The default Gateway is never stored, so what xds reports overrides our own settings."""
    async with stored.connected(settings) as connection:
        now = await snapshot.take(connection, settings.admission)
        with contextlib.suppress(BusError, ValueError):
            question = msgspec.json.encode(Question("http://any.host/"))
            answer = await connection.request(subjects.EXPLAIN_QUERY, question, _XDS_SECONDS)
            found = msgspec.json.decode(answer, type=Explanation)
            is_implied = GATEWAY.key(*found.gateway.split("/")) not in now.accepted
            port = found.listener.port if found.listener and is_implied else settings.gateway_port
            settings = msgspec.structs.replace(settings, gateway=found.gateway, gateway_port=port)
    return now, settings
