"""What `restore` needs of the sources, which refill the store by themselves."""

import asyncio
import time
from collections.abc import Iterable

from msgspec.structs import replace

from holdshort.cli.common import heartbeats, snapshot, traffic
from holdshort.cli.common.manifest import Manifest
from holdshort.cli.common.routing import Routing
from holdshort.cli.common.terminal import explanation, some_of
from holdshort.client.verdicts import OVERALL, SILENCE, ask
from holdshort.contracts import tables
from holdshort.contracts.components import SourceComponent
from holdshort.contracts.health import OverallVerdict
from holdshort.contracts.records import Unread
from holdshort.runtime import consumer
from holdshort.runtime.connection import Connection
from holdshort.runtime.settings import CommonSettings

_LOOK_SECONDS = 0.25


async def unready(connection: Connection, exported: Iterable[str], deadline: float) -> str | None:
    """Waits for every source that the export, the store or the health view knows."""
    known = set(exported)
    for records in (
        await consumer.read(connection, tables.accepted(Unread)),
        await consumer.read(connection, tables.REJECTIONS),
    ):
        known |= {record.source for record in records.values() if record.source}
    while (lack := await _first_unready(connection, known)) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_LOOK_SECONDS)
    return lack


async def _first_unready(connection: Connection, known: set[str]) -> str | None:
    overall = (await ask(connection, [OVERALL])).get(OVERALL)
    if not isinstance(overall, OverallVerdict) or not overall.components:
        return f"it is not known whether the sources are ready: {SILENCE}"
    for name in sorted(known | (overall.components.keys() & set(SourceComponent))):
        summary = overall.components.get(name)
        # The aggregator may still go by a heartbeat from before the store was replaced.
        reports = await heartbeats.running(connection, name)
        if not (summary and summary.ready and any(one.state.ready for one in reports)):
            why = explanation(summary.reason, summary.message) if summary else ""
            return f"{name} has not refilled the store ({why or 'it has not reported'})"
    return None


async def changed_precedence(
    settings: CommonSettings, connection: Connection, manifest: Manifest
) -> str | None:
    """A restored route is new, so a source's may now be the older of two, and win their tie."""
    if not manifest.routes:
        return None
    now = (await snapshot.take(connection, settings.admission)).accepted
    places = {key: place for place, key in enumerate(manifest.routes, 1)}
    exported = {
        key: replace(record, created_at=places.get(str(key), record.created_at))
        for key, record in now.items()
    }
    gateway, port = settings.default_gateway, settings.gateway_port
    moved = traffic.compare(Routing(exported, gateway, port), Routing(now, gateway, port))
    ties = {
        f"{one.after.route} would take {one.request} from {one.before.route}"
        for one in moved.shifts
        if one.before and one.after
    }
    if not ties:
        return None
    return f"routes tie, and their ages have changed: {some_of(sorted(ties))}; end the tie"
