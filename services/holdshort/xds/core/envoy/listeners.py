"""Encodes the listeners of one Gateway port as one listener for LDS, with its secrets for SDS."""

from collections.abc import Sequence

from holdshort.contracts.routes.hostnames import ANY_HOST
from holdshort.xds.core import edge_headers, ir
from holdshort.xds.core.envoy import policies, protos, resources, shards
from holdshort.xds.core.envoy.http_filters import HTTP_FILTERS
from holdshort.xds.core.envoy.protos import Fields
from holdshort.xds.core.envoy.resources import Resource, ResourceId, Type
from holdshort.xds.core.ir import Confs

_MANAGER = "extensions.filters.network.http_connection_manager.v3.HttpConnectionManager"
_ACCESS_LOG = {
    "at": "%START_TIME%",
    "route": "%ROUTE_NAME%",
    "method": "%REQ(:METHOD)%",
    "host": "%REQ(:AUTHORITY)%",
    "path": "%PATH(NQ:ORIG_OR_PATH)%",  # without the query, which may hold credentials
    "status": "%RESPONSE_CODE%",
    "flags": "%RESPONSE_FLAGS%",
    "ms": "%DURATION%",
    "client": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%",
    "upstream": "%UPSTREAM_HOST%",
    "request_id": "%REQ(X-REQUEST-ID)%",
}


def encode(address: str, port: int, sharing: Sequence[ir.Listener], confs: Confs) -> list[Resource]:
    """The open ones among `sharing` have one protocol. Without any, the port is not bound."""
    if not (opened := [listener for listener in sharing if listener.is_open]):
        return []
    if opened[0].protocol == "HTTP":
        chain = {"filters": [_manager(port, shards.http_filter(port), confs)]}
        return [_listener(address, port, {"filter_chains": [chain]}, [])]
    certificates = {one.hostname: [each.name for each in one.certificates] for one in opened}
    hostnames = sorted({listener.hostname for listener in sharing})
    secrets = (_secret(each) for listener in opened for each in listener.certificates)
    return [_secure(address, port, hostnames, certificates, confs), *secrets]


def resource_ids(listener: ir.Listener) -> list[ResourceId]:
    """What a proxy must have accepted for this listener to work."""
    secrets = ((Type.SECRET, certificate.name) for certificate in listener.certificates)
    return [(Type.LISTENER, _name(listener.port)), *secrets]


def _name(port: int) -> str:
    return f"port/{port}"


def _secret(certificate: ir.Certificate) -> Resource:
    pair = {
        "certificate_chain": {"inline_bytes": certificate.chain},
        "private_key": {"inline_bytes": certificate.key},
    }
    return resources.build(Type.SECRET, {"name": certificate.name, "tls_certificate": pair})


def _secure(
    address: str, port: int, hostnames: list[str], certificates: dict[str, list[str]], confs: Confs
) -> Resource:
    """`certificates` has the names of the secrets for those of the hostnames that are open."""
    chains = [
        {
            "filter_chain_match": {"server_names": [] if hostname == ANY_HOST else [hostname]},
            "transport_socket": _downstream_tls(secrets),
            "filters": [_manager(port, shards.http_filter(port, hostname, hostnames), confs)],
        }
        for hostname, secrets in sorted(certificates.items())
    ]
    inspector = protos.extension(
        "envoy.filters.listener.tls_inspector",
        "extensions.filters.listener.tls_inspector.v3.TlsInspector",
        {},
    )
    secrets = [name for names in certificates.values() for name in names]
    fields = {"filter_chains": chains, "listener_filters": [inspector]}
    return _listener(address, port, fields, secrets)


def _listener(address: str, port: int, fields: Fields, secrets: list[str]) -> Resource:
    common = {
        "name": _name(port),
        "address": protos.socket_address(address, port),
        "per_connection_buffer_limit_bytes": {"value": 1024 * 1024},
        # Or a second Envoy on the same port would silently take a share of the connections.
        "enable_reuse_port": {"value": False},
    }
    references = [*shards.scope_ids(port), *((Type.SECRET, name) for name in secrets)]
    return resources.build(Type.LISTENER, common | fields, references)


def _downstream_tls(secrets: list[str]) -> Fields:
    context = {
        "alpn_protocols": ["h2", "http/1.1"],
        "tls_params": {"tls_minimum_protocol_version": "TLSv1_2"},
        "tls_certificate_sds_secret_configs": [
            {"name": name, "sds_config": protos.ADS} for name in secrets
        ],
    }
    config_type = "extensions.transport_sockets.tls.v3.DownstreamTlsContext"
    fields = {"common_tls_context": context}
    return protos.extension("envoy.transport_sockets.tls", config_type, fields)


def _manager(port: int, sharding: Fields, confs: Confs) -> Fields:
    matchers = [
        *({"prefix": prefix} for prefix in edge_headers.PREFIXES),
        {"safe_regex": {"regex": edge_headers.WITH_A_SYMBOL}},
    ]
    removals = [
        *({"remove": name} for name in edge_headers.NAMES),
        *({"remove_on_match": {"key_matcher": matcher}} for matcher in matchers),
    ]
    drop_headers = protos.extension(
        "holdshort.drop-headers",
        "extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation",
        {"mutations": removals},
    )
    access_log = protos.extension(
        "envoy.access_loggers.stdout",
        "extensions.access_loggers.stream.v3.StdoutAccessLog",
        {"log_format": {"json_format": _ACCESS_LOG}},
    )
    fields = {
        "stat_prefix": f"port_{port}",
        "scoped_routes": shards.scoped_routes(),
        "use_remote_address": {"value": True},
        "normalize_path": {"value": True},
        "merge_slashes": True,
        "path_with_escaped_slashes_action": "REJECT_REQUEST",
        "strip_trailing_host_dot": True,
        "early_header_mutation_extensions": [drop_headers],
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "access_log": [access_log],
        "http_filters": [
            sharding,
            *(item for http_filter in HTTP_FILTERS for item in http_filter.on_listener()),
            protos.extension(
                "envoy.filters.http.router",
                "extensions.filters.http.router.v3.Router",
                {"suppress_envoy_headers": True},
            ),
        ],
    }
    fields |= policies.connection_manager(confs)
    return protos.extension("envoy.filters.network.http_connection_manager", _MANAGER, fields)
