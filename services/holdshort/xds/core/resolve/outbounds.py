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
from holdshort.xds.core.resolve import clusters
from holdshort.xds.core.resolve.conditions import condition, rules_not_ready
from holdshort.xds.core.resolve.inputs import Inputs


class Outbounds(NamedTuple):
    open: list[ir.Outbound]
    conditions: tuple[Condition, ...]
    reads: set[Hashable]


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
            cluster, section = found
            cluster = replace(cluster, confs=self._inputs.policies.confs(key, service.key, section))
            outbounds.append(ir.Outbound(outbound.address, outbound.port, cluster))
            if not cluster.endpoints:
                message = f"the Service {service.key.path} has no ready endpoint"
                conditions.append(condition(XdsReason.NO_ENDPOINTS, message))
        return Outbounds(outbounds, worst_first(conditions), reads)


def _service(
    named: kuma.ServiceTag, mesh: str, inputs: Inputs
) -> tuple[ir.BackendCluster, str] | Condition:
    """The cluster without its policies, and what those call its port."""
    key = named.key
    if (record := inputs.services.get(key)) is None:
        message = f"the Service {key.path} does not exist; apply it, or correct the outbound"
        return condition(XdsReason.BACKEND_NOT_FOUND, message, key)
    if inputs.awaits_rules(key):
        return rules_not_ready(f"the Service {key.path}")
    service = record.document
    if service.metadata.labels.get(kuma.MESH, kuma.DEFAULT_MESH) != mesh:
        message = f"the Service {key.path} is not in mesh {mesh}; label it {kuma.MESH}={mesh}"
        return condition(XdsReason.BACKEND_NOT_FOUND, message)
    port = _port(service, named.port)
    if port is None or port.protocol != "TCP":
        lack = f"has no TCP port {named.port}" if named.port else "needs a port to be named"
        return condition(XdsReason.BACKEND_NOT_FOUND, f"the Service {key.path} {lack}")
    cluster = ir.ClusterKey(key, port.port)
    protocol = clusters.protocol_of(cluster, port, Protocol.TCP)
    endpoints = clusters.service_endpoints(key, service, port, inputs)
    return clusters.service_cluster(cluster, service, protocol, endpoints, {}), port.section


def _port(service: Service, number: int) -> ServicePort | None:
    if number:
        return clusters.service_port(service, number)
    return service.spec.ports[0] if len(service.spec.ports) == 1 else None
