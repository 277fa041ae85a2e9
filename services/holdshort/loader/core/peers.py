"""The other loader replicas: which are live, and what each serves and covers."""

import math

from holdshort.contracts.health import TTL_SECONDS
from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.contracts.liveness import EchoClock, LiveInstances
from holdshort.contracts.records import Coverage, ServingBundle


class Peers:
    """A peer expires only if our own heartbeats came back from the bus while none of its did."""

    def __init__(self) -> None:
        self.coverage: dict[Instance, Coverage] = {}
        self._records: dict[Key, dict[Instance, ServingBundle]] = {}
        self._live = LiveInstances()
        self._clock = EchoClock()

    def renew(self, peer: Instance) -> bool:
        """Returns whether the peer is new, or back."""
        return self._live.renew(peer, self._clock.now, TTL_SECONDS)

    def on_own_heartbeat(self, stored_at: float) -> list[Instance]:
        """Returns the peers that have just expired."""
        self._clock.advance(stored_at)
        # The clock must pass a deadline, not just reach it: it was up to a step behind at renewal.
        return self._live.expire(math.nextafter(self._clock.now, -math.inf))

    def set_serving(self, report_key: ReportKey, record: ServingBundle | None) -> None:
        records = self._records.setdefault(report_key.resource, {})
        if record:
            records[report_key.instance] = record
        else:
            records.pop(report_key.instance, None)
        if not records:
            del self._records[report_key.resource]

    def bundles_of(self, peer: Instance) -> list[Key]:
        return [bundle for bundle, records in self._records.items() if peer in records]

    def serving(self, bundle: Key) -> dict[Instance, ServingBundle]:
        records = self._records.get(bundle, {})
        return {peer: record for peer, record in records.items() if peer in self._live}

    def orphaned(self, bundle: Key) -> dict[Instance, ServingBundle]:
        """The records of expired peers."""
        records = self._records.get(bundle, {})
        return {peer: record for peer, record in records.items() if peer not in self._live}

    def cover(self, namespace: str) -> bool:
        return any(
            peer in self._live and coverage.includes(namespace)
            for peer, coverage in self.coverage.items()
        )
