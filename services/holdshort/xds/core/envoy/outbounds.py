"""Encodes one outbound of a sidecar as a listener, a route table and a cluster.

Each is cached by what it is made from, so proxies with equal policies share the encoded bytes.
"""

import functools

import msgspec

from holdshort.contracts.routes import Protocol
from holdshort.xds.core import ir
from holdshort.xds.core.envoy import clusters, policies, protos, resources
from holdshort.xds.core.envoy.policies import failover
from holdshort.xds.core.envoy.protos import Fields
from holdshort.xds.core.envoy.resources import Resource, Type

_CACHED = 16384
_NETWORK = "extensions.filters.network"


def encode(outbound: ir.Outbound) -> tuple[Resource, ...]:
    cluster = outbound.cluster
    confs = msgspec.json.encode(cluster.confs, order="sorted")
    front = _listener(outbound.address, outbound.port, cluster.key.name, cluster.protocol, confs)
    return *front, *_cluster(msgspec.json.encode(cluster, order="sorted"))


@functools.lru_cache(_CACHED)
def _cluster(encoded: bytes) -> list[Resource]:
    return clusters.encode(msgspec.json.decode(encoded, type=ir.BackendCluster))


@functools.lru_cache(_CACHED)
def _listener(
    address: str, port: int, cluster: str, protocol: Protocol, encoded_confs: bytes
) -> list[Resource]:
    confs: ir.Confs = msgspec.json.decode(encoded_confs)
    name = f"{port}/{address}"
    common = {"stat_prefix": f"outbound_{port}"}
    if protocol is Protocol.TCP:
        fields = common | {"cluster": cluster} | policies.tcp_proxy(confs)
        kind, tables = "tcp_proxy.v3.TcpProxy", []
    else:
        # The routes come apart from the listener, so that a change of rules drains no connection.
        fields = common | _connection_manager(name) | policies.connection_manager(confs)
        kind = "http_connection_manager.v3.HttpConnectionManager"
        tables = [_table(name, {"cluster": cluster} | policies.route_action(confs, protocol))]
    network_filter = protos.extension("outbound", f"{_NETWORK}.{kind}", fields)
    listener = {
        "name": f"outbound/{name}",
        "address": protos.socket_address(address, port),
        "traffic_direction": "OUTBOUND",
        "enable_reuse_port": {"value": False},
        "filter_chains": [{"filters": [network_filter]}],
    }
    return [resources.build(Type.LISTENER, listener, [table.id for table in tables]), *tables]


def _connection_manager(table: str) -> Fields:
    router = protos.extension(
        "envoy.filters.http.router", "extensions.filters.http.router.v3.Router", {}
    )
    return {
        "rds": {"route_config_name": table, "config_source": protos.ADS},
        "common_http_protocol_options": {"idle_timeout": {}},
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "http_filters": [router],
    }


def _table(name: str, action: Fields) -> Resource:
    route = {"match": {"prefix": "/"}, "route": action}
    host: Fields = {"name": "outbound", "domains": ["*"], "routes": [route]}
    host["retry_policy"] = failover.retry_policy()
    return resources.build(Type.ROUTE_CONFIG, {"name": name, "virtual_hosts": [host]})
