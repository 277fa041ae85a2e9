"""The bootstrap: the configuration that an Envoy starts with. All the rest comes from xds."""

from typing import Any

from holdshort.contracts import regex
from holdshort.contracts.keys import Key
from holdshort.xds.core.envoy import mtls

_HTTP_OPTIONS = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
# The node's metadata names the admin port, so that xds lets no route lead there.
ADMIN_PORT = "admin_port"
# For a proxy whose admin port xds does not learn: it is not fixed, or is not trusted to name it.
_HARMLESS_ADMIN_PAGES = ("/ready", "/stats/prometheus")


def _address(host: str, port: int) -> dict[str, Any]:
    return {"socket_address": {"address": host, "port_value": port}}


def bootstrap(
    proxy: Key, xds_host: str, xds_port: int, admin_port: int, tls: mtls.Files | None = None
) -> dict[str, Any]:
    """The node id names the Gateway or Dataplane whose configuration this Envoy gets."""
    # With no time-out, Envoy waits for its configuration instead of starting empty.
    from_xds = {"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": "0s"}
    endpoint = {"endpoint": {"address": _address(xds_host, xds_port)}}
    http2 = {"connection_keepalive": {"interval": "10s", "timeout": "10s"}}
    limits = {"re2.max_program_size.error_level": 2 * regex.MAX_PROGRAM_SIZE}
    config: dict[str, Any] = {
        "node": {"id": str(proxy), "cluster": "holdshort", "metadata": {ADMIN_PORT: admin_port}},
        "admin": {"address": _address("127.0.0.1", admin_port)},
        "layered_runtime": {"layers": [{"name": "holdshort", "static_layer": limits}]},
        "dynamic_resources": {
            "ads_config": {
                "api_type": "DELTA_GRPC",
                "transport_api_version": "V3",
                "set_node_on_first_message_only": True,
                "grpc_services": [
                    {
                        "envoy_grpc": {
                            "cluster_name": "xds",
                            "retry_policy": {
                                "retry_back_off": {"base_interval": "0.1s", "max_interval": "1s"}
                            },
                        }
                    }
                ],
            },
            "cds_config": dict(from_xds, ads={}),
            "lds_config": dict(from_xds, ads={}),
        },
        "static_resources": {
            "clusters": [
                {
                    "name": "xds",
                    "type": "STRICT_DNS",
                    "dns_lookup_family": "V4_PREFERRED",
                    "connect_timeout": "2s",
                    "typed_extension_protocol_options": {
                        _HTTP_OPTIONS: {
                            "@type": f"type.googleapis.com/{_HTTP_OPTIONS}",
                            "explicit_http_config": {"http2_protocol_options": http2},
                        }
                    },
                    "load_assignment": {
                        "cluster_name": "xds",
                        "endpoints": [{"lb_endpoints": [endpoint]}],
                    },
                }
            ]
        },
    }
    if tls or not admin_port:
        config["admin"]["allow_paths"] = [{"exact": path} for path in _HARMLESS_ADMIN_PAGES]
    if tls:
        config["static_resources"]["secrets"] = mtls.static_secrets(tls)
        config["static_resources"]["clusters"][0]["transport_socket"] = mtls.to_xds()
    return config
