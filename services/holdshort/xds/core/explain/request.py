"""Follows one request through the configuration that proxies are given."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from holdshort.contracts import explanation as out
from holdshort.contracts.authz import CheckOptions
from holdshort.contracts.components import Component
from holdshort.contracts.explanation import (
    CheckRequest,
    Explanation,
    Link,
    Question,
    Ruling,
    Setting,
)
from holdshort.contracts.health import Cause, ResourceVerdict, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.kinds.gateway_api.filters import Filters
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, Gateway, Listener
from holdshort.contracts.kinds.gateway_api.httproute import BackendRef, HTTPRoute
from holdshort.contracts.reasons.explain import ExplainReason
from holdshort.contracts.reasons.intake import IntakeReason
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.contracts.tables import ALL_PORTS
from holdshort.xds.core import bypass, matching
from holdshort.xds.core.envoy.http_filters import ext_authz
from holdshort.xds.core.envoy.resources import Type
from holdshort.xds.core.explain import near_misses
from holdshort.xds.core.explain.incoming import Incoming
from holdshort.xds.core.matching import ANY_HOST
from holdshort.xds.core.resolve import backends
from holdshort.xds.core.resolve.attachment import RULES, rules_not_ready
from holdshort.xds.core.resolve.conditions import Trouble
from holdshort.xds.core.rollout import overlap
from holdshort.xds.core.rollout.planner import Planner
from holdshort.xds.core.rollout.progress import Delivery
from holdshort.xds.core.rollout.route_plan import REJECTED, Entry, being_updated

MAX_ENDPOINTS = 100

# For a Gateway and a route: what its proxies have refused, and which have the route.
Proxies = Callable[[Key, Key], tuple[Delivery | None, list[out.ProxyLink]]]


class Trace:
    """What xds knows. `conclude` adds what other services say of `judged` and `trial`."""

    def __init__(self, planner: Planner, question: Question, proxies: Proxies) -> None:
        """Raises ValueError for a question that makes no sense."""
        self._planner, self._inputs = planner, planner.inputs
        self._incoming = Incoming.parse(question.url, question.method, question.headers)
        self._breaks: dict[Link, Cause] = {}
        self.gateway = _gateway_key(question.gateway) or self._inputs.default_gateway
        self.found = Explanation(question.method, self._incoming.url, self.gateway.path)
        self.judged: dict[Key, Link] = {}  # bundles and bindings, whose owners know more
        self.trial: CheckRequest | None = None
        self.settings: list[tuple[Key, str, Setting]] = []  # with their Service and its port
        if (listener := self._listener()) and (entry := self._route(listener)):
            serving = planner.routes[entry.route].serving
            assert serving is not None
            route = serving.route.document
            self._rule(entry, route)
            self._bundle(entry, route, decide=question.decide or bool(question.headers))
            self._proxies(entry, listener, *proxies(self.gateway, entry.route))

    def conclude(
        self, verdicts: Mapping[Key, ResourceVerdict], ruling: Ruling | None
    ) -> Explanation:
        found = self.found
        for key, link in reversed(self.judged.items()):
            verdict = verdicts.get(key)
            if verdict and not verdict.ready and verdict.state is not State.GONE:
                own = _cause(key, verdict.reason, verdict.message)
                self._breaks[link] = verdict.cause or own
        if found.bundle and self.trial and ruling and Link.BUNDLE not in self._breaks:
            found.bundle.decision = ruling
            if ruling.error and not found.bundle.dry_run:
                key = Key.parse(self.trial.bundle)
                self._break(Link.BUNDLE, key, ExplainReason.NO_DECISION, ruling.error)
        broken = found.broken_link = next((link for link in Link if link in self._breaks), None)
        found.ready, found.cause = broken is None, self._breaks[broken] if broken else None
        if broken is Link.ROUTE:
            found.bundle = None
        if broken in (Link.ROUTE, Link.BUNDLE):
            found.backends = []
        if broken not in (None, Link.PROXIES):
            found.proxies = []
        return found

    def _break(self, link: Link, key: Key, reason: str, message: str) -> None:
        self._breaks.setdefault(link, _cause(key, reason, message))

    def _trouble(self, link: Link, key: Key, trouble: Trouble) -> None:
        self._break(link, trouble.cause or key, trouble.reason, trouble.message)

    def _listener(self) -> Listener | None:
        key, incoming = self.gateway, self._incoming
        gateway, config = self._inputs.gateway(key), self._planner.gateways.get(key)
        if gateway is None or config is None:
            if self._inputs.awaits_rules(key):
                self._trouble(Link.LISTENER, key, rules_not_ready(f"the Gateway {key.path}"))
            message = "it does not exist; apply it, or name another"
            self._break(Link.LISTENER, key, ExplainReason.NO_GATEWAY, message)
            return None
        if (listener := choose_listener(gateway, incoming)) is None:
            offered = ", ".join(map(_address, gateway.spec.listeners))
            message = f"no listener serves this URL; add one, or use one of {offered}"
            self._break(Link.LISTENER, key, ExplainReason.NO_LISTENER, message)
            return None
        self.found.listener = out.ListenerLink(
            listener.name, listener.protocol, listener.port, listener.hostname
        )
        if (listener.port, listener.hostname or ANY_HOST) not in config.open_listeners:
            unopened = Trouble(State.NOT_READY, XdsReason.LISTENER_NOT_READY, "it is not open yet")
            self._trouble(Link.LISTENER, key, config.trouble or unopened)
        elif incoming.is_refused:
            message = (
                "a path with an escaped slash or NUL, or with a parameter on a segment without a "
                "name, is answered with 400; send it without"
            )
            self._break(Link.LISTENER, key, ExplainReason.PATH_REFUSED, message)
        elif _is_misdirected(gateway, listener, incoming):
            message = (
                f"TLS for {incoming.server_name} does not reach this listener, so the handshake "
                f"fails or the answer is 421; put {incoming.host} in the URL"
            )
            self._break(Link.LISTENER, key, ExplainReason.MISDIRECTED, message)
        return None if self._breaks else listener

    def _route(self, listener: Listener) -> Entry | None:
        table = self._planner.gateways[self.gateway].ports[listener.port]
        entries = table.entries(self._incoming.host)
        entry = overlap.winner(entries, self._incoming.request)
        if guard := _refusing(table.steps(self._incoming.host), entry, self._incoming):
            message = (
                f"the request is another spelling of {near_misses.describe(guard.match)}, which is "
                "protected, so it is answered with 400; spell it as the route does"
            )
            self._break(Link.ROUTE, guard.route, ExplainReason.PATH_REFUSED, message)
            return None
        if entry and entry.rule == REJECTED:
            rejection = self._inputs.closures.get(entry.route)  # it may be on its way out
            message = (
                f"revision {entry.revision} was to protect this request and was rejected, so it "
                f"is answered with 500: {rejection.message if rejection else 'try again'}"
            )
            self._break(Link.ROUTE, entry.route, IntakeReason.INVALID, message)
            return None
        self.found.rivals = near_misses.find(self._planner, entries, entry, self._incoming)
        if entry is None:
            message = "no route takes this request, so it is answered with 404; apply one that does"
            self._break(Link.ROUTE, self.gateway, ExplainReason.NO_ROUTE, message)
        return entry

    def _rule(self, entry: Entry, route: HTTPRoute) -> None:
        state, rule, found = (
            self._planner.routes[entry.route],
            route.spec.rules[entry.rule],
            self.found,
        )
        found.route, found.revision = entry.route.path, entry.revision
        found.held_revision = state.waiting.revision if state.waiting else None
        found.rule = out.RuleLink(
            entry.rule,
            rule.name,
            near_misses.describe(entry.match),
            [one.type for one in rule.filters],
            msgspec.to_builtins(rule.timeouts),
        )
        if state.refusal and state.refusal.revision == entry.revision:
            message = f"Envoy refused it: {state.refusal.message}"
            self._break(Link.ROUTE, entry.route, XdsReason.PROXY_REFUSED, message)
        elif entry.is_closed and not self._is_joining(entry):
            self._trouble(Link.ROUTE, entry.route, rules_not_ready("this route"))
        options = CheckOptions.from_annotations(route.metadata.annotations)
        is_answered = options.serve_response and rule.bundle(entry.route.namespace)
        if not (is_answered or any(one.request_redirect for one in rule.filters)):
            found.backends = [self._backend(entry, ref) for ref in rule.backend_refs if ref.weight]
            if not found.backends:
                message = "the rule has no backend, and answers 500; give it backendRefs"
                self._break(Link.BACKENDS, entry.route, XdsReason.NO_BACKEND, message)

    def _is_joining(self, entry: Entry) -> bool:
        serving = self._planner.serving(entry.route)
        return serving is not None and entry.rule in serving.joining

    def _bundle(self, entry: Entry, route: HTTPRoute, decide: bool) -> None:
        rule, incoming = route.spec.rules[entry.rule], self._incoming
        if (key := rule.bundle(entry.route.namespace)) is None:
            return
        options = ext_authz.options_of(route, rule, entry.match)
        revision = min((loader.revision for loader in self._inputs.loaders(key)), default=None)
        self.found.bundle = out.BundleLink(key.path, revision, options.dry_run)
        self.judged[key] = Link.BUNDLE
        if revision is None:
            message = "no loader serves it, so the rule answers 503; apply it, or start the loader"
            self._break(Link.BUNDLE, key, XdsReason.BUNDLE_NOT_READY, message)
        elif self._is_joining(entry):
            self._trouble(Link.BUNDLE, key, being_updated(key))
        elif decide:
            headers = _modified(incoming.request.headers, rule.around_bundle()[0])
            host, method = headers.pop("host"), incoming.request.method
            port = self.found.listener.port if self.found.listener else 0
            self.trial = CheckRequest(
                str(key), method, incoming.scheme, host, incoming.target, headers, options, port
            )

    def _backend(self, entry: Entry, ref: BackendRef) -> out.BackendLink:
        inputs = self._inputs
        backend = backends.resolve(ref, entry.route.namespace, inputs)
        key, revision = backend.key, None
        endpoints: list[tuple[str, int]] = []
        settings: list[Setting] = []
        if backend.trouble:
            at_fault = key if key and backend.upstream else entry.route
            self._trouble(Link.BACKENDS, at_fault, backend.trouble)
        if key and backend.upstream:
            section = backend.section or ALL_PORTS
            for policy_type, conf in inputs.rulebook.confs(self.gateway, key, section).items():
                settings += (Setting(policy_type, *leaf) for leaf in _leaves(conf))
            self.settings += ((key, backend.section, setting) for setting in settings)
            if ref.is_binding:
                self.judged[key] = Link.BACKENDS
            revision, endpoints = self._endpoints(key, ref.port or 0)
        shown = [
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in endpoints
        ]
        name = key.path if key else ref.name
        return out.BackendLink(
            ref.kind, name, ref.port, ref.weight, revision, settings, shown[:MAX_ENDPOINTS]
        )

    def _endpoints(self, key: Key, number: int) -> tuple[int | None, list[tuple[str, int]]]:
        if address := self._inputs.bindings.get(key):
            return address.revision, [(address.host, address.port)]
        record = self._inputs.services.get(key)
        if record is None or (port := backends.service_port(record.document, number)) is None:
            return None, []
        if record.document.spec.type == "ExternalName":
            return record.revision, [(record.document.spec.external_name, number)]
        return record.revision, self._inputs.endpoints(key, port)

    def _proxies(
        self, entry: Entry, listener: Listener, delivery: Delivery | None, each: list[out.ProxyLink]
    ) -> None:
        key, plan = self.gateway, self._planner.routes[entry.route].plan
        self.found.proxies = each
        if delivery is None or plan is None:
            message = f"no proxy is connected; start an Envoy whose node id is {key}"
            self._break(Link.PROXIES, key, XdsReason.NO_PROXY, message)
            return
        opened = self._planner.gateways[key].open_listeners
        clusters = ((Type.CLUSTER, upstream.cluster) for upstream in plan.upstreams)
        for part in (*opened[listener.port, listener.hostname or ANY_HOST], *clusters):
            if refusal := delivery.refusals.get(part):
                self._break(Link.PROXIES, key, XdsReason.PROXY_REFUSED, f"Envoy refused: {refusal}")
        if behind := [proxy.address for proxy in each if not proxy.acknowledged]:
            message = f"the proxy at {behind[0]} has not acknowledged the route; see its log"
            self._break(Link.PROXIES, key, XdsReason.AWAITING_PROXY, message)


def choose_listener(gateway: Gateway, incoming: Incoming) -> Listener | None:
    """Without a port, the scheme's usual one comes first, and then the lowest."""
    patterns = list(matching.patterns_covering(incoming.host))
    usual = 443 if incoming.scheme == "https" else 80
    fitting = (
        listener
        for listener in gateway.spec.listeners
        if listener.protocol.lower() == incoming.scheme
        and incoming.port in (None, listener.port)
        and (listener.hostname or ANY_HOST) in patterns
    )
    return min(
        fitting,
        key=lambda one: (one.port != usual, one.port, patterns.index(one.hostname or ANY_HOST)),
        default=None,
    )


