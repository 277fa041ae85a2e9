"""Reads heartbeats from the bus itself, as an aggregator may be down or behind."""

from holdshort.contracts.health import Report, State
from holdshort.contracts.tables import OWN_REPORTS
from holdshort.runtime import consumer
from holdshort.runtime.connection import Connection


async def running(connection: Connection, component: str) -> list[Report]:
    """The reports of its instances that have neither stopped nor gone stale."""
    entries = await consumer.scan(connection, OWN_REPORTS.stream, OWN_REPORTS.prefix)
    # The newest heartbeat of all stands in for the bus's clock, which ours may differ from.
    now = max((entry.stored_at for entry in entries.values()), default=0)
    return [
        report
        for instance, report in consumer.decode(OWN_REPORTS, entries).items()
        if instance.component == component
        and report.state is not State.GONE
        and (not report.ttl or now - entries[OWN_REPORTS.subject(instance)].stored_at < report.ttl)
    ]
