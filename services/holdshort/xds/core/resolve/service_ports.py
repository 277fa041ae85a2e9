"""What a Service says of one of its ports: where it leads, and what is spoken there."""

import ipaddress

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.core import Service, ServicePort
from holdshort.contracts.routes import Protocol
from holdshort.xds.core import ir
from holdshort.xds.core.resolve.inputs import Inputs

_APP_PROTOCOLS = {
    "http": Protocol.HTTP,
    "kubernetes.io/ws": Protocol.HTTP,
    "http2": Protocol.HTTP2,
    "h2c": Protocol.HTTP2,
    "kubernetes.io/h2c": Protocol.HTTP2,
    "grpc": Protocol.GRPC,
}
_PLAIN_TEXT = ("http", "kubernetes.io/ws", "h2c", "kubernetes.io/h2c")
_OVER_TLS = ("https", "kubernetes.io/wss")
_NEEDED = {ir.Use.GRPC: Protocol.GRPC, ir.Use.TCP: Protocol.TCP, ir.Use.PASSTHROUGH: Protocol.TCP}


def service_port(service: Service, number: int) -> ServicePort | None:
    ports = [port for port in service.spec.ports if port.port == number]
    found = min(ports, key=lambda port: port.protocol != "TCP", default=None)
    # An ExternalName Service need not list its ports.
    return found or (ServicePort(number) if service.spec.type == "ExternalName" else None)


def service_endpoints(
    key: Key, service: Service, port: ServicePort, inputs: Inputs
) -> list[ir.Endpoint]:
    """Without those that may be a reserved port."""
    is_named = service.spec.type == "ExternalName"
    every = [(service.spec.external_name, port.port)] if is_named else inputs.endpoints(key, port)
    return [one for one in every if not inputs.is_reserved(*one)]


def protocol_of(
    use: ir.Use, port: ServicePort | None = None, otherwise: Protocol = Protocol.HTTP
) -> Protocol:
    declared = port.app_protocol if port else None
    return _NEEDED.get(use) or _APP_PROTOCOLS.get(declared or "", otherwise)


def wants_tls(port: ServicePort) -> bool:
    return port.app_protocol in _OVER_TLS


def is_plain_text(port: ServicePort) -> bool:
    """Whether the port itself says so."""
    return (port.app_protocol or port.name) in _PLAIN_TEXT


def is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
