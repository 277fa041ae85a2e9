"""Reads heartbeats from the bus itself, as an aggregator may be down or behind."""

from holdshort.contracts.health import Report, State
from holdshort.contracts.tables import OWN_REPORTS, REPORTS
from holdshort.runtime import consumer
from holdshort.runtime.connection import Connection


async def running(connection: Connection, component: str) -> list[Report]:
    """The reports of its instances that have neither stopped nor gone stale."""
    # A user's program may be a source too, and reports in the public stream.
    scans = {t: await consumer.scan(connection, t.stream, t.prefix) for t in (OWN_REPORTS, REPORTS)}
    # The newest heartbeat of all stands in for the bus's clock, which ours may differ from.
    now = max((one.stored_at for entries in scans.values() for one in entries.values()), default=0)
    return [
        report
        for table, entries in scans.items()
        for instance, report in consumer.decode(table, entries).items()
        if instance.component == component
        and report.state is not State.GONE
        and (not report.ttl or now - entries[table.subject(instance)].stored_at < report.ttl)
    ]
