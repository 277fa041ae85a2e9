"""Gateway API: Gateway, GatewayClass and ReferenceGrant."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, field

from holdshort.contracts.components import Component
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import (
    DNS_NAME,
    AdmissionConfig,
    Group,
    Kind,
    KindName,
    LabelSelector,
    Metadata,
    Name,
    NamespaceName,
    Port,
    Strict,
    StrictDocument,
)
from holdshort.contracts.problems import Problem, within

GROUP = "gateway.networking.k8s.io"
VERSIONS = ("v1", "v1beta1")

Hostname = Annotated[
    str,
    Meta(
        pattern=rf"^(?![0-9.]+\Z)(?:\*\.)?{DNS_NAME}\Z",
        max_length=253,
        description="a lower-case host name without a port, which may begin with '*.'",
    ),
]


class RouteNamespaces(Strict, frozen=True):
    from_: Literal["Same", "All", "Selector"] = field(default="Same", name="from")
    selector: LabelSelector | None = None


class RouteKind(Strict, frozen=True):
    kind: KindName
    group: Group = GROUP


class AllowedRoutes(Strict, frozen=True):
    namespaces: RouteNamespaces = RouteNamespaces()
    kinds: Annotated[tuple[RouteKind, ...], Meta(max_length=8)] = ()


class CertificateRef(Strict, frozen=True):
    name: Name
    namespace: NamespaceName | None = None
    group: Group = ""
    kind: KindName = "Secret"


class ListenerTls(Strict, frozen=True):
    certificate_refs: Annotated[tuple[CertificateRef, ...], Meta(min_length=1, max_length=64)]
    mode: Literal["Terminate"] = "Terminate"


class Listener(Strict, frozen=True):
    name: Name
    port: Port
    protocol: Literal["HTTP", "HTTPS"]
    hostname: Hostname | None = None
    tls: ListenerTls | None = None
    allowed_routes: AllowedRoutes = AllowedRoutes()


class GatewaySpec(Strict, frozen=True):
    gateway_class_name: Name
    listeners: Annotated[tuple[Listener, ...], Meta(min_length=1, max_length=64)]


class Gateway(StrictDocument, frozen=True):
    spec: GatewaySpec


def implied_gateway(key: Key, port: int) -> Gateway:
    """The default Gateway, until one of its name is applied."""
    listener = Listener("http", port, "HTTP", allowed_routes=AllowedRoutes(RouteNamespaces("All")))
    metadata = Metadata(key.name, key.namespace)
    return Gateway(f"{GROUP}/v1", "Gateway", metadata, GatewaySpec("holdshort", (listener,)))


def _check_gateway(gateway: Gateway, site: AdmissionConfig) -> Iterator[Problem]:
    names: set[str] = set()
    protocols: dict[int, str] = {}
    bindings: set[tuple[int, str | None]] = set()
    for index, listener in enumerate(gateway.spec.listeners):
        path = ("spec", "listeners", index)
        if listener.name in names:
            yield Problem((*path, "name"), "each listener needs a name of its own")
        if (listener.port, listener.hostname) in bindings:
            yield Problem((*path, "port"), "another listener has this port and hostname")
        if protocols.setdefault(listener.port, listener.protocol) != listener.protocol:
            yield Problem((*path, "protocol"), "another listener on this port has another protocol")
        if (listener.protocol == "HTTPS") != (listener.tls is not None):
            yield Problem((*path, "tls"), "is required for HTTPS, and not allowed for HTTP")
        names.add(listener.name)
        bindings.add((listener.port, listener.hostname))
        namespaces = listener.allowed_routes.namespaces
        selector_path = (*path, "allowedRoutes", "namespaces", "selector")
        if namespaces.selector is not None:
            yield from within(selector_path, namespaces.selector.problems())
        elif namespaces.from_ == "Selector":
            yield Problem(selector_path, "is required when from is Selector")


class GrantSource(Strict, frozen=True):
    group: Group
    kind: KindName
    namespace: NamespaceName


class GrantTarget(Strict, frozen=True):
    group: Group
    kind: KindName
    name: Name | None = None


class ReferenceGrantSpec(Strict, frozen=True):
    to: Annotated[tuple[GrantTarget, ...], Meta(min_length=1, max_length=16)]
    from_: Annotated[tuple[GrantSource, ...], Meta(min_length=1, max_length=16)] = field(
        name="from"
    )


class ReferenceGrant(StrictDocument, frozen=True):
    spec: ReferenceGrantSpec


GATEWAY = Kind("Gateway", GROUP, VERSIONS, Gateway, _check_gateway, Component.XDS, feeds_rules=True)
REFERENCE_GRANT = Kind("ReferenceGrant", GROUP, VERSIONS, ReferenceGrant)

KINDS = (GATEWAY, REFERENCE_GRANT, Kind("GatewayClass", GROUP, VERSIONS, namespaced=False))
