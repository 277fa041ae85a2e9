"""How long one proxy's pushes wait for name servers.

A new or changed cluster with a DNS name warms until its first lookup ends, so that no request finds
it without addresses. Envoy ACKs no cluster meanwhile. So a namespace may keep the changes of others
waiting only for a short time. When that is spent and another's change waits, its clusters go
without warming: they answer 503 until their names resolve, and hold up nobody.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from holdshort.contracts.keys import Key
from holdshort.contracts.sharing import TokenBuckets
from holdshort.xds.core.envoy.resources import Resource

_PATIENCE_SECONDS = 0.2
_SHARE_OF_TIME = 0.01
# A proxy that has just connected may need every name at once.
_FIRST_PATIENCE_SECONDS = 1
# Time for a slow name server to answer, after which probes and requests show whether it has.
LOOKUP_SECONDS = 3


def by_namespace(clusters: Iterable[Resource]) -> dict[str, list[Resource]]:
    """An ACK is for all the clusters that warm, so each namespace's are sent apart."""
    groups = defaultdict(list)
    for cluster in clusters:
        assert cluster.lookup is not None
        groups[cluster.lookup.owner.namespace].append(cluster)
    return groups


class Lookups:
    def __init__(self) -> None:
        self._allowances = TokenBuckets(_SHARE_OF_TIME, _PATIENCE_SECONDS)
        self._ends: dict[Key, float] = {}

    def patience(self, namespace: str, now: float, is_first_push: bool) -> float:
        """How long others may wait for its lookups."""
        if is_first_push:
            return _FIRST_PATIENCE_SECONDS
        left = self._allowances.left(namespace, now)
        return left if left >= _PATIENCE_SECONDS / 2 else 0

    def waited(self, namespace: str, seconds: float, now: float) -> None:
        self._allowances.charge(namespace, seconds, now)

    def without_warming(self, cluster: Resource, now: float) -> Resource:
        assert cluster.lookup is not None
        self._ends[cluster.lookup.owner] = now + LOOKUP_SECONDS
        return replace(cluster, encoded=cluster.lookup.without_warming)

    def unfinished(self, now: float) -> frozenset[Key]:
        """The Services and bindings whose clusters may still lack addresses."""
        self._ends = {owner: end for owner, end in self._ends.items() if end > now}
        return frozenset(self._ends)
