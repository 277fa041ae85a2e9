"""Resolves the outbounds of a Dataplane, for its sidecar."""

import functools
from collections.abc import Hashable
from typing import NamedTuple

from msgspec.structs import replace

from holdshort.contracts.health import Condition, worst_first
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds import kuma
from holdshort.contracts.kinds.core import Service, ServicePort
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.contracts.routes import Protocol
from holdshort.xds.core import ir
from holdshort.xds.core.resolve import backend_tls, clusters, service_ports
from holdshort.xds.core.resolve.conditions import (
    as_warning,
    condition,
    reserved_port,
    rules_not_ready,
)
from holdshort.xds.core.resolve.inputs import Inputs


class Outbounds(NamedTuple):
    open: list[ir.Outbound]
    conditions: tuple[Condition, ...]
    reads: set[Hashable]


class _Destination(NamedTuple):
    cluster: ir.BackendCluster  # without its policies
    section: str  # what those call its port
    warning: Condition | None


class OutboundResolver:
    """It resolves each Service once, so it is good for one batch."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._service = functools.cache(functools.partial(_service, inputs=inputs))

    def resolve(self, key: Key, dataplane: kuma.Dataplane) -> Outbounds:
        class_name = self._inputs.policies.class_name(key)
        outbounds, conditions = [], []
        reads: set[Hashable] = {class_name}
        for outbound in dataplane.network.outbound:
            service = outbound.service(key.namespace)
            assert service is not None  # admission saw to that
            reads |= {service.key, (class_name, service.key)}
            if isinstance(found := self._service(service, dataplane.mesh_name), Condition):
                message = f"the outbound on port {outbound.port} is closed: {found.message}"
                conditions.append(replace(found, message=message))
                continue
            cluster, section, warning = found
            cluster = replace(cluster, confs=self._inputs.policies.confs(key, service.key, section))
            outbounds.append(ir.Outbound(outbound.address, outbound.port, cluster))
            if warning:
                conditions.append(warning)
            if not cluster.endpoints:
                message = f"the Service {service.key.path} has no ready endpoint"
                conditions.append(condition(XdsReason.NO_ENDPOINTS, message))
        return Outbounds(outbounds, worst_first(conditions), reads)


def _service(named: kuma.ServiceTag, mesh: str, inputs: Inputs) -> _Destination | Condition:
    key = named.key
    if (record := inputs.services.get(key)) is None:
        message = f"the Service {key.path} does not exist; apply it, or correct the outbound"
        return condition(XdsReason.BACKEND_NOT_FOUND, message, key)
    if inputs.awaits_rules(key):
        return rules_not_ready(f"the Service {key.path}")
    service = record.document
    if (service.metadata.labels.get(kuma.MESH) or kuma.DEFAULT_MESH) != mesh:
        message = f"the Service {key.path} is not in mesh {mesh}; label it {kuma.MESH}={mesh}"
        return condition(XdsReason.BACKEND_NOT_FOUND, message)
    port = _port(service, named.port)
    if port is None or port.protocol != "TCP":
        lack = f"has no TCP port {named.port}" if named.port else "needs a port to be named"
        return condition(XdsReason.BACKEND_NOT_FOUND, f"the Service {key.path} {lack}")
    protocol = service_ports.protocol_of(ir.Use.HTTP, port, Protocol.TCP)
    # What passes through as TCP may be the application's own TLS, which must not be wrapped.
    tls = None if protocol is Protocol.TCP else backend_tls.of_service(key, port, inputs)
    if isinstance(tls, Condition):
        return tls
    ours = min(filter(None, inputs.sorts_on_port(key, port)), default=None)
    endpoints = service_ports.service_endpoints(key, service, port, inputs)
    if ours and not endpoints:
        return reserved_port(key, ours)
    cluster_key = ir.ClusterKey(key, port.port, tls=tls is not None)
    cluster = clusters.service_cluster(cluster_key, service, protocol, endpoints, {})
    warning = as_warning(reserved_port(key, ours)) if ours else None
    return _Destination(replace(cluster, tls=tls), port.section, warning)


def _port(service: Service, number: int) -> ServicePort | None:
    if number:
        return service_ports.service_port(service, number)
    return service.spec.ports[0] if len(service.spec.ports) == 1 else None
