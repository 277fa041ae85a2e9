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
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.problems import Problem, within
from holdshort.contracts.routes import GATEWAY_API
from holdshort.contracts.routes.matches import Hostname

GROUP = GATEWAY_API
VERSIONS = ("v1", "v1beta1")


ProtocolName = Annotated[
    str,
    Meta(
        pattern=rf"^(?:{DNS_NAME}/)?[A-Za-z0-9][-A-Za-z0-9]*\Z",
        max_length=255,
        description="a protocol's name, such as HTTP or HTTPS",
    ),
]


class RouteNamespaces(Strict, frozen=True):
    from_: Literal["Same", "All", "Selector"] = field(default="Same", name="from")
    selector: LabelSelector | None = None


class RouteGroupKind(Strict, frozen=True):
    kind: KindName
    group: Group = GROUP


class AllowedRoutes(Strict, frozen=True):
    namespaces: RouteNamespaces = RouteNamespaces()
    kinds: Annotated[tuple[RouteGroupKind, ...], Meta(max_length=8)] = ()


class CertificateRef(Strict, frozen=True):
    name: Name
    namespace: NamespaceName | None = None
    group: Group = ""
    kind: KindName = "Secret"

    def secret(self, namespace: str) -> Key | None:
        """None if it names another kind."""
        is_secret = (self.group, self.kind) == (SECRET.group, SECRET.name)
        return SECRET.key(self.namespace or namespace, self.name) if is_secret else None


class ListenerTls(Strict, frozen=True):
    certificate_refs: Annotated[tuple[CertificateRef, ...], Meta(max_length=64)] = ()
    mode: Literal["Terminate", "Passthrough"] = "Terminate"
    options: Annotated[dict[str, str], Meta(max_length=16)] = {}


class Listener(Strict, frozen=True):
    name: Name
    port: Port
    protocol: ProtocolName
    hostname: Hostname | None = None
    tls: ListenerTls | None = None
    allowed_routes: AllowedRoutes = AllowedRoutes()


class GatewaySpec(Strict, frozen=True):
    gateway_class_name: Name
    listeners: Annotated[tuple[Listener, ...], Meta(min_length=1, max_length=64)]


class Gateway(StrictDocument, frozen=True):
    spec: GatewaySpec

    def cost(self) -> int:
        """In the unit of a route's cost. Each port has route tables of its own."""
        listeners = self.spec.listeners
        certificates = sum(len(one.tls.certificate_refs) for one in listeners if one.tls)
        return 100 * len({one.port for one in listeners}) + 10 * (len(listeners) + certificates)

    def secrets(self) -> set[Key]:
        """Those that its listeners take certificates from."""
        tls = (listener.tls for listener in self.spec.listeners if listener.tls)
        refs = (ref for one in tls for ref in one.certificate_refs)
        return {key for ref in refs if (key := ref.secret(self.metadata.namespace))}


def implied_gateway(key: Key, port: int) -> Gateway:
    """The default Gateway, until one of its name is applied."""
    listener = Listener("http", port, "HTTP", allowed_routes=AllowedRoutes(RouteNamespaces("All")))
    metadata = Metadata(key.name, key.namespace)
    return Gateway(f"{GROUP}/v1", "Gateway", metadata, GatewaySpec("holdshort", (listener,)))


def _check_gateway(gateway: Gateway, config: AdmissionConfig) -> Iterator[Problem]:
    """Only what the CRD rejects. Any other fault of a listener is a condition on that listener."""
    names: set[str] = set()
    bindings: set[tuple[int, str, str | None]] = set()
    for index, listener in enumerate(gateway.spec.listeners):
        path = ("spec", "listeners", index)
        binding = (listener.port, listener.protocol, listener.hostname)
        if listener.name in names:
            yield Problem((*path, "name"), "each listener needs a name of its own")
        if binding in bindings:
            yield Problem((*path, "port"), "another listener has this port, protocol and hostname")
        names.add(listener.name)
        bindings.add(binding)
        yield from within(path, _check_listener(listener))


def _check_listener(listener: Listener) -> Iterator[Problem]:
    protocol, tls = listener.protocol, listener.tls
    if listener.hostname and protocol in ("TCP", "UDP"):
        yield Problem(("hostname",), f"is not allowed for {protocol}")
    if tls and protocol in ("HTTP", "TCP", "UDP"):
        yield Problem(("tls",), f"is not allowed for {protocol}")
    elif tls is None and protocol == "TLS":
        yield Problem(("tls",), "is required for TLS")
    elif tls and protocol == "HTTPS" and tls.mode != "Terminate":
        yield Problem(("tls", "mode"), "must be Terminate for HTTPS")
    elif tls and tls.mode == "Terminate" and not (tls.certificate_refs or tls.options):
        yield Problem(("tls", "certificateRefs"), "is required when mode is Terminate")
    namespaces = listener.allowed_routes.namespaces
    selector_path = ("allowedRoutes", "namespaces", "selector")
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
GATEWAY_CLASS = Kind("GatewayClass", GROUP, VERSIONS, namespaced=False)

KINDS = (GATEWAY, REFERENCE_GRANT, GATEWAY_CLASS)