def _is_misdirected(gateway: Gateway, listener: Listener, incoming: Incoming) -> bool:
    """Whether the name in the handshake picks another listener than the Host header does."""
    handshake = replace(incoming, host=incoming.server_name, port=listener.port)
    return incoming.scheme == "https" and choose_listener(gateway, handshake) != listener


def _refusing(
    steps: Iterable[tuple[Entry, bool]], winner: Entry | None, incoming: Incoming
) -> Entry | None:
    """The protected entry whose guard takes the request before the winner can."""
    for entry, is_guard in itertools.takewhile(lambda step: step[0] is not winner, steps):
        guard = bypass.guard(entry.match) if is_guard else None
        if guard and guard.takes(incoming.request.path, incoming.all_headers):
            return entry
    return None


def _modified(headers: Mapping[str, str], filters: Filters) -> dict[str, str]:
    changed = dict(headers)
    for modifier in filter(None, (one.request_header_modifier for one in filters)):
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


def _address(listener: Listener) -> str:
    return f"{listener.protocol.lower()}://{listener.hostname or ANY_HOST}:{listener.port}"


def _cause(key: Key, reason: str | None, message: str | None) -> Cause:
    if key == RULES:
        return Cause("Component", None, Component.RULES_COMPILER, reason, message)
    return Cause(display_name(key.kind), key.namespace, key.name, reason, message)


def _leaves(conf: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in conf.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
