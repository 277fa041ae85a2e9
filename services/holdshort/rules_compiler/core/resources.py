"""Normalises Kubernetes and universal documents to Kuma's stored name, mesh and labels."""

import functools
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from holdshort.contracts.kinds import kuma
from holdshort.contracts.kinds.base import AdmissionConfig, Document
from holdshort.contracts.kinds.core import SERVICE, Service
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.kinds.kuma import KumaDocument, checks

Labels = Mapping[str, str]

POLICY_TYPES = {kind.token: kind.name for kind in checks.POLICIES}

# How much of each kind's document is read, by the kind's token.
VIEWS: dict[str, type[Struct]] = {
    checks.MESH.token: KumaDocument,
    checks.DATAPLANE.token: kuma.Dataplane,
    GATEWAY.token: Document,
    SERVICE.token: Service,
    **{kind.token: kuma.MeshService for kind in checks.SERVICES},
    **dict.fromkeys(POLICY_TYPES, kuma.Policy),
}


class ResourceIdentifier(NamedTuple):
    """What a reference by name means. Copies synced from other zones have other stored names."""

    kind: str
    mesh: str
    zone: str
    namespace: str
    name: str


class MeshResource(Struct, frozen=True, gc=False):
    kind: str
    mesh: str
    name: str  # as stored: `<name>.<namespace>` for the Kubernetes form
    labels: Labels

    @property
    def display_name(self) -> str:
        return self.labels.get(kuma.DISPLAY_NAME) or self.name

    @property
    def namespace(self) -> str:
        return self.labels.get(kuma.NAMESPACE, "")

    @property
    def zone(self) -> str:
        return self.labels.get(kuma.ZONE, "")

    @property
    def home_zone(self) -> str:
        """The zone that it was made in, or nothing if it is global."""
        return self.zone if self.labels.get(kuma.ORIGIN) == "zone" else ""

    @property
    def identity(self) -> ResourceIdentifier:
        return ResourceIdentifier(
            self.kind, self.mesh, self.zone, self.namespace, self.display_name
        )


class Proxy(MeshResource, frozen=True, gc=False):
    tag_sets: tuple[Labels, ...]
    sections: tuple[str, ...]  # of its inbounds and listeners
    gateway: str  # DELEGATED, BUILTIN or nothing
    outbounds: tuple[kuma.ServiceTag, ...]


class Destination(MeshResource, frozen=True, gc=False):
    """A mesh, a service or a route."""

    ports: tuple[tuple[int, str], ...] = ()  # each port's number and section name


class Policy(MeshResource, frozen=True):
    spec: kuma.PolicySpec


Resource = Proxy | Destination | Policy


def read(token: str, document: Any, admission: AdmissionConfig | None) -> Resource:
    """Adds the labels that Kuma's admission adds. With no `admission`, takes them as they are."""
    view = msgspec.convert(document, VIEWS[token])
    if isinstance(view, Document):
        return _from_kubernetes(view, admission)
    assert isinstance(view, KumaDocument)
    kind, mesh = sys.intern(view.kind or view.type), sys.intern(view.mesh_name)
    if kind == "Mesh":
        name = view.name if view.is_universal else view.metadata.name
        return Destination(kind, name, name, {})
    name, labels = _name_and_labels(view, admission)
    if isinstance(view, kuma.Policy):
        if admission and view.has_derived_role:
            labels[kuma.ROLE] = view.derived_role(admission)
        return Policy(kind, mesh, name, labels, view.spec)
    if isinstance(view, kuma.Dataplane):
        return _proxy(view, name, labels, view.network, admission)
    assert isinstance(view, kuma.MeshService)
    ports = tuple((port.port, port.section) for port in view.spec.ports)
    return Destination(kind, mesh, name, labels, ports)


def _name_and_labels(
    view: KumaDocument, admission: AdmissionConfig | None
) -> tuple[str, dict[str, str]]:
    labels = _shared(view.given_labels)
    name = view.name if view.is_universal else view.metadata.name
    if not view.is_universal:
        labels[kuma.DISPLAY_NAME] = view.metadata.annotations.get(kuma.DISPLAY_NAME) or name
    if admission:
        labels.setdefault(kuma.DISPLAY_NAME, name)
        labels.setdefault(kuma.MESH, sys.intern(view.mesh_name))
        if labels.setdefault(kuma.ORIGIN, "zone") != "global":
            labels.setdefault(kuma.ZONE, admission.zone)
            labels.setdefault(kuma.ENVIRONMENT, "universal" if view.is_universal else "kubernetes")
    if view.namespace and labels.get(kuma.ORIGIN) != "global":
        # No label overrides this, or one namespace could write another's consumer policies.
        labels[kuma.NAMESPACE] = sys.intern(view.namespace)
    return f"{name}.{view.namespace}" if view.namespace else name, labels


def _proxy(
    head: KumaDocument,
    name: str,
    labels: dict[str, str],
    network: kuma.Networking,
    admission: AdmissionConfig | None,
) -> Proxy:
    tag_sets = [_shared(inbound.tags) for inbound in network.inbound]
    sections = tuple(sys.intern(one.section) for one in (*network.inbound, *network.listeners))
    gateway = "BUILTIN" if network.is_builtin_gateway else "DELEGATED" if network.gateway else ""
    if network.gateway:
        tag_sets.append(network.gateway.tags)
    if admission:
        labels.setdefault(kuma.PROXY_TYPE, "gateway" if gateway else "sidecar")
    mesh = sys.intern(head.mesh_name)
    services = (outbound.service(head.namespace or mesh) for outbound in network.outbound)
    outbounds = tuple(_intern(service) for service in services if service)
    return Proxy("Dataplane", mesh, name, labels, tuple(tag_sets), sections, gateway, outbounds)


@functools.lru_cache(maxsize=8192)
def _intern(service: kuma.ServiceTag) -> kuma.ServiceTag:
    return service


def _from_kubernetes(document: Document, admission: AdmissionConfig | None) -> Proxy | Destination:
    """A Service counts as a MeshService, and a Gateway as a delegated gateway."""
    metadata = document.metadata
    head = KumaDocument(kind=document.kind, metadata=metadata)
    name, labels = _name_and_labels(head, admission)
    if isinstance(document, Service):
        ports = tuple((port.port, port.section) for port in document.spec.ports)
        return Destination("MeshService", head.mesh_name, name, labels, ports)
    tags = {kuma.SERVICE_TAG: f"{metadata.name}_{metadata.namespace}_svc", **labels}
    network = kuma.Networking(gateway=kuma.GatewayMode(tags=tags))
    return _proxy(head, name, labels, network, admission)


def _shared(labels: Labels) -> dict[str, str]:
    """Replicas repeat their labels, so the text is held once."""
    return {sys.intern(key): sys.intern(value) for key, value in labels.items()}
