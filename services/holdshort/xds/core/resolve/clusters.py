"""Resolves a cluster's key to its endpoints, protocol, TLS and policies."""

from msgspec.structs import replace

from holdshort.contracts.health import Condition
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.bundle import POLICY_BUNDLE
from holdshort.contracts.kinds.core import SERVICE, Service
from holdshort.contracts.routes import Protocol
from holdshort.xds.core import ir
from holdshort.xds.core.resolve import backend_tls
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.resolve.service_ports import (
    is_ip_address,
    protocol_of,
    service_endpoints,
    service_port,
)

_Tls = ir.BackendTls | Condition | None


def resolve_cluster(key: ir.ClusterKey, gateway: Key, inputs: Inputs) -> ir.Cluster:
    resource = key.resource
    if resource.kind == POLICY_BUNDLE.token:
        loaders = tuple((loader.address, loader.port) for loader in inputs.loaders(resource))
        return ir.LoaderCluster(key, loaders, inputs.mtls)
    resolve = _service if resource.kind == SERVICE.token else _binding
    if (found := resolve(key, gateway, inputs)) is None:
        return ir.EmptyCluster(key)
    cluster, tls = found
    if key.use is ir.Use.PASSTHROUGH or (tls is None and not key.tls):
        return cluster
    its = backend_tls.from_gateway(tls, gateway, inputs) if isinstance(tls, ir.BackendTls) else None
    return replace(cluster, tls=its) if its and key.tls else ir.EmptyCluster(key)


def _binding(
    key: ir.ClusterKey, gateway: Key, inputs: Inputs
) -> tuple[ir.BackendCluster, _Tls] | None:
    address = inputs.bindings.get(key.resource)
    if address is None or inputs.is_reserved(address.host, address.port):
        return None
    cluster = ir.BackendCluster(
        key,
        protocol_of(key.use),
        address.host,
        ((address.host, address.port),),
        by_dns=not is_ip_address(address.host),
        confs=inputs.policies.confs(gateway),
        is_probed=inputs.observes,
    )
    return cluster, backend_tls.of_binding(key.resource, address, inputs)


def _service(
    key: ir.ClusterKey, gateway: Key, inputs: Inputs
) -> tuple[ir.BackendCluster, _Tls] | None:
    record = inputs.services.get(key.resource)
    if record is None or (port := service_port(record.document, key.port)) is None:
        return None
    endpoints = service_endpoints(key.resource, record.document, port, inputs)
    if record.document.spec.type == "ExternalName" and not endpoints:
        return None
    confs = inputs.policies.confs(gateway, key.resource, port.section)
    cluster = service_cluster(key, record.document, protocol_of(key.use, port), endpoints, confs)
    cluster = replace(cluster, is_probed=inputs.observes and record.document.is_probed)
    return cluster, backend_tls.of_service(key.resource, port, inputs)


def service_cluster(
    key: ir.ClusterKey,
    service: Service,
    protocol: Protocol,
    endpoints: list[ir.Endpoint],
    confs: ir.Confs,
) -> ir.BackendCluster:
    spec = service.spec
    host = spec.external_name or f"{key.resource.name}.{key.resource.namespace}"
    by_dns = spec.type == "ExternalName" and not is_ip_address(spec.external_name)
    return ir.BackendCluster(key, protocol, host, tuple(endpoints), by_dns, confs=confs)
