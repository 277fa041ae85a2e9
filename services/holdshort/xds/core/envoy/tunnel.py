"""The listener through which a proxy probes its own clusters.

HDS connects only to addresses. To try a name or a TLS handshake as a request would, a probe sends
CONNECT to this listener, and the answer says how the connection went. No byte gets through.
"""

import hashlib

from holdshort.contracts.durations import SECOND
from holdshort.contracts.routes import Protocol
from holdshort.xds.core import ir
from holdshort.xds.core.envoy import policies, protos, static
from holdshort.xds.core.envoy.policies import failover
from holdshort.xds.core.envoy.protos import Fields

CONNECT_SECONDS = 2

# Fields of a cluster that only probes use. It picks among a name's addresses as the real one does.
CLUSTER: Fields = policies.cluster({}, Protocol.TCP, "") | {
    "connect_timeout": protos.duration(CONNECT_SECONDS * SECOND)
}

# A circuit breaker for the probes' priority, which no route has. It stops a probe of a cluster that
# carries traffic once an endpoint is chosen, so that no error rate or ejection counts the probe.
NO_CONNECTIONS: Fields = {"priority": "HIGH", "max_pending_requests": {"value": 0}}

_COPY = "probe/"
_HEADER = "holdshort-cluster"
_DROP_BODY = """
function envoy_on_request(handle)
  for chunk in handle:bodyChunks() do chunk:setBytes("") end
end
"""


def cluster_for(cluster: ir.BackendCluster) -> str | None:
    """The name of the cluster's copy for probes, which keeps them out of its load reports.

    It changes with the address, so that a result is never taken for that of another.
    """
    if not (cluster.is_probed and (cluster.by_dns or cluster.tls)):
        return None
    digest = hashlib.sha256(repr((cluster.endpoints, cluster.tls)).encode()).hexdigest()[:8]
    return f"{_COPY}{cluster.key.name}/{digest}"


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
    drop_body = static.extension(
        "holdshort.drop_body",
        "extensions.filters.http.lua.v3.Lua",
        {"default_source_code": {"inline_string": _DROP_BODY.lstrip()}},
    )
    failure = {"inline_string": "<%RESPONSE_FLAGS%> %UPSTREAM_TRANSPORT_FAILURE_REASON%"}
    replies = {"local_reply_config": {"body_format": {"text_format_source": failure}}}
    return static.listener("probes", {"pipe": {"path": socket}}, route, [drop_body], replies)
