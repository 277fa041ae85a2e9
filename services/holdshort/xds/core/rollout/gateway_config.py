"""All that the proxies of one Gateway are given, kept up to date a route at a time."""

from collections import Counter, defaultdict
from itertools import chain

from msgspec.structs import replace

from holdshort.contracts.health import State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.gateway import Gateway, Listener
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.xds.core.envoy import clusters, listeners
from holdshort.xds.core.envoy.http_filters import ext_authz
from holdshort.xds.core.envoy.resources import Resource, ResourceId, Snapshot, Type
from holdshort.xds.core.matching import ANY_HOST
from holdshort.xds.core.resolve import certificates
from holdshort.xds.core.resolve.attachment import Slot, takes_http_routes
from holdshort.xds.core.resolve.backends import Upstream
from holdshort.xds.core.resolve.conditions import Trouble, worst
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.resolve.unenforced import unenforced_on
from holdshort.xds.core.rollout import overlap
from holdshort.xds.core.rollout.port_table import PortTable
from holdshort.xds.core.rollout.route_plan import Placement, RoutePlan


class GatewayConfig:
    def __init__(self, key: Key, inputs: Inputs, listener_address: str) -> None:
        self.key = key
        self.config = Snapshot()
        self.ports: dict[int, PortTable] = {}
        self.routes: set[Key] = set()
        self.trouble: Trouble | None = None
        # What each open listener is made of, by port and hostname.
        self.open_listeners: dict[tuple[int, str], list[ResourceId]] = {}
        self._inputs = inputs
        self._address = listener_address
        self._users: dict[Key, Counter[Upstream]] = defaultdict(Counter)
        self._stale: set[Upstream] = set()
        self._shadowed: dict[tuple[int, str], dict[Key, Key]] = {}
        self.config.stage(ext_authz.NOBODY, clusters.discovered(ext_authz.NOBODY, [], {}))

    def set_gateway(self, gateway: Gateway | None) -> None:
        by_port: dict[int, list[Listener]] = defaultdict(list)
        for listener in gateway.spec.listeners if gateway else ():
            by_port[listener.port].append(listener)
        for port in self.ports.keys() - by_port.keys():
            self.ports.pop(port).withdraw(self.config)
            self._shadowed = {at: found for at, found in self._shadowed.items() if at[0] != port}
        self.open_listeners = {}
        resources: list[Resource] = []
        troubles = list(filter(None, [unenforced_on(self.key, (), self._inputs)]))
        for port, sharing in by_port.items():
            table = self.ports.setdefault(port, PortTable(port))
            table.set_listeners(listener.hostname or ANY_HOST for listener in sharing)
            resources += self._listen(port, sharing, troubles)
        self.config.stage("listeners", resources)
        self.trouble = worst(troubles)
        if self.trouble and resources:
            self.trouble = replace(self.trouble, state=State.WARN)

    def add(self, route: Key, plan: RoutePlan) -> None:
        self.routes.add(route)
        for table, placement in self.placements(plan):
            table.add(route, placement)
        for upstream in plan.upstreams:
            self._users[upstream.resource][upstream] += 1
            if self._users[upstream.resource][upstream] == 1:
                self._stale.add(upstream)

    def remove(self, route: Key, plan: RoutePlan) -> None:
        self.routes.discard(route)
        for table, placement in self.placements(plan):
            table.remove(route, placement)
        for upstream in plan.upstreams:
            users = self._users[upstream.resource]
            users[upstream] -= 1
            if not users[upstream]:
                del users[upstream]
                self._stale.add(upstream)
            if not users:
                del self._users[upstream.resource]

    def placements(self, plan: RoutePlan) -> list[tuple[PortTable, Placement]]:
        return [
            (self.ports[port], placement)
            for (gateway, port), placement in plan.placements.items()
            if gateway == self.key and port in self.ports
        ]

    def refresh(self, resource: Key | None) -> None:
        """Rebuilds the clusters of a Service, binding or bundle at the next stage; or all."""
        for key in self._users if resource is None else [resource]:
            self._stale.update(self._users.get(key, ()))

    def stage(self) -> set[Key]:
        """Returns the routes that became shadowed, or ceased to be."""
        for upstream in self._stale:
            in_use = upstream in self._users.get(upstream.resource, ())
            built = clusters.build(upstream, self.key, self._inputs) if in_use else []
            self.config.stage(upstream, built)
        self._stale = set()
        affected: set[Key] = set()
        for port, table in self.ports.items():
            for host, entries in table.stage(self.config).items():
                before, now = self._shadowed.pop((port, host), {}), overlap.shadowed(entries)
                affected.update(route for route, _ in before.items() ^ now.items())
                if now:
                    self._shadowed[port, host] = now
        return affected

    def taker(self, route: Key, port: int, slot: Slot) -> Key | None:
        """The route that takes all of this one's requests in that slot, if one does."""
        return self._shadowed.get((port, slot.host), {}).get(route)

    def _listen(
        self, port: int, sharing: list[Listener], troubles: list[Trouble]
    ) -> list[Resource]:
        secrets: dict[str, list[Resource]] = {}
        for listener in sharing:
            if not takes_http_routes(listener):
                message = f"listener {listener.name} admits no HTTPRoute, the only supported kind"
                troubles.append(Trouble(State.WARN, XdsReason.INVALID_ROUTE_KINDS, message))
            refs = listener.tls.certificate_refs if listener.tls else ()
            found = [certificates.resolve(ref, self.key.namespace, self._inputs) for ref in refs]
            if trouble := worst(one for one in found if isinstance(one, Trouble)):
                message = f"listener {listener.name} is closed: {trouble.message}"
                troubles.append(replace(trouble, message=message))
                continue
            hostname = listener.hostname or ANY_HOST
            secrets[hostname] = [one for one in found if isinstance(one, Resource)]
            parts = [(Type.LISTENER, listeners.name_of(port)), *(s.id for s in secrets[hostname])]
            self.open_listeners[port, hostname] = parts
        confs = self._inputs.rulebook.confs(self.key)
        if sharing[0].tls is None:
            return [listeners.plain(self._address, port, confs)]
        if not secrets:
            return []
        names = {hostname: [secret.name for secret in its] for hostname, its in secrets.items()}
        hostnames = sorted(listener.hostname or ANY_HOST for listener in sharing)
        secure = listeners.secure(self._address, port, hostnames, names, confs)
        return [secure, *chain(*secrets.values())]
