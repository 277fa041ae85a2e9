"""An upstream as Envoy's cluster and endpoints. One that is not ready has no endpoints: 503."""

import ipaddress
from collections.abc import Iterable

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.bundle import POLICY_BUNDLE
from holdshort.contracts.kinds.core import SERVICE, Service
from holdshort.xds.core.envoy import mtls, policies, protos, resources
from holdshort.xds.core.envoy.http_filters import ext_authz
from holdshort.xds.core.envoy.protos import Fields
from holdshort.xds.core.envoy.resources import Resource, Type
from holdshort.xds.core.resolve.backends import Upstream, service_port
from holdshort.xds.core.resolve.inputs import Inputs

_TRUSTED_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


def build(upstream: Upstream, proxy: Key, inputs: Inputs) -> list[Resource]:
    key, name = upstream.resource, upstream.cluster
    if key.kind == POLICY_BUNDLE.token:
        loaders = [(word.address, word.port) for word in inputs.loaders(key)]
        tls = {"transport_socket": mtls.to_loaders()} if inputs.mutual_tls else {}
        return discovered(name, loaders, ext_authz.CLUSTER | tls)
    if key.kind == SERVICE.token:
        return _service(upstream, proxy, inputs)
    address = inputs.bindings.get(key)
    if address is None or inputs.is_reserved(address.host, address.port):
        return discovered(name, [], {})
    fields = policies.cluster(inputs.rulebook.confs(proxy), policies.Protocol.HTTP, address.host)
    if address.tls:
        fields["transport_socket"] = _tls_to(address.host)
    return one_host(name, address.host, address.port, fields)


def _service(upstream: Upstream, proxy: Key, inputs: Inputs) -> list[Resource]:
    key, name = upstream.resource, upstream.cluster
    record = inputs.services.get(key)
    if record is None or (port := service_port(record.document, upstream.port)) is None:
        return discovered(name, [], {})
    confs = inputs.rulebook.confs(proxy, key, port.section)
    fields = policies.cluster(confs, policies.protocol_of(port), host_name(key, record.document))
    spec = record.document.spec
    if spec.type != "ExternalName":
        endpoints = (one for one in inputs.endpoints(key, port) if not inputs.is_reserved(*one))
        return discovered(name, endpoints, fields)
    if inputs.is_reserved(spec.external_name, port.port):
        return discovered(name, [], {})
    return one_host(name, spec.external_name, port.port, fields)


def host_name(key: Key, service: Service) -> str:
    return service.spec.external_name or f"{key.name}.{key.namespace}"


def discovered(name: str, addresses: Iterable[tuple[str, int]], fields: Fields) -> list[Resource]:
    """A cluster whose endpoints change without touching it."""
    cluster = {"name": name, "type": "EDS", "eds_cluster_config": {"eds_config": protos.ADS}}
    return [
        resources.build(Type.CLUSTER, cluster | fields, [(Type.ENDPOINTS, name)]),
        resources.build(Type.ENDPOINTS, _assignment(name, addresses)),
    ]


def one_host(name: str, host: str, port: int, fields: Fields) -> list[Resource]:
    if _is_address(host):
        return discovered(name, [(host, port)], fields)
    # Envoy takes no route change until a new cluster's first lookup has ended, so that is short.
    resolver = protos.extension(
        "envoy.network.dns_resolver.cares",
        "extensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig",
        {"query_timeout_seconds": {"value": 1}, "query_tries": {"value": 1}},
    )
    by_dns = protos.extension(
        "envoy.cluster.dns",
        "extensions.clusters.dns.v3.DnsCluster",
        {"dns_lookup_family": "V4_PREFERRED", "typed_dns_resolver_config": resolver},
    )
    assignment = _assignment(name, [(host, port)])
    cluster = {"name": name, "cluster_type": by_dns, "load_assignment": assignment}
    return [resources.build(Type.CLUSTER, cluster | fields)]


def _assignment(name: str, addresses: Iterable[tuple[str, int]]) -> Fields:
    hosts = [{"endpoint": {"address": protos.socket_address(*address)}} for address in addresses]
    return {"cluster_name": name, "endpoints": [{"lb_endpoints": hosts}] if hosts else []}


def _tls_to(host: str) -> Fields:
    name = {"san_type": "IP_ADDRESS" if _is_address(host) else "DNS", "matcher": {"exact": host}}
    validation = {
        "trusted_ca": {"filename": _TRUSTED_AUTHORITIES},
        "match_typed_subject_alt_names": [name],
    }
    context = {
        "sni": "" if _is_address(host) else host,
        "common_tls_context": {"validation_context": validation},
    }
    config_type = "extensions.transport_sockets.tls.v3.UpstreamTlsContext"
    return protos.extension("envoy.transport_sockets.tls", config_type, context)


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
