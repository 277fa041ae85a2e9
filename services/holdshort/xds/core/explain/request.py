"""Follows one request through the IR that proxies are given, for `holdshort explain`."""

from collections.abc import Callable, Iterable, Mapping

from holdshort.contracts import explanation as out
from holdshort.contracts.attachment import HTTP_PROTOCOLS
from holdshort.contracts.components import Component
from holdshort.contracts.explanation import (
    CheckRequest,
    Explanation,
    Link,
    Question,
    Ruling,
    Setting,
)
from holdshort.contracts.health import Cause, Condition, ResourceVerdict, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.binding import SERVICE_BINDING
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.reasons.explain import ExplainReason
from holdshort.contracts.reasons.intake import IntakeReason
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.contracts.routes.filters import HeaderFilter
from holdshort.contracts.routes.hostnames import ANY_HOST
from holdshort.contracts.visibility import is_visible
from holdshort.xds.core import ir
from holdshort.xds.core.envoy.listeners import stream_id
from holdshort.xds.core.envoy.resources import Type
from holdshort.xds.core.explain import guards, links, listeners, near_misses
from holdshort.xds.core.explain.incoming import Incoming
from holdshort.xds.core.explain.observed import ObservedLinks
from holdshort.xds.core.resolve import certificates
from holdshort.xds.core.resolve.backend_tls import client_certificate_faults
from holdshort.xds.core.resolve.clusters import resolve_cluster
from holdshort.xds.core.resolve.conditions import RULES_COMPILER, no_proxy, rules_not_ready
from holdshort.xds.core.resolve.edge import edge_of
from holdshort.xds.core.resolve.rules import no_backend
from holdshort.xds.core.resolve.service_ports import is_ip_address
from holdshort.xds.core.rollout import overlap
from holdshort.xds.core.rollout.planner import Planner
from holdshort.xds.core.rollout.progress import AckStatus, owed
from holdshort.xds.core.rollout.route_plan import RouteEntry

MAX_ENDPOINTS = 100

# For a Gateway and a route: what its proxies have NACKed, and which have the route.
Proxies = Callable[[Key, Key], tuple[AckStatus | None, list[out.ProxyLink]]]


