"""One rule of an HTTPRoute as Envoy's routes."""

from dataclasses import dataclass

from holdshort.contracts import durations
from holdshort.contracts.kinds.gateway_api.filters import BackendObject, Filters, Redirect
from holdshort.contracts.kinds.gateway_api.httproute import (
    HTTPRoute,
    Match,
    Rule,
    Timeouts,
    ValueMatch,
)
from holdshort.xds.core import bypass
from holdshort.xds.core.envoy import filters, policies, protos
from holdshort.xds.core.envoy.http_filters import ext_authz
from holdshort.xds.core.envoy.protos import Fields
from holdshort.xds.core.matching import prefix_of
from holdshort.xds.core.resolve.backends import Backend
from holdshort.xds.core.resolve.merged_policies import Confs

# No such cluster exists, so Envoy answers its share of the requests with 500.
_INVALID_BACKEND = "invalid-backend"
_ENVOY_IDLE_SECONDS = 300
_HOST_HAS_PORT = {"name": ":authority", "string_match": {"safe_regex": {"regex": ".*:[0-9]*"}}}


@dataclass(frozen=True)
class RuleContext:
    """A rule, with all that it needs from outside itself."""

    name: str  # as access logs show it
    route: HTTPRoute
    rule: Rule
    backends: dict[BackendObject, Backend]
    confs: Confs
    scheme: str
    port: int


def encode(context: RuleContext, match: Match) -> bytes:
    """The routes for one match, as fields of a VirtualHost."""
    rule = context.rule
    earlier, _ = rule.around_bundle()
    per_filter = ext_authz.unchecked()
    if bundle := rule.bundle(context.route.metadata.namespace):
        options = ext_authz.options_of(context.route, rule, match)
        per_filter = ext_authz.checked_by(bundle, options) | filters.before_policy(earlier)
    redirect = None
    for candidate in rule.filters:
        redirect = redirect or candidate.request_redirect
        if candidate.cors:
            per_filter = per_filter | filters.cors(candidate.cors)
    route = {
        "name": context.name,
        "match": _match(match),
        "typed_per_filter_config": per_filter,
    }
    if not _has_backend_filters(rule):
        route |= filters.header_changes(_after_policy(rule))
    if redirect:
        return b"".join(_as_field(one) for one in _redirects(route, redirect, match, context))
    if not any(ref.weight for ref in rule.backend_refs):
        return _as_field(route | {"direct_response": {"status": 500}})
    return _as_field(route | {"route": _forward(context, match)})


def encode_closed(name: str, match: Match, status: int = 503, any_case: bool = False) -> bytes:
    """A route that keeps its requests from any other. `any_case` is for one without a guard."""
    sensitivity = {"case_sensitive": {"value": False}} if any_case else {}
    return _answering(status, name, _match(match) | sensitivity)


def encode_guard(name: str, match: Match) -> bytes:
    """Keeps the other spellings of a protected match from any broader route."""
    if (guard := bypass.guard(match)) is None:
        return b""
    headers = [_regex(header, pattern) for header, pattern in guard.headers]
    return _answering(400, name, {"safe_regex": {"regex": guard.path}, "headers": headers})


def _answering(status: int, name: str, match: Fields) -> bytes:
    route = {"name": name, "match": match, "direct_response": {"status": status}}
    return _as_field(route | {"typed_per_filter_config": ext_authz.unchecked()})


def _after_policy(rule: Rule) -> Filters:
    """All but a change of request headers that stands before the policy, and is made there."""
    earlier, later = rule.around_bundle()
    return *(one for one in earlier if not one.request_header_modifier), *later


def _as_field(route: Fields) -> bytes:
    return protos.as_field(3, protos.encode("config.route.v3.Route", route))


