"""What a backendRef comes to."""

from msgspec import Struct

from holdshort.contracts.health import State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.binding import SERVICE_BINDING
from holdshort.contracts.kinds.core import SERVICE, Service, ServicePort
from holdshort.contracts.kinds.gateway_api.filters import BackendObject
from holdshort.contracts.kinds.gateway_api.httproute_checks import HTTP_ROUTE
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.xds.core.envoy.policies import Protocol, protocol_of
from holdshort.xds.core.resolve.attachment import rules_not_ready
from holdshort.xds.core.resolve.conditions import Trouble
from holdshort.xds.core.resolve.inputs import Inputs

_TLS_PROTOCOLS = ("https", "kubernetes.io/wss")


class Upstream(Struct, frozen=True, gc=False, cache_hash=True):
    """What one cluster stands for: a Service's port, a binding, or a bundle's loaders."""

    resource: Key
    port: int = 0

    @property
    def cluster(self) -> str:
        key = self.resource
        return f"{key.kind}/{key.namespace}/{key.name}" + (f"/{self.port}" if self.port else "")


class Backend(Struct, frozen=True):
    key: Key | None  # None for a kind that we cannot send to
    upstream: Upstream | None  # None when its share of the requests is answered with 500
    trouble: Trouble | None = None
    section: str = ""  # what policies call the port
    protocol: Protocol = Protocol.HTTP


def service_port(service: Service, number: int) -> ServicePort | None:
    ports = sorted(service.spec.ports, key=lambda port: port.protocol != "TCP")
    found = next((port for port in ports if port.port == number), None)
    # An ExternalName Service need not list its ports.
    return found or (ServicePort(number) if service.spec.type == "ExternalName" else None)


def resolve(ref: BackendObject, namespace: str, inputs: Inputs) -> Backend:
    if not (ref.is_service or ref.is_binding):
        message = f"{ref.name} is a {ref.kind}; a backend is a Service or a ServiceBinding"
        return Backend(None, None, Trouble(State.ERROR, XdsReason.INVALID_KIND, message))
    kind = SERVICE if ref.is_service else SERVICE_BINDING
    key = kind.key(ref.namespace or namespace, ref.name)
    if not inputs.permits(HTTP_ROUTE, namespace, kind, key):
        message = (
            f"no ReferenceGrant in {key.namespace} lets routes of {namespace} "
            f"use the {kind.name} {key.name}"
        )
        return Backend(key, None, Trouble(State.ERROR, XdsReason.REF_NOT_PERMITTED, message))
    if ref.is_service:
        return _resolve_service(key, ref.port or 0, inputs)
    if address := inputs.bindings.get(key):
        if inputs.is_reserved(address.host, address.port):
            return Backend(key, None, _reserved(kind.name, key, address.port, State.ERROR))
        return Backend(key, Upstream(key))
    message = f"the ServiceBinding {key.path} gives no address yet; it needs uri, or host and port"
    trouble = Trouble(State.NOT_READY, XdsReason.BINDING_NOT_READY, message, key)
    return Backend(key, Upstream(key), trouble)


def _resolve_service(key: Key, number: int, inputs: Inputs) -> Backend:
    if (record := inputs.services.get(key)) is None:
        message = f"the Service {key.path} does not exist; apply it, or correct backendRefs"
        return Backend(key, None, Trouble(State.ERROR, XdsReason.BACKEND_NOT_FOUND, message, key))
    if inputs.awaits_rules(key):
        return Backend(key, None, rules_not_ready(f"the Service {key.path}"))
    if (port := service_port(record.document, number)) is None:
        message = f"the Service {key.path} has no port {number}"
        return Backend(key, None, Trouble(State.ERROR, XdsReason.BACKEND_NOT_FOUND, message))
    if port.protocol != "TCP":
        message = f"port {number} of the Service {key.path} is {port.protocol}, not TCP"
        return Backend(key, None, Trouble(State.ERROR, XdsReason.UNSUPPORTED_PROTOCOL, message))
    if port.app_protocol in _TLS_PROTOCOLS:
        message = f"port {number} of the Service {key.path} wants TLS, which a Service is not sent"
        return Backend(key, None, Trouble(State.ERROR, XdsReason.UNSUPPORTED_PROTOCOL, message))
    spec, trouble = record.document.spec, None
    is_named = spec.type == "ExternalName"
    endpoints = [(spec.external_name, number)] if is_named else inputs.endpoints(key, port)
    if ours := [endpoint for endpoint in endpoints if inputs.is_reserved(*endpoint)]:
        if ours == endpoints:
            return Backend(key, None, _reserved(SERVICE.name, key, ours[0][1], State.ERROR))
        trouble = _reserved(SERVICE.name, key, ours[0][1], State.WARN)
    elif not endpoints:
        message = (
            f"the Service {key.path} has no ready endpoint for port {number}; apply an "
            f"EndpointSlice labelled kubernetes.io/service-name={key.name}, with a port of "
            "the same name"
        )
        trouble = Trouble(State.NOT_READY, XdsReason.NO_ENDPOINTS, message)
    return Backend(key, Upstream(key, number), trouble, port.section, protocol_of(port))


def _reserved(kind: str, key: Key, port: int, state: State) -> Trouble:
    message = (
        f"the {kind} {key.path} leads to port {port}, which is Holdshort's or Envoy's own; "
        "give it another port, or an IP address that is not loopback"
    )
    return Trouble(state, XdsReason.RESERVED_PORT, message)
