"""One outbound of a sidecar as Envoy's listener, routes and cluster.

Each is remembered by what it is made from, so proxies with equal rules share the encoded bytes.
"""

import functools
from typing import NamedTuple

import msgspec

from holdshort.xds.core.envoy import clusters, policies, protos, resources
from holdshort.xds.core.envoy.policies import Protocol
from holdshort.xds.core.envoy.protos import Fields
from holdshort.xds.core.envoy.resources import Resource, Type
from holdshort.xds.core.resolve.merged_policies import Confs

_REMEMBERED = 16384
_NETWORK = "extensions.filters.network"


class Target(NamedTuple):
    """A port of a Service."""

    cluster: str
    protocol: Protocol
    host: str
    endpoints: tuple[tuple[str, int], ...]
    is_external: bool = False  # its one endpoint is a name to resolve


def build(address: str, port: int, target: Target, confs: Confs) -> tuple[Resource, ...]:
    rules = msgspec.json.encode(confs, order="sorted")
    front = _listener(address, port, target.cluster, target.protocol, rules)
    return *front, *_cluster(target, rules)


@functools.lru_cache(_REMEMBERED)
def _cluster(target: Target, rules: bytes) -> list[Resource]:
    fields = policies.cluster(msgspec.json.decode(rules), target.protocol, target.host)
    if target.is_external:
        return clusters.one_host(target.cluster, *target.endpoints[0], fields)
    return clusters.discovered(target.cluster, target.endpoints, fields)


@functools.lru_cache(_REMEMBERED)
def _listener(
    address: str, port: int, cluster: str, protocol: Protocol, rules: bytes
) -> list[Resource]:
    confs: Confs = msgspec.json.decode(rules)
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
    host = {"name": "outbound", "domains": ["*"], "routes": [route]}
    return resources.build(Type.ROUTE_CONFIG, {"name": name, "virtual_hosts": [host]})
