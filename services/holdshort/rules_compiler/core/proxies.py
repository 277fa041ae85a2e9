"""The proxies that are connected to live xds instances, and the rules that they have ACKed."""

from holdshort.contracts.health import TTL_SECONDS, Report, State
from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.contracts.liveness import LiveInstances
from holdshort.contracts.records import Acknowledged
from holdshort.rules_compiler.core.index import Groups


class ConnectedProxies:
    def __init__(self) -> None:
        self._live = LiveInstances()
        self._acknowledged: dict[Instance, Acknowledged] = {}
        self._servers: Groups[Key, Instance] = Groups()
        self._changed: set[Key] = set()

    @property
    def next_deadline(self) -> float:
        return self._live.next_deadline

    def on_heartbeat(self, instance: Instance, report: Report, now: float) -> bool:
        """Returns whether that changes which instances are live."""
        is_gone = report.state is State.GONE
        # A TTL of 0 gets the usual one, or a dead instance would hold every policy back for ever.
        is_new = self._live.renew(instance, now, 0 if is_gone else report.ttl or TTL_SECONDS)
        if is_new:
            self._changed.update(self._served_by(instance))
        return is_new or is_gone

    def expire(self, now: float) -> None:
        for instance in self._live.expire(now):
            self._changed.update(self._served_by(instance))

    def set_connected(self, report_key: ReportKey, is_connected: bool) -> None:
        change = self._servers.add if is_connected else self._servers.discard
        change(report_key.resource, report_key.instance)
        self._changed.add(report_key.resource)

    def set_acknowledged(self, instance: Instance, record: Acknowledged | None) -> None:
        if record is None:
            self._acknowledged.pop(instance, None)
        else:
            self._acknowledged[instance] = record

    def take_connections(self) -> dict[Key, bool]:
        """Whether each Dataplane that may have come or gone since the last call is connected."""
        changed, self._changed = self._changed, set()
        return {key: any(i in self._live for i in self._servers.of(key)) for key in changed}

    def acknowledged(self) -> list[Acknowledged]:
        """Each live instance's record or, with none live, the newest record that is left."""
        live = [self._acknowledged.get(instance, Acknowledged(0)) for instance in self._live]
        return live or sorted(self._acknowledged.values(), key=lambda one: one.watermark)[-1:]

    def _served_by(self, instance: Instance) -> list[Key]:
        return [key for key, servers in self._servers.items() if instance in servers]
