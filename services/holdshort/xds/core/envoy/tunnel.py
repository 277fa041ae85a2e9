"""The listener through which a proxy probes its own clusters.

HDS connects only to addresses. To try a name or a TLS handshake as a request would, a probe sends
CONNECT to this listener, and the answer says how the connection went. No byte gets through.
"""

import hashlib

import msgspec

from holdshort.contracts.durations import SECOND
from holdshort.contracts.routes import Protocol
from holdshort.xds.core import ir
from holdshort.xds.core.envoy import policies, protos, static
from holdshort.xds.core.envoy.policies import failover
from holdshort.xds.core.envoy.protos import Fields

CONNECT_SECONDS = 2

# Fields of a cluster that only probes use. It picks among a name's addresses as the real one does.
_CLUSTER: Fields = policies.cluster({}, Protocol.TCP, "") | {
    "connect_timeout": protos.duration(CONNECT_SECONDS * SECOND)
}

# Under TLS 1.3 a client's handshake ends before the server has judged the client's certificate.
# So the answer to a probe of TLS is held back until the connection has lasted this long.
_LINGER = protos.duration(SECOND * 3 // 10)

# A circuit breaker for the probes' priority, which no route has. It stops a probe of a cluster that
# carries traffic once an endpoint is chosen, so that no error rate or ejection counts the probe.
NO_CONNECTIONS: Fields = {"priority": "HIGH", "max_pending_requests": {"value": 0}}

_COPY = "probe/"
_TLS_COPY = f"{_COPY}tls/"
_HEADER = "holdshort-cluster"
# A held answer's body ends only if the backend closes. One that has said nothing has refused us.
_SCRIPT = f"""
function envoy_on_request(handle)
  local is_tls = (handle:headers():get("{_HEADER}") or ""):find("^{_TLS_COPY}") ~= nil
  handle:streamInfo():dynamicMetadata():set("holdshort", "is_tls", is_tls)
  for chunk in handle:bodyChunks() do chunk:setBytes("") end
end
function envoy_on_response(handle)
  local probe = handle:streamInfo():dynamicMetadata():get("holdshort")
  if probe and probe.is_tls and handle:headers():get(":status") == "200" then
    if handle:body(true):length() == 0 then
      handle:headers():replace(":status", "503")
      handle:headers():add("failure", "TLS_error")
    end
  end
end
"""


def cluster_for(cluster: ir.BackendCluster) -> str | None:
    """The name of the cluster's copy for probes, which keeps them out of its load reports.

    It changes with the handshake and with a lone address, so that a result is never taken for that
    of another. Several addresses have probes of their own, and move without a new copy.
    """
    if not (cluster.is_probed and (cluster.by_dns or cluster.tls)):
        return None
    lone = cluster.endpoints if len(cluster.endpoints) == 1 else ()
    digest = hashlib.sha256(msgspec.msgpack.encode((lone, cluster.protocol, cluster.tls)))
    return f"{_TLS_COPY if cluster.tls else _COPY}{cluster.key.name}/{digest.hexdigest()[:8]}"


def fields_of_copy(cluster: ir.BackendCluster) -> Fields:
    if cluster.tls is None:
        return _CLUSTER
    options = {
        "explicit_http_config": {"http_protocol_options": {}},
        "common_http_protocol_options": {"max_stream_duration": _LINGER},
    }
    packed = {f"envoy.{protos.HTTP_OPTIONS}": protos.packed(protos.HTTP_OPTIONS, options)}
    return _CLUSTER | {"typed_extension_protocol_options": packed}


def checks_balancer(cluster: ir.BackendCluster) -> bool:
    """Whether the cluster itself is probed, as a policy may leave it no endpoint to choose."""
    return cluster.is_probed and policies.may_refuse_all(cluster.confs)


def success(cluster: str) -> bytes:
    """What the answer holds if all is well."""
    return b"HTTP/1.1 200" if cluster.startswith(_COPY) else b"<UO>"


def request(cluster: str) -> bytes:
    return f"CONNECT probe:1 HTTP/1.1\r\n{_HEADER}: {cluster}\r\n\r\n".encode()


def listener(socket: str) -> Fields:
    """In JSON, for the bootstrap. No route can lead to a Unix socket."""
    backends = {"safe_regex": {"regex": "(probe|service|servicebinding)/.*"}}
    route = {
        "match": {"connect_matcher": {}, "headers": [{"name": _HEADER, "string_match": backends}]},
        "route": {
            "cluster_header": _HEADER,
            "priority": "HIGH",
            "upgrade_configs": [{"upgrade_type": "CONNECT", "connect_config": {}}],
            "retry_policy": {
                "retry_on": "connect-failure",
                "num_retries": failover.TRIES - 1,
                "host_selection_retry_max_attempts": failover.TRIES,
                "retry_host_predicate": [failover.other_hosts(static.extension)],
            },
        },
    }
    script = static.extension(
        "holdshort.probe",
        "extensions.filters.http.lua.v3.Lua",
        {"default_source_code": {"inline_string": _SCRIPT.lstrip()}},
    )
    failure = {"inline_string": "<%RESPONSE_FLAGS%> %UPSTREAM_TRANSPORT_FAILURE_REASON%"}
    lasted = {"filter": {"response_flag_filter": {"flags": ["UMSDR"]}}, "status_code": 200}
    replies = {
        "local_reply_config": {"mappers": [lasted], "body_format": {"text_format_source": failure}}
    }
    return static.listener("probes", {"pipe": {"path": socket}}, route, [script], replies)
