"""The route tables that xds would make of some resources, and the outcome of each rule."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from holdshort.cli.common.snapshot import Records
from holdshort.contracts.attachment import HTTP_PROTOCOLS
from holdshort.contracts.health import Condition
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.kinds.gateway_api.gateway import implied_gateway
from holdshort.contracts.routes import Protocol
from holdshort.contracts.routes.hostnames import patterns_covering
from holdshort.xds import api as xds
from holdshort.xds.api import ANY_HOST, Request, RouteEntry, ir


class Outcome(Struct, frozen=True):
    """What becomes of a request."""

    route: str
    bundle: str | None  # `bundles` in words
    action: str
    kind: str  # the route's
    bundles: tuple[str, ...] = ()  # those that are enforced

    def is_less_protected_than(self, other: "Outcome") -> bool:
        """A bundle that takes another's place leaves a request protected."""
        return len(self.bundles) < len(other.bundles)


class Entrance(Struct, frozen=True):
    """What becomes of a connection: its listener, and for a stream its route."""

    owner: Key  # the Gateway, the ListenerSet or the route
    description: str
    is_open: bool = True
    requires_certificate: bool = False


class Routing:
    def __init__(self, records: Records, default_gateway: Key, default_port: int) -> None:
        self._records = records
        self._inputs = xds.Inputs(default_gateway, implied_gateway(default_gateway, default_port))
        self._planner = xds.preview(records, self._inputs)
        self._outcomes: dict[int, Outcome] = {}
        self.routes = set(self._inputs.routes)

    def aimed_at(self) -> dict[Key, Condition]:
        """The routes that another controller's policy is meant for, and the condition of each."""
        return {
            key: condition
            for key, state in self._planner.routes.items()
            if state.plan
            and (condition := xds.unenforced_on(key, state.plan.resolved.reads, self._inputs))
        }

    def overrides(self) -> set[tuple[Key, Key]]:
        """Public routes, with the protected ones of other namespaces whose requests they take."""
        found: set[tuple[Key, Key]] = set()
        for at, host in self.hosts():
            table = self._planner.gateways[at.gateway].ports[at.port]
            found |= xds.overrides(table.entries(host)[: table.count_naming(host)])
        return found

    def hosts(self) -> set[tuple[ir.GatewayPort, str]]:
        """Every host pattern that has a table of its own."""
        return {
            (ir.GatewayPort(key, port), host)
            for key, config in self._planner.gateways.items()
            for port, table in config.ports.items()
            for host in table.hosts_under([ANY_HOST])
        }

    def gateways(self) -> dict[Key, ir.Gateway]:
        return {key: one.resolved for key, one in self._planner.gateways.items() if one.listeners}

    def entrances(self) -> dict[tuple[ir.GatewayPort, str], Entrance]:
        """For each host pattern that a listener or a stream route has."""
        found: dict[tuple[ir.GatewayPort, str], Entrance] = {}
        for key, config in self._planner.gateways.items():
            ports = config.port_listeners
            for port, sharing in ports.sharing.items():
                at = ir.GatewayPort(key, port)
                found |= {(at, one.hostname): _entrance(one) for one in sharing}
                table, notes = ports.streams.get(port), {x.hostname: _notes(x) for x in sharing}
                for host, (binding, entry) in table.winners().items() if table else ():
                    if (listener := found[at, binding.listener]).is_open:
                        name = f"{display_name(entry.route.kind)} {entry.route.path}"
                        text = f"{name}{notes[binding.listener]}: {self._action(entry.rule)}"
                        found[at, host] = replace(listener, owner=entry.route, description=text)
        return found

    def table(self, at: ir.GatewayPort, host: str) -> "Table":
        config = self._planner.gateways.get(at.gateway)
        sharing = config.port_listeners.sharing.get(at.port, []) if config else []
        listener = xds.listener_for(sharing, at.port, host)
        if listener is None or not listener.is_accepted or listener.protocol not in HTTP_PROTOCOLS:
            return Table(self, [])
        return Table(self, self._planner.gateways[at.gateway].ports[at.port].entries(host))

    def origin(self, at: ir.GatewayPort, host: str) -> str | None:
        """The start of a URL that `explain` takes to that port, if the port is served."""
        protocols = {
            one.port: one.protocol
            for one in self._listeners(at)
            if one.is_accepted and one.protocol in HTTP_PROTOCOLS
        }
        if (protocol := protocols.get(at.port)) is None:
            return None
        port = f":{at.port}" if list(protocols.values()).count(protocol) > 1 else ""
        name = "any.host" if host == ANY_HOST else host.replace("*", "any")
        return f"{protocol.lower()}://{name}{port}"

    def is_at_home(self, route: Key, at: ir.GatewayPort, host: str) -> bool:
        """Whether the route names the host, and does not just come to it by a wildcard."""
        return self.home(route, at, host) == host

    def home(self, route: Key, at: ir.GatewayPort, host: str) -> str:
        """The host if the route is at home there, or else the wildcard that it comes by."""
        plan = self._planner.routes[route].plan
        own = {one.host for one in plan.placements[at].bindings} if plan else set()
        return next((one for one in patterns_covering(host) if one in own), ANY_HOST)

    def is_protected(self, route: Key) -> bool:
        """Whether any of its rules is, attached or not."""
        return any(rule.is_protected for rule in self._inputs.routes[route].document.rules)

    def outcome(self, entry: RouteEntry) -> Outcome:
        rule = entry.rule
        if id(rule) not in self._outcomes:
            bundles = [check.bundle for check in rule.access]
            missing = [bundle for bundle in bundles if bundle not in self._records]
            enforced = tuple(key.path for key in (bundles if rule.is_protected else missing))
            limits = "".join(f", limited by {x.key.path}" for x in rule.limits if not x.condition)
            action = self._action(rule) + limits
            self._outcomes[id(rule)] = Outcome(
                entry.route.path,
                " and ".join(enforced) or None,
                "503, as the bundle does not exist" if missing else action,
                display_name(entry.route.kind),
                enforced,
            )
        return self._outcomes[id(rule)]

    def _listeners(self, at: ir.GatewayPort) -> tuple[ir.Listener, ...]:
        config = self._planner.gateways.get(at.gateway)
        return tuple(config.listeners.values()) if config else ()

    def _action(self, rule: ir.Rule) -> str:
        match rule.action:
            case ir.Forward(backends):
                total = sum(backend.ref.weight for backend in backends)
                return ", ".join(sorted(self._share(backend, total) for backend in backends))
            case ir.Redirect(change):
                return f"redirect {msgspec.json.encode(change).decode()}"
            case ir.PolicyResponse():
                return "the policy's own response"
            case ir.Respond(status) if any(limit.condition for limit in rule.limits):
                return f"{status}, as its RateLimit does not exist"
            case ir.Respond(status, has_backends):
                why = "its backends all have the weight 0" if has_backends else "it has no backend"
                return f"{'closed' if rule.protocol is Protocol.TCP else status}, as {why}"

    def _share(self, backend: ir.Backend, total: int) -> str:
        ref = backend.ref
        name = f"{ref.kind} {ref.key.path if ref.key else ref.name}"
        port = f":{ref.port}" if ref.kind == "Service" else ""
        share = f" {100 * ref.weight / total:.4g}%" if ref.weight < total else ""
        works = backend.cluster and ref.key in self._records
        fault = f" ({backend.condition.reason})" if backend.condition and not works else ""
        if backend.redirect:
            return f"redirect {msgspec.json.encode(backend.redirect.change).decode()}{share}"
        tls = " over TLS" if backend.cluster and backend.cluster.tls else ""
        return name + port + tls + share + fault