class RequestExplanation:
    """What xds knows. `conclude` adds what other services say of `dependencies` and `check`."""

    def __init__(
        self,
        planner: Planner,
        question: Question,
        proxies: Proxies,
        now: float,
        namespace: str | None = None,
    ) -> None:
        """A namespace limits it to that one's routes. Raises ValueError for a bad question."""
        self._planner, self._inputs, self._namespace = planner, planner.inputs, namespace
        self._breaks: dict[Link, Cause] = {}
        self.gateway = _gateway_key(question.gateway) or self._inputs.default_gateway
        edge = edge_of(self.gateway, self._inputs)
        self._incoming = listeners.parse(question.url, question.method, question.headers, edge)
        method = question.method if self._incoming.scheme.startswith("http") else ""
        self.found = Explanation(method, self._incoming.url, self.gateway.path)
        self.dependencies: dict[Key, Link] = {}  # bundles and bindings, whose owners know more
        self.observed = ObservedLinks()
        self.check: CheckRequest | None = None
        self.settings: list[tuple[Key, str, Setting]] = []  # with their Service and its port
        if (listener := self._listener(now)) and (entry := self._route(listener)):
            self._rule(entry)
            if entry.rule.access:
                self._access(entry, listener, question.decide or bool(question.headers))
            self._proxies(entry, listener, *proxies(self.gateway, entry.route))
        elif not listener and self._is_unrelated():
            self._end_unnamed([])

    def conclude(
        self, verdicts: Mapping[Key, ResourceVerdict], ruling: Ruling | None
    ) -> Explanation:
        found = self.found
        for key, link in reversed(self.dependencies.items()):
            verdict = verdicts.get(key)
            is_observed = verdict and verdict.conditions and verdict.conditions[0].observer
            if verdict and not (verdict.ready or is_observed or verdict.state is State.GONE):
                own = _cause(key, verdict.reason, verdict.message)
                self._breaks[link] = verdict.cause or own
        if found.bundle and self.check and ruling and Link.BUNDLE not in self._breaks:
            key = Key.parse(ruling.bundle or self.check.bundle)
            link_to_it = (one for one in found.further_bundles if one.name == key.path)
            next(link_to_it, found.bundle).decision = ruling
            if ruling.error and not found.bundle.dry_run:
                self._break(Link.BUNDLE, key, ExplainReason.NO_DECISION, ruling.error)
        for link, key, seen, breaks in self.observed.problems(verdicts):
            if breaks:
                self._break(link, key, seen.reason, seen.message)
            else:
                found.warnings.append(_cause(key, seen.reason, seen.message))
        broken = found.broken_link = next((link for link in Link if link in self._breaks), None)
        found.ready, found.cause = broken is None, self._breaks[broken] if broken else None
        if broken is Link.ROUTE:
            found.bundle, found.further_bundles = None, []
        if broken in (Link.ROUTE, Link.BUNDLE):
            found.backends = []
        if broken not in (None, Link.PROXIES):
            found.proxies = []
        return found

    def _break(self, link: Link, key: Key, reason: str, message: str) -> None:
        self._breaks.setdefault(link, _cause(key, reason, message))

    def _break_by(self, link: Link, key: Key, found: Condition) -> None:
        self._break(link, found.cause or key, found.reason, found.message)

    def _listener(self, now: float) -> ir.Listener | None:
        key, incoming = self.gateway, self._incoming
        config = self._planner.gateways.get(key)
        if config is None or not (every := config.resolved.listeners):
            if self._inputs.awaits_rules(key):
                self._break_by(Link.LISTENER, key, rules_not_ready(f"the Gateway {key.path}"))
            message = "it does not exist; apply it, or name another"
            self._break(Link.LISTENER, key, ExplainReason.NO_GATEWAY, message)
            return None
        if (listener := listeners.choose(every, incoming)) is None:
            own = config.resolved.groups[key].listeners
            offered = ", ".join(f"{x.protocol.lower()}://{x.hostname}:{x.port}" for x in own)
            message = "no listener serves this URL; add one, name another Gateway with --gateway, "
            message += f"or use one of {offered}"
            self._break(Link.LISTENER, key, ExplainReason.NO_LISTENER, message)
            return None
        self.found.listener = links.listener(listener, key, self._inputs)
        if is_stream := listener.protocol not in HTTP_PROTOCOLS:
            self.found.method = ""
            self.found.url = f"{listener.protocol.lower()}://{incoming.host}:{listener.port}"
        else:
            self.found.method = incoming.request.method
        if not listener.is_open:
            for found in config.resolved.groups[listener.owner].conditions:
                if found.listener == listener.name:
                    self._break_by(Link.LISTENER, listener.owner, found)
            self._break(Link.LISTENER, key, XdsReason.LISTENER_NOT_READY, "it is not open")
        elif incoming.refusal and not is_stream:
            self._break(Link.LISTENER, key, ExplainReason.PATH_REFUSED, incoming.refusal)
        elif listeners.is_misdirected(every, listener, incoming):
            message = (
                f"TLS for {incoming.server_name} does not reach this listener, so the handshake "
                f"fails or the answer is 421; put {incoming.host} in the URL"
            )
            self._break(Link.LISTENER, key, ExplainReason.MISDIRECTED, message)
        else:
            self._certificates(listener, now)
        return None if self._breaks else listener

    def _certificates(self, listener: ir.Listener, now: float) -> None:
        fault = certificates.fault(listener.certificates, _name_asked(self._incoming), now)
        if fault and fault.cause and fault.state.ready:
            self.found.warnings.append(_cause(fault.cause, fault.reason, fault.message))
        elif fault:
            self._break_by(Link.LISTENER, self.gateway, fault)

    def _stream(self, listener: ir.Listener) -> RouteEntry | None:
        table = self._planner.gateways[self.gateway].port_listeners.streams.get(listener.port)
        entry = table.taker(self._incoming.host, listener.hostname) if table else None
        if self._namespace and not (entry and is_visible(entry.route, self._namespace)):
            self._end_unnamed([])
            return None
        if entry is None:
            message = "no route takes this connection, so it is closed; apply one that does"
            self._break(Link.ROUTE, self.gateway, ExplainReason.NO_ROUTE, message)
        return entry

    def _route(self, listener: ir.Listener) -> RouteEntry | None:
        if listener.protocol not in HTTP_PROTOCOLS:
            return self._stream(listener)
        table = self._planner.gateways[self.gateway].ports[listener.port]
        entries = table.entries(self._incoming.host)
        entry = overlap.winner(entries, self._incoming.request)
        guarded = guards.refusing(table, entry, self._incoming)
        taker = guarded or entry
        if self._namespace and not (taker and is_visible(taker.route, self._namespace)):
            self._end_elsewhere(entries, taker)
            return None
        if guarded:
            message = (
                f"the request is another spelling of {near_misses.describe(guarded.match)}, which "
                f"is {'protected' if guarded.rule.is_protected else 'rate-limited'}, so it is "
                "answered with 400; spell it as the route does"
            )
            self._break(Link.ROUTE, guarded.route, ExplainReason.PATH_REFUSED, message)
            return None
        if entry and entry.rule.index == ir.REJECTED:
            rejection = self._inputs.closures.get(entry.route)  # it may be on its way out
            message = (
                f"revision {entry.revision} was to protect this request and was rejected, so it "
                f"is answered with {entry.rule.protocol.failure_status}: "
                f"{rejection.message if rejection else 'try again'}"
            )
            self._break(Link.ROUTE, entry.route, IntakeReason.INVALID, message)
            return None
        self._find_rivals(entries, entry)
        if entry is None:
            message = "no route takes this request, so it is answered with 404; apply one that does"
            self._break(Link.ROUTE, self.gateway, ExplainReason.NO_ROUTE, message)
        return entry

    def _is_unrelated(self) -> bool:
        """Whether the publisher has neither the Gateway nor a route that names the request."""
        if self._namespace is None or is_visible(self.gateway, self._namespace):
            return False
        return not near_misses.is_named(self._planner, self._incoming, self._namespace)

    def _end_elsewhere(self, entries: list[RouteEntry], taker: RouteEntry | None) -> None:
        """A publisher learns another namespace's route's name only if that wins over its own."""
        own = [entry for entry in entries if is_visible(entry.route, self._namespace)]
        if taker is None or overlap.winner(own, self._incoming.request) is None:
            self._end_unnamed(own)
            return
        self.found.route, self.found.route_kind = taker.route.path, display_name(taker.route.kind)
        self._find_rivals(own, taker)
        message = "it wins over your route; make your match more specific, or ask its owner"
        self._break(Link.ROUTE, taker.route, ExplainReason.OTHER_NAMESPACE, message)

    def _end_unnamed(self, own: list[RouteEntry]) -> None:
        """The answer is the same whatever other namespaces do with the request."""
        self._breaks.clear()
        self.found.warnings.clear()
        self._find_rivals(own, None)
        message = f"no route of {self._namespace} takes this request; apply one that does"
        self._break(Link.ROUTE, self.gateway, ExplainReason.NO_ROUTE, message)

    def _find_rivals(self, entries: list[RouteEntry], winner: RouteEntry | None) -> None:
        self.found.rivals = near_misses.find(
            self._planner, entries, winner, self._incoming, self._namespace
        )

    def _rule(self, entry: RouteEntry) -> None:
        state, rule, found = self._planner.routes[entry.route], entry.rule, self.found
        found.route, found.route_kind = entry.route.path, display_name(entry.route.kind)
        found.revision = entry.revision
        self.observed.add(Link.PROXIES, entry.route)  # by a user's check, from end to end
        found.held_revision = state.hold.plan.revision if state.hold else None
        found.rule = links.rule(entry)
        for missing in filter(None, (limit.condition for limit in rule.limits)):
            self._break_by(Link.ROUTE, entry.route, missing)
        if state.nack:
            self._break_by(Link.ROUTE, entry.route, state.nack.condition)
        elif entry.is_closed and state.plan and rule.index not in state.plan.joining:
            self._break_by(Link.ROUTE, entry.route, rules_not_ready("this route"))
        match rule.action:
            case ir.Forward(backends):
                found.backends = [self._backend(entry.route, backend) for backend in backends]
                its = state.plan.resolved.attachments if state.plan else ()
                here = [one for one in its if one.at.gateway == self.gateway]
                for fault in client_certificate_faults(here, backends, self._inputs):
                    self._break_by(Link.BACKENDS, self.gateway, fault)
            case ir.Respond(has_backends=has_backends):
                self._break_by(Link.BACKENDS, entry.route, no_backend(rule.protocol, has_backends))

    def _bundle(self, check: ir.PolicyCheck) -> out.BundleLink:
        key = check.bundle
        revision = min((loader.revision for loader in self._inputs.loaders(key)), default=None)
        self.dependencies[key] = Link.BUNDLE
        if not check.options.dry_run:
            self.observed.add(Link.BUNDLE, key)
        if revision is None:
            message = "no loader serves it, so the rule answers 503; apply it, or start the loader"
            self._break(Link.BUNDLE, key, XdsReason.BUNDLE_NOT_READY, message)
        elif check.condition:
            self._break_by(Link.BUNDLE, key, check.condition)
        return out.BundleLink(key.path, revision, check.options.dry_run)

    def _access(self, entry: RouteEntry, listener: ir.Listener, decide: bool) -> None:
        (check, *further), incoming = entry.rule.access, self._incoming
        self.found.bundle, *self.found.further_bundles = map(self._bundle, entry.rule.access)
        if decide and Link.BUNDLE not in self._breaks and is_visible(check.bundle, self._namespace):
            headers = _modified(incoming.request.headers, entry.rule.early_filters)
            self.check = CheckRequest(
                bundle=str(check.bundle),
                method=incoming.request.method,
                scheme=incoming.scheme,
                host=headers.pop("host"),
                target=incoming.target,
                headers=headers,
                options=check.options,
                port=listener.port,
                further_bundles=tuple(str(one.bundle) for one in further),
            )

    def _backend(self, route: Key, backend: ir.Backend) -> out.BackendLink:
        ref, revision = backend.ref, None
        endpoints: tuple[ir.Endpoint, ...] = ()
        settings: list[Setting] = []
        tls = None
        if found := backend.condition:
            at_fault = backend.cluster.resource if backend.cluster else route
            if found.state.ready:
                self.found.warnings.append(_cause(at_fault, found.reason, found.message))
            else:
                self._break_by(Link.BACKENDS, at_fault, found)
        if backend.cluster:
            key = backend.cluster.resource
            self.observed.add(Link.BACKENDS, key, backend.cluster.part(self.gateway))
            cluster = resolve_cluster(backend.cluster, self.gateway, self._inputs)
            settings, tls = links.settings(cluster), links.tls(cluster)
            self.settings += ((key, backend.section, setting) for setting in settings)
            if key.kind == SERVICE_BINDING.token:
                self.dependencies[key] = Link.BACKENDS
            source = self._inputs.bindings.get(key) or self._inputs.services.get(key)
            revision, endpoints = source.revision if source else None, cluster.endpoints
        shown = list(map(ir.address, endpoints[:MAX_ENDPOINTS]))
        name = ref.key.path if ref.key else ref.name
        return out.BackendLink(
            ref.kind,
            name,
            ref.port,
            ref.weight,
            revision,
            settings,
            shown,
            tls,
            bool(backend.redirect),
        )

    def _proxies(
        self,
        entry: RouteEntry,
        listener: ir.Listener,
        delivery: AckStatus | None,
        each: list[out.ProxyLink],
    ) -> None:
        key, plan = self.gateway, self._planner.routes[entry.route].plan
        self.found.proxies = each
        if delivery is None or plan is None:
            self._break_by(Link.PROXIES, key, no_proxy(key))
            return
        self.found.observed = delivery.observes
        opened = self._planner.gateways[key].parts(listener.id) or ()
        clusters = ((Type.CLUSTER, cluster.name) for cluster in plan.resolved.clusters)
        hosts = (one.binding.host for one in plan.resolved.attachments if plan.streams)
        for part in (*opened, *clusters, *(stream_id(listener.port, host) for host in hosts)):
            if nack := delivery.nacks.get(part):
                self._break(Link.PROXIES, key, XdsReason.PROXY_REFUSED, f"Envoy refused: {nack}")
        if found := owed(self._planner, entry.route, {key: delivery}):
            self._break_by(Link.PROXIES, key, found[1])
        if behind := [proxy.address for proxy in each if not proxy.acknowledged]:
            message = f"the proxy at {behind[0]} has not acknowledged the route; see its log"
            self._break(Link.PROXIES, key, XdsReason.AWAITING_PROXY, message)


def _name_asked(incoming: Incoming) -> str:
    """A client that is given an address checks the certificate for that, which we do not."""
    name = incoming.server_name
    return name if name and not is_ip_address(name.strip("[]")) else ANY_HOST


def _modified(headers: Mapping[str, str], filters: Iterable[ir.Filter]) -> dict[str, str]:
    changed = dict(headers)
    modifiers = (f.modifier for f in filters if isinstance(f, HeaderFilter) and f.side == "request")
    for modifier in modifiers:
        for name in modifier.remove:
            changed.pop(name.lower(), None)
        changed |= {header.name.lower(): header.value for header in modifier.set}
        for name, value in ((header.name.lower(), header.value) for header in modifier.add):
            changed[name] = f"{changed[name]},{value}" if name in changed else value
    return changed


def _gateway_key(path: str | None) -> Key | None:
    if path is None:
        return None
    namespace, _, name = path.rpartition("/")
    return GATEWAY.key(namespace or "default", name)


def _cause(key: Key, reason: str | None, message: str | None) -> Cause:
    if key == RULES_COMPILER:
        return Cause("Component", None, Component.RULES_COMPILER, reason, message)
    return Cause(display_name(key.kind), key.namespace, key.name, reason, message)
