"""Resolves a backendRef to a cluster, or to the condition that says why it has none."""

import functools

from holdshort.contracts.health import Condition
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.kinds.core import SERVICE, ServicePort
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.contracts.routes import BackendRef, Route
from holdshort.xds.core.ir import Backend, ClusterKey, Use
from holdshort.xds.core.resolve import backend_tls
from holdshort.xds.core.resolve.conditions import (
    as_warning,
    condition,
    reserved_port,
    root_cause,
    rules_not_ready,
)
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.resolve.service_ports import protocol_of, service_port, wants_tls

_cluster_key = functools.lru_cache(1024)(ClusterKey)  # one copy for all the routes of a Service


def resolve_backend(ref: BackendRef, route: Route, use: Use, inputs: Inputs) -> Backend:
    if (key := ref.key) is None:
        message = f"{ref.name} is a {ref.kind}; a backend is a Service or a ServiceBinding"
        return Backend(ref, None, condition(XdsReason.INVALID_KIND, message))
    if not inputs.permits(route.key, key):
        message = (
            f"no ReferenceGrant in {key.namespace} lets {display_name(route.key.kind)}s of "
            f"{route.key.namespace} use the {ref.kind} {key.name}"
        )
        return Backend(ref, None, condition(XdsReason.REF_NOT_PERMITTED, message))
    if key.kind == SERVICE.token:
        return _service(ref, key, use, inputs)
    if (address := inputs.bindings.get(key)) is None:
        message = (
            f"the ServiceBinding {key.path} gives no address yet; it needs uri, or host and port"
        )
        waiting = condition(XdsReason.BINDING_NOT_READY, message, key)
        return Backend(ref, ClusterKey(key, 0, use), waiting, protocol=route.protocol)
    if inputs.is_reserved(address.host, address.port):
        return Backend(ref, None, reserved_port(key, address.port))
    tls = None if use is Use.PASSTHROUGH else backend_tls.of_binding(key, address, inputs)
    if isinstance(tls, Condition):
        return Backend(ref, None, tls)
    return Backend(ref, ClusterKey(key, 0, use, tls is not None), protocol=route.protocol)


def _service(ref: BackendRef, key: Key, use: Use, inputs: Inputs) -> Backend:
    def failing(reason: XdsReason, message: str, cause: Key | None = None) -> Backend:
        return Backend(ref, None, condition(reason, message, cause))

    number = ref.port or 0
    if (record := inputs.services.get(key)) is None:
        message = f"the Service {key.path} does not exist; apply it, or correct backendRefs"
        return failing(XdsReason.BACKEND_NOT_FOUND, message, key)
    if inputs.awaits_rules(key):
        return Backend(ref, None, rules_not_ready(f"the Service {key.path}"))
    if (port := service_port(record.document, number)) is None:
        message = f"the Service {key.path} has no port {number}"
        return Backend(ref, None, root_cause(XdsReason.BACKEND_NOT_FOUND, message, key))
    if port.protocol != "TCP":
        message = f"port {number} of the Service {key.path} is {port.protocol}, not TCP"
        return failing(XdsReason.UNSUPPORTED_PROTOCOL, message)
    if isinstance(tls := _is_over_tls(key, port, use, inputs), Condition):
        return Backend(ref, None, tls)
    sorts = inputs.sorts_on_port(key, port)
    if sorts and None not in sorts:
        return Backend(ref, None, reserved_port(key, min(filter(None, sorts))))
    found = _of_endpoints(key, port, sorts, inputs)
    cluster = _cluster_key(key, number, use, tls)
    return Backend(ref, cluster, found, port.section, protocol_of(use, port))


def _is_over_tls(key: Key, port: ServicePort, use: Use, inputs: Inputs) -> bool | Condition:
    tls = None if use is Use.PASSTHROUGH else backend_tls.of_service(key, port, inputs)
    # A stream without a policy may carry the client's own TLS.
    if tls is None and wants_tls(port) and not use.is_stream:
        message = (
            f"port {port.port} of the Service {key.path} has the appProtocol {port.app_protocol}; "
            "apply a BackendTLSPolicy for it, which says what certificate to expect"
        )
        return condition(XdsReason.UNSUPPORTED_PROTOCOL, message)
    return tls if isinstance(tls, Condition) else tls is not None


def _of_endpoints(
    key: Key, port: ServicePort, sorts: set[int | None], inputs: Inputs
) -> Condition | None:
    if not sorts:
        return _no_endpoints(key, port.port, inputs.services[key].source)
    if ours := min(filter(None, sorts), default=None):
        return as_warning(reserved_port(key, ours))
    return _terminating(key, port.port) if inputs.is_terminating(key, port) else None


def _no_endpoints(key: Key, port: int, source: str | None) -> Condition:
    remedy = (
        f"no pod or container of it was ready and had an address when {source} last looked"
        if source
        else f"apply an EndpointSlice labelled kubernetes.io/service-name={key.name}, "
        "or else valid Endpoints of its name, with a port of the same name"
    )
    message = f"the Service {key.path} has no ready endpoint for port {port}; {remedy}"
    return root_cause(XdsReason.NO_ENDPOINTS, message, key)


def _terminating(key: Key, port: int) -> Condition:
    message = (
        f"the Service {key.path} has no ready endpoint for port {port}; terminating ones get its "
        "traffic while they still serve"
    )
    return as_warning(root_cause(XdsReason.NO_ENDPOINTS, message, key))