def _entrance(listener: ir.Listener) -> Entrance:
    owner = f"{display_name(listener.owner.kind)} {listener.owner.path}"
    text = f"{listener.protocol} listener {listener.name} of the {owner}{_notes(listener)}"
    is_required = listener.client_certificates == "required"
    return Entrance(listener.owner, text, listener.is_open, is_required)


def _notes(listener: ir.Listener) -> str:
    notes = ", passed through" if listener.passes_through else ""
    notes += f", client certificates {mode}" if (mode := listener.client_certificates) else ""
    return notes if listener.is_open else f"{notes}, closed"


class Table:
    """One host's entries, indexed by path so that only those on a request's path are tried."""

    def __init__(self, routing: Routing, entries: list[RouteEntry]) -> None:
        self.entries = entries
        self._routing = routing
        self._places = {id(entry): place for place, entry in enumerate(entries)}
        self._by_anchor: dict[str | None, list[RouteEntry]] = defaultdict(list)
        for entry in entries:
            self._by_anchor[xds.anchor_of(entry)].append(entry)

    @property
    def path_regexes(self) -> list[RouteEntry]:
        return self._by_anchor[None]

    def above(self, path: str) -> Iterator[RouteEntry]:
        """Those whose literal path is this one, or a prefix of it."""
        path = path.rstrip("/")
        yield from self._by_anchor.get(path, ())
        while path:
            path = path.rpartition("/")[0]
            yield from self._by_anchor.get(path, ())

    def place(self, entry: RouteEntry) -> int:
        return self._places[id(entry)]

    def winner(self, request: Request) -> RouteEntry | None:
        candidates = sorted([*self.above(request.path), *self.path_regexes], key=self.place)
        return xds.winner(candidates, request)

    def outcome(self, entry: RouteEntry | None) -> Outcome | None:
        return self._routing.outcome(entry) if entry else None

    def is_protected(self, entry: RouteEntry) -> bool:
        return bool(self._routing.outcome(entry).bundles)
