"""Gateway API: the fields of an HTTPRoute."""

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
from holdshort.contracts.kinds.gateway import GROUP, Hostname

HeaderName = Annotated[
    str,
    Meta(
        pattern=r"^[-A-Za-z0-9!#$%&'*+.^_`|~]+\Z",
        max_length=256,
        description="an HTTP token of at most 256 characters",
    ),
]
HeaderValue = Annotated[
    str,
    Meta(
        pattern=r"^[^\x00-\x08\x0a-\x1f\x7f]+\Z",
        max_length=4096,
        description="1 to 4096 characters, none of them a control character",
    ),
]
Duration = Annotated[
    str,
    Meta(
        pattern=r"^(?:[0-9]{1,5}(?:h|m|s|ms)){1,4}\Z",
        description="a duration with a unit, such as 30s, 250ms or 1h30m",
    ),
]
Method = Literal["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"]


class ParentRef(Strict, frozen=True):
    name: Name
    namespace: NamespaceName | None = None
    group: Group = GROUP
    kind: KindName = "Gateway"
    section_name: Name | None = None
    port: Port | None = None


class PathMatch(Strict, frozen=True):
    type: Literal["Exact", "PathPrefix"] = "PathPrefix"
    value: Annotated[str, Meta(max_length=1024)] = "/"


class ValueMatch(Strict, frozen=True):
    """A match on a header or a query parameter."""

    name: HeaderName
    value: HeaderValue
    type: Literal["Exact"] = "Exact"


class Match(Strict, frozen=True):
    path: PathMatch = PathMatch()
    method: Method | None = None
    headers: Annotated[tuple[ValueMatch, ...], Meta(max_length=16)] = ()
    query_params: Annotated[tuple[ValueMatch, ...], Meta(max_length=16)] = ()


class ExtensionRef(Strict, frozen=True):
    group: Literal["holdshort.dev"]
    kind: Literal["PolicyBundle"]
    name: Name


class Filter(Strict, frozen=True):
    type: Literal["ExtensionRef"]
    extension_ref: ExtensionRef | None = None


class BackendRef(Strict, frozen=True):
    name: Name
    namespace: NamespaceName | None = None
    group: Group = ""
    kind: KindName = "Service"
    port: Port | None = None
    weight: Annotated[int, Meta(ge=0, le=1_000_000)] = 1

    @property
    def is_service(self) -> bool:
        return (self.group, self.kind) == ("", "Service")

    @property
    def is_binding(self) -> bool:
        return (self.group, self.kind) == (SERVICE_BINDING.group, SERVICE_BINDING.name)


class Timeouts(Strict, frozen=True):
    request: Duration | None = None
    backend_request: Duration | None = None


class Rule(Strict, frozen=True):
    name: Name | None = None
    matches: Annotated[tuple[Match, ...], Meta(max_length=64)] = ()
    filters: Annotated[tuple[Filter, ...], Meta(max_length=16)] = ()
    backend_refs: Annotated[tuple[BackendRef, ...], Meta(max_length=16)] = ()
    timeouts: Timeouts = Timeouts()

    def bundle(self, namespace: str) -> Key | None:
        """The bundle that protects this rule, in a route of that namespace."""
        for candidate in self.filters:
            if candidate.extension_ref is not None:
                return POLICY_BUNDLE.key(namespace, candidate.extension_ref.name)
        return None


class HTTPRouteSpec(Strict, frozen=True):
    parent_refs: Annotated[tuple[ParentRef, ...], Meta(max_length=32)] = ()
    hostnames: Annotated[tuple[Hostname, ...], Meta(max_length=16)] = ()
    rules: Annotated[tuple[Rule, ...], Meta(min_length=1, max_length=16)] = (Rule(),)


class HTTPRoute(StrictDocument, frozen=True):
    spec: HTTPRouteSpec

    def bundles(self) -> frozenset[Key]:
        named = (rule.bundle(self.metadata.namespace) for rule in self.spec.rules)
        return frozenset(key for key in named if key is not None)

    def bindings(self) -> frozenset[Key]:
        return frozenset(
            SERVICE_BINDING.key(ref.namespace or self.metadata.namespace, ref.name)
            for rule in self.spec.rules
            for ref in rule.backend_refs
            if ref.is_binding
        )
