"""Parts of a bootstrap's static resources, in JSON."""

from collections.abc import Sequence

from holdshort.xds.core.envoy import protos
from holdshort.xds.core.envoy.protos import Fields


def typed(config_type: str, fields: Fields) -> Fields:
    return {"@type": protos.type_url(config_type), **fields}


def extension(name: str, config_type: str, fields: Fields) -> Fields:
    return {"name": name, "typed_config": typed(config_type, fields)}


def cluster(name: str, address: Fields, fields: Fields) -> Fields:
    endpoint = {"endpoint": {"address": address}}
    assignment = {"cluster_name": name, "endpoints": [{"lb_endpoints": [endpoint]}]}
    return {"name": name, **fields, "load_assignment": assignment}


def listener(
    name: str, address: Fields, route: Fields, filters: Sequence[Fields], fields: Fields
) -> Fields:
    """An HTTP listener with one route. `fields` are further ones of its connection manager."""
    router = extension("envoy.filters.http.router", "extensions.filters.http.router.v3.Router", {})
    manager = extension(
        "envoy.filters.network.http_connection_manager",
        "extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
        {
            "stat_prefix": name,
            "route_config": {
                "virtual_hosts": [{"name": name, "domains": ["*"], "routes": [route]}]
            },
            "http_filters": [*filters, router],
            **fields,
        },
    )
    return {"name": name, "address": address, "filter_chains": [{"filters": [manager]}]}
