"""Kuma's merged confs as Envoy's fields. Kuma's defaults come in here, after the merge.

Confs that are each valid may merge into bounds that cross, which Envoy would refuse. The upper
bound then gives way.
"""

from holdshort.contracts.kinds.kuma.confs import (
    CircuitBreaker,
    HealthCheck,
    LoadBalancing,
    Retry,
    Timeout,
)
from holdshort.contracts.routes import Protocol
from holdshort.xds.core.envoy import protos
from holdshort.xds.core.envoy.policies import balancing, failover, health, retries
from holdshort.xds.core.envoy.policies.values import duration, present, read, wrapped
from holdshort.xds.core.envoy.protos import Fields
from holdshort.xds.core.ir import Confs

_BUFFER_BYTES = 32 * 1024  # Envoy's advice for an edge; its default is 1 MiB


def route_action(
    confs: Confs, protocol: Protocol = Protocol.HTTP, default_timeout: str | None = "15s"
) -> Fields:
    """Fields of a RouteAction. `default_timeout` is for a MeshTimeout that names none."""
    fields: Fields = {}
    if timeout := read(confs, Timeout):
        fields |= present(timeout=duration(timeout.http.request_timeout or default_timeout))
        fields["idle_timeout"] = duration(timeout.http.stream_idle_timeout or "30m")
    if retry := read(confs, Retry):
        fields |= present(retry_policy=retries.policy(retry, protocol))
    if strategy := read(confs, LoadBalancing):
        fields["hash_policy"] = balancing.hash_policies(strategy)
    return fields


def connection_manager(confs: Confs) -> Fields:
    """Fields of an HttpConnectionManager."""
    timeout = read(confs, Timeout)
    limit = timeout.http.request_headers_timeout if timeout else None
    return present(request_headers_timeout=duration(limit))


def tcp_proxy(confs: Confs) -> Fields:
    """Fields of a TcpProxy."""
    timeout, retry = read(confs, Timeout), read(confs, Retry)
    return present(
        idle_timeout=duration(timeout.idle_timeout if timeout else None),
        max_connect_attempts=wrapped((retry and retry.tcp.max_connect_attempt) or failover.TRIES),
    )


def cluster(confs: Confs, protocol: Protocol, host: str) -> Fields:
    """Fields of a Cluster. `host` is the name that health checks ask for."""
    timeout = read(confs, Timeout)
    fields: Fields = {"connect_timeout": duration((timeout and timeout.connection_timeout) or "5s")}
    if protocol is not Protocol.TCP and (timeout or protocol is not Protocol.HTTP):
        options = protos.packed(protos.HTTP_OPTIONS, _http_options(timeout, protocol))
        fields["typed_extension_protocol_options"] = {f"envoy.{protos.HTTP_OPTIONS}": options}
    if strategy := read(confs, LoadBalancing):
        fields |= balancing.cluster(strategy)
    breaker, check = read(confs, CircuitBreaker), read(confs, HealthCheck)
    # A MeshRetry may repeat what a backend has seen, so Envoy's limit on a retry storm then stays.
    max_retries = None if read(confs, Retry) else failover.CONCURRENT_RETRIES
    fields["circuit_breakers"] = health.circuit_breakers(breaker, max_retries, protocol)
    fields["per_connection_buffer_limit_bytes"] = wrapped(_BUFFER_BYTES)
    return fields | health.cluster(breaker, check, protocol, host)


def may_refuse_all(confs: Confs) -> bool:
    """Whether a cluster may answer 503 although an endpoint accepts connections."""
    return health.may_refuse_all(read(confs, CircuitBreaker), read(confs, HealthCheck))


def _http_options(timeout: Timeout | None, protocol: Protocol) -> Fields:
    version = "http_protocol_options" if protocol is Protocol.HTTP else "http2_protocol_options"
    options: Fields = {"explicit_http_config": {version: {}}}
    if timeout:
        # Envoy takes some zeros literally, where Kuma means no limit.
        longest = duration(timeout.http.max_connection_duration)
        options["common_http_protocol_options"] = present(
            idle_timeout=duration(timeout.idle_timeout or "1h"),
            max_stream_duration=duration(timeout.http.max_stream_duration),
            max_connection_duration=longest if longest and any(longest.values()) else None,
        )
    return options
