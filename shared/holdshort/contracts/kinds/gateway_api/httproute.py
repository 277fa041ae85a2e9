"""Gateway API: the fields of an HTTPRoute."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import (
    Group,
    KindName,
    Name,
    NamespaceName,
    Port,
    Strict,
    StrictDocument,
)
from holdshort.contracts.kinds.binding import SERVICE_BINDING
from holdshort.contracts.kinds.bundle import POLICY_BUNDLE
from holdshort.contracts.kinds.gateway_api.filters import (
    BackendObject,
    Filters,
    HeaderName,
    HeaderValue,
    Method,
)
from holdshort.contracts.kinds.gateway_api.gateway import GROUP, Hostname

Duration = Annotated[
    str,
    Meta(
        pattern=r"^(?:[0-9]{1,5}(?:h|m|s|ms)){1,4}\Z",
        description="a duration with a unit, such as 30s, 250ms or 1h30m",
    ),
]


class ParentRef(Strict, frozen=True):
    name: Name
    namespace: NamespaceName | None = None
    group: Group = GROUP
    kind: KindName = "Gateway"
    section_name: Name | None = None
    port: Port | None = None


class PathMatch(Strict, frozen=True):
    type: Literal["Exact", "PathPrefix", "RegularExpression"] = "PathPrefix"
    value: Annotated[str, Meta(max_length=1024)] = "/"


class ValueMatch(Strict, frozen=True):
    """A match on a header or a query parameter."""

    name: HeaderName
    value: HeaderValue
    type: Literal["Exact", "RegularExpression"] = "Exact"


class Match(Strict, frozen=True):
    path: PathMatch = PathMatch()
    method: Method | None = None
    headers: Annotated[tuple[ValueMatch, ...], Meta(max_length=16)] = ()
    query_params: Annotated[tuple[ValueMatch, ...], Meta(max_length=16)] = ()


class BackendRef(BackendObject, frozen=True):
    weight: Annotated[int, Meta(ge=0, le=1_000_000)] = 1
    filters: Filters = ()


class Timeouts(Strict, frozen=True):
    request: Duration | None = None
    backend_request: Duration | None = None


class Rule(Strict, frozen=True):
    name: Name | None = None
    matches: Annotated[tuple[Match, ...], Meta(max_length=64)] = ()
    filters: Filters = ()
    backend_refs: Annotated[tuple[BackendRef, ...], Meta(max_length=16)] = ()
    timeouts: Timeouts = Timeouts()

    def bundle(self, namespace: str) -> Key | None:
        """The bundle that protects this rule, in a route of that namespace."""
        for candidate in self.filters:
            if candidate.extension_ref is not None:
                return POLICY_BUNDLE.key(namespace, candidate.extension_ref.name)
        return None

    def around_bundle(self) -> tuple[Filters, Filters]:
        """The filters that stand before its policy, and the others."""
        place = next((i for i, one in enumerate(self.filters) if one.extension_ref), 0)
        return self.filters[:place], self.filters[place:]

    def backends(self) -> list[BackendObject]:
        """Those that it forwards to, and those that it mirrors to."""
        mirrors = (f.request_mirror.backend_ref for f in self.filters if f.request_mirror)
        return [*self.backend_refs, *mirrors]


class HTTPRouteSpec(Strict, frozen=True):
    parent_refs: Annotated[tuple[ParentRef, ...], Meta(max_length=32)] = ()
    hostnames: Annotated[tuple[Hostname, ...], Meta(max_length=16)] = ()
    rules: Annotated[tuple[Rule, ...], Meta(min_length=1, max_length=16)] = (Rule(),)


Guard = tuple[Key, str, Match]  # a bundle, with a hostname and a match that it decides


class HTTPRoute(StrictDocument, frozen=True):
    spec: HTTPRouteSpec

    def bundles(self) -> frozenset[Key]:
        named = (rule.bundle(self.metadata.namespace) for rule in self.spec.rules)
        return frozenset(key for key in named if key is not None)

    def guards(self, rules: Iterable[Rule] | None = None) -> frozenset[Guard]:
        """Of these rules, or of all."""
        return frozenset(
            (bundle, hostname, match)
            for rule in (self.spec.rules if rules is None else rules)
            if (bundle := rule.bundle(self.metadata.namespace))
            for hostname in self.spec.hostnames or ("*",)
            for match in rule.matches or (Match(),)
        )

    def bindings(self) -> frozenset[Key]:
        return frozenset(
            SERVICE_BINDING.key(ref.namespace or self.metadata.namespace, ref.name)
            for rule in self.spec.rules
            for ref in rule.backends()
            if ref.is_binding
        )
