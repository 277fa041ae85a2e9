"""Gateway API's rules of which routes a listener takes."""

from collections.abc import Mapping

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import ROUTE_KINDS
from holdshort.contracts.kinds.gateway_api.gateway import Gateway, Listener
from holdshort.contracts.routes.hostnames import ANY_HOST, patterns_covering

SUPPORTED_PROTOCOLS = ("HTTP", "HTTPS")
ROUTE_TOKENS = {(kind.group, kind.name): token for token, kind in ROUTE_KINDS.items()}


def on_tcp(protocol: str) -> bool:
    return protocol != "UDP"


def supported_kinds(listener: Listener) -> list[str]:
    """The tokens of the route kinds that it accepts."""
    if listener.protocol not in SUPPORTED_PROTOCOLS:
        return []
    named = [(kind.group, kind.kind) for kind in listener.allowed_routes.kinds]
    return [token for kind, token in ROUTE_TOKENS.items() if kind in named or not named]


def named_listeners(gateway: Gateway, section_name: str | None, port: int | None) -> list[Listener]:
    """Those that a parentRef means."""
    listeners = gateway.spec.listeners
    return [
        one for one in listeners if section_name in (None, one.name) and port in (None, one.port)
    ]


def allows(listener: Listener, gateway: Key, route: Key, labels: Mapping[str, str]) -> bool:
    """`labels` are those of the route's namespace."""
    allowed = listener.allowed_routes.namespaces
    if route.kind not in supported_kinds(listener):
        return False
    if allowed.from_ == "Selector" and allowed.selector:
        return allowed.selector.selects({**labels, "kubernetes.io/metadata.name": route.namespace})
    return allowed.from_ == "All" or route.namespace == gateway.namespace


def owns(listener: Listener, host: str, gateway: Gateway) -> bool:
    """Whether it is the most specific listener for the host on its port."""
    on_port = {
        other.hostname or ANY_HOST
        for other in gateway.spec.listeners
        if other.port == listener.port and on_tcp(other.protocol)
    }
    owner = next(pattern for pattern in patterns_covering(host) if pattern in on_port)
    return owner == (listener.hostname or ANY_HOST)
