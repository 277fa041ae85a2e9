"""The snapshot of one Gateway, kept up to date a route at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from holdshort.contracts.attachment import SUPPORTED_PROTOCOLS, on_tcp
from holdshort.contracts.keys import Key
from holdshort.xds.core import ir
from holdshort.xds.core.ads.snapshot import Snapshot
from holdshort.xds.core.envoy import clusters, listeners
from holdshort.xds.core.envoy.http_filters import ext_authz
from holdshort.xds.core.envoy.resources import Resource, ResourceId
from holdshort.xds.core.resolve.clusters import resolve_cluster
from holdshort.xds.core.resolve.gateways import resolve_gateway
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.rollout.overlaps import Overlaps
from holdshort.xds.core.rollout.port_table import PortTable
from holdshort.xds.core.rollout.route_plan import Placement, RoutePlan


class GatewayConfig:
    def __init__(self, key: Key, inputs: Inputs, listener_address: str) -> None:
        self.key = key
        self.resolved = ir.Gateway()
        self.snapshot = Snapshot()
        self.ports: dict[int, PortTable] = {}
        self.routes: set[Key] = set()
        self.open_listeners: dict[str, list[ResourceId]] = {}  # what each is made of, by name
        self.staged_backends: dict[ir.ClusterKey, ir.BackendCluster | None] = {}  # by `stage`
        self.probed: set[ir.ClusterKey] = set()
        self.overlaps = Overlaps()
        self.is_stale = True  # whether there may be anything to stage
        self._inputs = inputs
        self._address = listener_address
        self._users: dict[Key, Counter[ir.ClusterKey]] = defaultdict(Counter)
        self._stale: set[ir.ClusterKey] = set()
        self.snapshot.stage(
            ext_authz.BLACKHOLE_CLUSTER, clusters.eds_cluster(ext_authz.BLACKHOLE_CLUSTER, [], {})
        )

    def reconcile_listeners(self) -> None:
        self.is_stale = True
        self.resolved = gateway = resolve_gateway(self.key, self._inputs)
        ports = {one.port for one in gateway.listeners if one.protocol in SUPPORTED_PROTOCOLS}
        for port in self.ports.keys() - ports:
            self.ports.pop(port).withdraw(self.snapshot)
            self.overlaps.drop_port(port)
        resources: list[Resource] = []
        for port in ports:
            sharing = [
                one for one in gateway.listeners if one.port == port and on_tcp(one.protocol)
            ]
            table = self.ports.setdefault(port, PortTable(port))
            table.set_listeners(listener.hostname for listener in sharing)
            resources += listeners.encode(self._address, port, sharing, gateway.confs)
        self.snapshot.stage("listeners", resources)
        self.open_listeners = {
            one.name: listeners.resource_ids(one) for one in gateway.listeners if one.is_open
        }

    def add(self, route: Key, plan: RoutePlan) -> None:
        self.routes.add(route)
        self.put_in(route, plan)
        for cluster in plan.resolved.clusters:
            self._users[cluster.resource][cluster] += 1
            if self._users[cluster.resource][cluster] == 1:
                self._stale.add(cluster)

    def remove(self, route: Key, plan: RoutePlan) -> None:
        self.routes.discard(route)
        self.take_out(route, plan)
        for cluster in plan.resolved.clusters:
            users = self._users[cluster.resource]
            users[cluster] -= 1
            if not users[cluster]:
                del users[cluster]
                self._stale.add(cluster)
            if not users:
                del self._users[cluster.resource]

    def put_in(self, key: Key, plan: RoutePlan) -> None:
        """Puts a plan's entries in the tables and does no more, which is all a closure needs."""
        self.is_stale = True
        for table, placement in self._placements(plan):
            table.add(key, placement)

    def take_out(self, key: Key, plan: RoutePlan) -> None:
        self.is_stale = True
        for table, placement in self._placements(plan):
            table.remove(key, placement)

    def refresh(self, resource: Key | None) -> None:
        """Rebuilds the clusters of a Service, binding or bundle at the next stage; or all."""
        for key in self._users if resource is None else [resource]:
            self._stale.update(self._users.get(key, ()))
        self.is_stale |= bool(self._stale)

    def stage(self) -> Iterator[set[Key]]:
        """Yields after each step, with the routes that now overlap others in another way."""
        self.staged_backends = {}
        for key in self._stale:
            in_use = key in self._users.get(key.resource, ())
            cluster = resolve_cluster(key, self.key, self._inputs) if in_use else None
            self.snapshot.stage(key, clusters.encode(cluster) if cluster else [])
            backend = cluster if isinstance(cluster, ir.BackendCluster) else None
            self.staged_backends[key] = backend
            (self.probed.add if backend and backend.is_probed else self.probed.discard)(key)
            yield set()
        self._stale = set()
        for port, table in self.ports.items():
            if table.is_stale:
                for host, entries in table.stage(self.snapshot):
                    yield (
                        self.overlaps.update(port, host, entries, table.count_naming(host))
                        if host
                        else set()
                    )
        self.is_stale = False

    def certificates(self, listener: str | None = None) -> list[ir.Certificate]:
        """Those of a listener, or of all."""
        chosen = (one for one in self.resolved.listeners if listener in (None, one.name))
        return [certificate for one in chosen for certificate in one.certificates]

    def _placements(self, plan: RoutePlan) -> Iterator[tuple[PortTable, Placement]]:
        for at, placement in plan.placements.items():
            if at.gateway == self.key and at.port in self.ports:
                yield self.ports[at.port], placement
