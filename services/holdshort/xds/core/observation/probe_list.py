"""What a Gateway's proxies probe. An address that many clusters share is probed once."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from holdshort.xds.core import ir
from holdshort.xds.core.envoy import tunnel
from holdshort.xds.core.observation import hds

# An address that Envoy connects to, or the name of a cluster that it tries through the tunnel.
Probe = ir.Endpoint | str

SHARD = "probes/shard/"
_SHARDS = 16
# Beyond this many endpoints, probes come less often, so that their cost to a proxy is bounded.
_AT_FULL_RATE = 4000
_TUNNEL_COST = 8  # in endpoints


class Probes(NamedTuple):
    """Those of one cluster."""

    endpoints: tuple[Probe, ...]
    # Tries the cluster itself, where a policy may keep requests from endpoints that are up.
    balancer: str | None = None

    @classmethod
    def of(cls, cluster: ir.BackendCluster | None) -> "Probes":
        if cluster is None or not (cluster.is_probed and cluster.endpoints):
            return cls(())
        copy = tunnel.cluster_for(cluster)
        endpoints = (copy,) if copy else tuple(map(hds.canonical, cluster.endpoints))
        return cls(endpoints, cluster.key.name if tunnel.checks_balancer(cluster) else None)

    def every(self) -> set[Probe]:
        return {*self.endpoints, *filter(None, [self.balancer])}


class ProbeList:
    """Endpoints are probed in shards, as each of HDS's groups costs Envoy a whole cluster."""

    def __init__(self) -> None:
        self.users: dict[Probe, set[ir.ClusterKey]] = {}
        self.tunnels: set[str] = set()
        self._shards: dict[int, set[ir.Endpoint]] = defaultdict(set)
        self._encoded: dict[int, bytes] = {}
        self._encoded_slowdown = 1

    @property
    def cost(self) -> int:
        return len(self.users) + _TUNNEL_COST * len(self.tunnels)

    @property
    def slowdown(self) -> int:
        """A power of two, because a change of it restarts every probe."""
        return 1 << math.ceil(math.log2(max(self.cost / _AT_FULL_RATE, 1)))

    def replace(self, user: ir.ClusterKey, old: set[Probe], new: set[Probe]) -> set[Probe]:
        """Returns the probes that came or went."""
        came = {probe for probe in new if probe not in self.users}
        for probe in new - old:
            self.users.setdefault(probe, set()).add(user)
        for probe in old - new:
            self.users[probe].remove(user)
        went = {probe for probe in old if not self.users[probe]}
        for probe in came:
            self._group_of(probe).add(probe)
        for probe in went:
            self._group_of(probe).remove(probe)
            del self.users[probe]
        return came | went

    def _group_of(self, probe: Probe) -> set[Any]:
        """For a change. A shard is then to be encoded again."""
        if isinstance(probe, str):
            return self.tunnels
        number = zlib.crc32(repr(probe).encode()) % _SHARDS
        self._encoded.pop(number, None)
        return self._shards[number]

    def shards(self) -> Iterator[bytes]:
        if (slowdown := self.slowdown) != self._encoded_slowdown:
            self._encoded, self._encoded_slowdown = {}, slowdown
        for number, endpoints in self._shards.items():
            if endpoints and number not in self._encoded:
                # Shards drift apart. Jitter for each endpoint would cost Envoy half as much again.
                schedule = hds.Schedule((5 + 0.5 * number / _SHARDS) * slowdown, slowdown)
                self._encoded[number] = hds.of_endpoints(f"{SHARD}{number}", endpoints, schedule)
            if endpoints:
                yield self._encoded[number]
