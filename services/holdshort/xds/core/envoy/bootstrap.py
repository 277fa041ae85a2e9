"""The bootstrap: the configuration that an Envoy starts with. All the rest comes from xds."""

import secrets
import sys

from holdshort.contracts import draining, regex
from holdshort.contracts.authz import HOPS_HEADER
from holdshort.contracts.capacity import DEFAULT_CAPACITY, Capacity
from holdshort.contracts.keys import Key
from holdshort.xds.core.envoy import mtls, overload, protos, static, tunnel
from holdshort.xds.core.envoy.protos import Fields

# The node's metadata names the admin port, so that xds lets no route lead there.
ADMIN_PORT = "admin_port"
# It also names the socket of the probes' listener. A proxy without one observes nothing.
PROBE_SOCKET = "probe_socket"
# And the socket at which a probe learns whether the proxy is overloaded.
OVERLOAD_SOCKET = "overload_socket"
# And how many requests or connections one backend may have at once.
BACKEND_LIMIT = "backend_limit"

_OF_PATH_TABLES = {"safe_regex": {"regex": r"http\.port_\d+\.rds\.\d+/paths/.*"}}
_METRICS_PATH = "/stats/prometheus"
_READY_PATH = "/ready"
# For a proxy whose admin port xds does not learn: it is not fixed, or is not trusted to name it.
_HARMLESS_ADMIN_PAGES = (_READY_PATH, _METRICS_PATH)
_DRAIN_PAGES = (draining.FAIL_PATH, draining.STOP_ACCEPTING_PATH, draining.IN_FLIGHT_PATH)


def bootstrap(
    proxy: Key,
    xds_host: str,
    xds_port: int,
    admin_port: int,
    tls: mtls.Files | None = None,
    metrics: tuple[str, int] | None = None,
    lifecycle: bool = False,
    capacity: Capacity = DEFAULT_CAPACITY,
) -> Fields:
    """The node id names the Gateway or Dataplane whose configuration this Envoy gets.

    `metrics` is an address on which it serves its Prometheus metrics, and no other admin page.

    `lifecycle` is for an orchestrator: /ready is at that address too, and the admin port takes
    the requests of a drain. No route may send those, so the admin pages move to a Unix socket,
    and the port becomes a listener that refuses what has passed a gateway.
    """
    # With no time-out, Envoy waits for its configuration instead of starting empty.
    from_xds = {"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": "0s"}
    back_off = {"retry_back_off": {"base_interval": "0.1s", "max_interval": "1s"}}
    limits = {"re2.max_program_size.error_level": 2 * regex.MAX_PROGRAM_SIZE}
    resources: Fields = {"clusters": [_xds_cluster(xds_host, xds_port, tls)]}
    on_loopback = protos.socket_address("127.0.0.1", admin_port)
    admin = {"pipe": {"path": _socket("admin", admin_port)}} if lifecycle else on_loopback
    metadata: Fields = {ADMIN_PORT: admin_port, BACKEND_LIMIT: capacity.backend_limit}
    config: Fields = {
        "node": {"id": str(proxy), "cluster": "holdshort", "metadata": metadata},
        "admin": {"address": admin, "ignore_global_conn_limit": True},
        "overload_manager": overload.manager(capacity),
        "layered_runtime": {"layers": [{"name": "holdshort", "static_layer": limits}]},
        # Such a table gets a new name with each change, and so would its metrics.
        "stats_config": {"stats_matcher": {"exclusion_list": {"patterns": [_OF_PATH_TABLES]}}},
        "dynamic_resources": {
            "ads_config": _api("DELTA_GRPC", retry_policy=back_off)
            | {"set_node_on_first_message_only": True},
            "cds_config": dict(from_xds, ads={}),
            "lds_config": dict(from_xds, ads={}),
        },
        "static_resources": resources,
    }
    if proxy.kind == "gateway":
        socket = metadata[PROBE_SOCKET] = _socket("probes", admin_port)
        sample = metadata[OVERLOAD_SOCKET] = _socket("overload", admin_port)
        config["hds_config"] = _api("GRPC")
        config["cluster_manager"] = {"load_stats_config": _api("GRPC")}
        resources["listeners"] = [
            tunnel.listener(socket) | overload.EXEMPT,
            overload.listener(sample),
        ]
    if metrics or lifecycle:
        resources["clusters"].append(static.cluster("admin", admin, {}))
    if metrics:
        resources.setdefault("listeners", []).append(_metrics_listener(*metrics, lifecycle))
    if lifecycle:
        resources.setdefault("listeners", []).append(
            _to_admin("admin_port", on_loopback, {"prefix": "/"})
        )
    if tls or not admin_port:
        allowed = _HARMLESS_ADMIN_PAGES + (_DRAIN_PAGES if lifecycle else ())
        config["admin"]["allow_paths"] = [{"exact": path} for path in allowed]
    if tls:
        resources["secrets"] = mtls.static_secrets(tls)
    return config


def _api(api_type: str, **service: Fields) -> Fields:
    services = [{"envoy_grpc": {"cluster_name": "xds", **service}}]
    return {"api_type": api_type, "transport_api_version": "V3", "grpc_services": services}


def _xds_cluster(host: str, port: int, tls: mtls.Files | None) -> Fields:
    http2 = {"connection_keepalive": {"interval": "10s", "timeout": "10s"}}
    options = static.typed(
        protos.HTTP_OPTIONS, {"explicit_http_config": {"http2_protocol_options": http2}}
    )
    fields = {
        "type": "STRICT_DNS",
        "dns_lookup_family": "V4_PREFERRED",
        "connect_timeout": "2s",
        "typed_extension_protocol_options": {f"envoy.{protos.HTTP_OPTIONS}": options},
    }
    secured = {"transport_socket": mtls.to_xds()} if tls else {}
    return static.cluster("xds", protos.socket_address(host, port), fields | secured)


def _socket(purpose: str, admin_port: int) -> str:
    """Proxies that share a network differ in their admin ports. Only Linux needs no file for it."""
    own = admin_port or secrets.token_hex(8)
    return f"{'@' if sys.platform == 'linux' else '/tmp/'}holdshort-{purpose}-{own}"


def _metrics_listener(host: str, port: int, with_ready: bool) -> Fields:
    only_get = {"name": ":method", "string_match": {"exact": "GET"}}
    both = {"safe_regex": {"regex": "|".join(_HARMLESS_ADMIN_PAGES)}}
    pages: Fields = both if with_ready else {"path": _METRICS_PATH}
    return _to_admin("metrics", protos.socket_address(host, port), pages | {"headers": [only_get]})


def _to_admin(name: str, address: Fields, match: Fields) -> Fields:
    """A request that has passed a gateway gets 404, so no route can publish an admin page."""
    headers = [*match.get("headers", ()), {"name": HOPS_HEADER, "present_match": False}]
    route = {"match": match | {"headers": headers}, "route": {"cluster": "admin"}}
    return static.listener(name, address, route, [], {}) | overload.EXEMPT
