"""What the other loaders serve and cover, and which of them have fallen silent."""

from holdshort.contracts.health import HEARTBEAT_SECONDS, TTL_SECONDS
from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.contracts.records import Coverage, ServingBundle


class Peers:
    """Time passes only as our own reports come back from the bus.

    So a peer is silent only if we were heard while it was not. An outage of the bus, or a
    freeze of this loader, counts against nobody.
    """

    def __init__(self) -> None:
        self.coverage: dict[Instance, Coverage] = {}
        self._records: dict[Key, dict[Instance, ServingBundle]] = {}
        self._heard_at: dict[Instance, float] = {}  # of the live ones
        self._clock = 0.0
        self._echoed_at: float | None = None

    def hear(self, peer: Instance) -> bool:
        """Returns whether the peer is new, or back."""
        is_new = peer not in self._heard_at
        self._heard_at[peer] = self._clock
        return is_new

    def hear_ourselves(self, stored_at: float) -> list[Instance]:
        """Returns the peers that have just fallen silent."""
        if self._echoed_at is not None:
            self._clock += min(max(stored_at - self._echoed_at, 0), HEARTBEAT_SECONDS)
        self._echoed_at = stored_at
        silent = [peer for peer, at in self._heard_at.items() if self._clock - at > TTL_SECONDS]
        for peer in silent:
            del self._heard_at[peer]
        return silent

    def note(self, claim: ReportKey, record: ServingBundle | None) -> None:
        records = self._records.setdefault(claim.resource, {})
        if record:
            records[claim.instance] = record
        else:
            records.pop(claim.instance, None)
        if not records:
            del self._records[claim.resource]

    def bundles_of(self, peer: Instance) -> list[Key]:
        return [bundle for bundle, records in self._records.items() if peer in records]

    def serving(self, bundle: Key) -> dict[Instance, ServingBundle]:
        records = self._records.get(bundle, {})
        return {peer: record for peer, record in records.items() if peer in self._heard_at}

    def left_behind(self, bundle: Key) -> dict[Instance, ServingBundle]:
        """The records of silent peers."""
        records = self._records.get(bundle, {})
        return {peer: record for peer, record in records.items() if peer not in self._heard_at}

    def cover(self, namespace: str) -> bool:
        return any(
            peer in self._heard_at and coverage.includes(namespace)
            for peer, coverage in self.coverage.items()
        )