def _match(match: Match) -> Fields:
    fields: Fields
    if match.path.type == "Exact":
        fields = {"path": match.path.value}
    elif match.path.type == "RegularExpression":
        fields = {"safe_regex": {"regex": match.path.value}}
    elif prefix := prefix_of(match.path):
        fields = {"path_separated_prefix": prefix}
    else:
        fields = {"prefix": "/"}
    fields["headers"] = [
        _value(":authority" if header.name.lower() == "host" else header.name, header)
        for header in match.headers
    ]
    if match.method:
        fields["headers"].append({"name": ":method", "string_match": {"exact": match.method}})
    fields["query_parameters"] = [_value(query.name, query) for query in match.query_params]
    return fields


def _value(name: str, match: ValueMatch) -> Fields:
    if match.type == "Exact":
        return {"name": name, "string_match": {"exact": match.value}}
    return _regex(name, match.value)


def _regex(name: str, pattern: str) -> Fields:
    return {"name": name, "string_match": {"safe_regex": {"regex": pattern}}}


def _redirects(route: Fields, change: Redirect, match: Match, context: RuleContext) -> list[Fields]:
    action = filters.redirect(change, match.path)
    default_port = filters.DEFAULT_PORTS[change.scheme or context.scheme]
    port = change.port or (default_port if change.scheme else context.port)
    with_port = route | {"redirect": action | {"port_redirect": port}}
    if port != default_port:
        return [with_port]
    without_port = route | {"redirect": action}
    if change.hostname:
        return [without_port]
    # A default port is best left out, but Envoy would then keep a port that the request named.
    narrowed = route["match"] | {"headers": [*route["match"]["headers"], _HOST_HAS_PORT]}
    return [with_port | {"match": narrowed}, without_port]


def _has_backend_filters(rule: Rule) -> bool:
    """Envoy applies a route's header changes last. For a backend's to win, it must hold both."""
    return any(ref.filters and ref.weight for ref in rule.backend_refs)


def _forward(context: RuleContext, match: Match) -> Fields:
    rule = context.rule
    by_backend = _has_backend_filters(rule)
    shares = [
        {
            "name": upstream.cluster if upstream else _INVALID_BACKEND,
            "weight": {"value": ref.weight},
            **filters.header_changes(_after_policy(rule) + ref.filters if by_backend else ()),
        }
        for ref in rule.backend_refs
        if ref.weight
        for upstream in [context.backends[ref].upstream]
    ]
    first = next(context.backends[ref] for ref in rule.backend_refs if ref.weight)
    action = policies.route_action(context.confs, first.protocol)
    action["cluster_not_found_response_code"] = "INTERNAL_SERVER_ERROR"
    if len(shares) == 1 and not by_backend:
        action["cluster"] = shares[0]["name"]
    else:
        action["weighted_clusters"] = {"clusters": shares}
    for candidate in rule.filters:
        if candidate.url_rewrite:
            action |= filters.rewrite(candidate.url_rewrite, match.path)
        elif (mirror := candidate.request_mirror) and (
            upstream := context.backends[mirror.backend_ref].upstream
        ):
            mirrors = action.setdefault("request_mirror_policies", [])
            mirrors.append(filters.mirror(mirror, upstream.cluster))
    return action | _timeouts(rule.timeouts, action.get("retry_policy", {}))


def _seconds(duration: Fields) -> float:
    return float(duration.get("seconds", 0) + duration.get("nanos", 0) / durations.SECOND)


def _timeouts(timeouts: Timeouts, retry_policy: Fields) -> Fields:
    fields: Fields = {}
    if timeouts.request:
        fields["timeout"] = protos.duration(durations.nanoseconds(timeouts.request))
    if timeouts.backend_request:
        each_try = protos.duration(durations.nanoseconds(timeouts.backend_request))
        if retry_policy:
            fields["retry_policy"] = retry_policy | {"per_try_timeout": each_try}
            fields.setdefault("timeout", {})
        elif any(each_try.values()) or not timeouts.request:
            fields["timeout"] = each_try
    if "timeout" in fields and not 0 < _seconds(fields["timeout"]) <= _ENVOY_IDLE_SECONDS:
        fields["idle_timeout"] = fields["timeout"]  # or a silent backend would be cut off sooner
    return fields
