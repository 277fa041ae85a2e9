"""What the Kuma policies that reach Envoy may set. A field that is not here is refused."""

import math
import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, field

from holdshort.contracts import durations, regex
from holdshort.contracts.kinds.base import Strict
from holdshort.contracts.problems import FieldPath, Problem, check_duration
from holdshort.contracts.routes.matches import HeaderName, HeaderValue

Duration = Annotated[str, Meta(description="a duration with a unit, such as 30s or 250ms")]
# Envoy counts in milliseconds, and refuses zero for these.
Period = Annotated[str, Meta(description="a duration of at least 1ms, such as 30s or 250ms")]
Count = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**32 - 1)]
Percent = Annotated[int, Meta(ge=0, le=100)]
Decimal = int | str
Text = Annotated[
    str,
    Meta(pattern=r"^[ -~]+\Z", max_length=1024, description="1 to 1024 printable ASCII characters"),
]


class Conf(Strict, frozen=True):
    def problems(self) -> Iterator[Problem]:
        """What its own fields' types cannot express."""
        return iter(())


def _check_decimal(name: str, value: Decimal | None, most: int) -> Iterator[Problem]:
    if value is None:
        return
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", str(value)) or float(value) > most:
        yield Problem((name,), f'must be from 0 to {most}; quote a fraction, as in "1.5"')


def check_period(path: FieldPath, text: str) -> Iterator[Problem]:
    if problems := list(check_duration(path, text, zero=False)):
        yield from problems
    elif durations.seconds(text) < 0.001:
        yield Problem(path, "must be at least 1ms")


def _chosen_block(conf: Conf, kind: str, block: str) -> Iterator[Problem]:
    if getattr(conf, block) is None:
        name = conf.__struct_encode_fields__[conf.__struct_fields__.index(block)]
        yield Problem((name,), f"is required when the type is {kind}")


class HttpTimeouts(Conf, frozen=True):
    request_timeout: Duration | None = None
    stream_idle_timeout: Duration | None = None
    max_stream_duration: Duration | None = None
    max_connection_duration: Duration | None = None
    request_headers_timeout: Duration | None = None


class Timeout(Conf, frozen=True):
    connection_timeout: Period | None = None
    idle_timeout: Duration | None = None
    http: HttpTimeouts = HttpTimeouts()

    def problems(self) -> Iterator[Problem]:
        if self == Timeout():
            yield Problem((), "needs at least one timeout")


class BackOff(Conf, frozen=True):
    base_interval: Period | None = None
    max_interval: Period | None = None


class ResetHeader(Conf, frozen=True):
    name: HeaderName
    format: Literal["Seconds", "UnixTimestamp"]


class RateLimitedBackOff(Conf, frozen=True):
    reset_headers: tuple[ResetHeader, ...] = ()
    max_interval: Period | None = None


class HeaderMatch(Conf, frozen=True):
    name: HeaderName
    value: HeaderValue | None = None
    type: Literal["Exact", "Prefix", "RegularExpression", "Present", "Absent"] = "Exact"

    def problems(self) -> Iterator[Problem]:
        takes_value = self.type not in ("Present", "Absent")
        if takes_value != (self.value is not None):
            yield Problem(
                ("value",), f"{self.type} {'needs a' if takes_value else 'takes no'} value"
            )
        elif self.type == "RegularExpression":
            yield from regex.check(("value",), self.value or "")


class HostSelection(Conf, frozen=True):
    # Endpoints carry no tags here, so there is no OmitHostsWithTags.
    predicate: Literal["OmitPreviousHosts", "OmitPreviousPriorities"]
    update_frequency: Annotated[int, Meta(ge=1, le=2**31 - 1)] = 2


HTTP_CONDITIONS = {
    "5xx": "5xx",
    "5XX": "5xx",
    "GatewayError": "gateway-error",
    "Reset": "reset",
    "Retriable4xx": "retriable-4xx",
    "ConnectFailure": "connect-failure",
    "EnvoyRatelimited": "envoy-ratelimited",
    "RefusedStream": "refused-stream",
    "Http3PostConnectFailure": "http3-post-connect-failure",
}
HTTP_METHODS = {
    f"HttpMethod{method.title()}": method
    for method in ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE")
}
GRPC_CONDITIONS = {
    "Canceled": "cancelled",
    "DeadlineExceeded": "deadline-exceeded",
    "Internal": "internal",
    "ResourceExhausted": "resource-exhausted",
    "Unavailable": "unavailable",
}


class RequestRetry(Conf, frozen=True):
    num_retries: Count | None = None
    per_try_timeout: Duration | None = None
    back_off: BackOff | None = None
    rate_limited_back_off: RateLimitedBackOff | None = None
    retry_on: tuple[str, ...] = ()


class GrpcRetry(RequestRetry, frozen=True):
    def problems(self) -> Iterator[Problem]:
        for index, condition in enumerate(self.retry_on):
            if condition not in GRPC_CONDITIONS:
                yield Problem(("retryOn", index), f"must be one of {', '.join(GRPC_CONDITIONS)}")


class HttpRetry(RequestRetry, frozen=True):
    retriable_request_headers: tuple[HeaderMatch, ...] = ()
    retriable_response_headers: tuple[HeaderMatch, ...] = ()
    host_selection: tuple[HostSelection, ...] = ()
    host_selection_max_attempts: Count | None = None

    def problems(self) -> Iterator[Problem]:
        for index, condition in enumerate(self.retry_on):
            is_named = condition in HTTP_CONDITIONS or condition in HTTP_METHODS
            if not (is_named or re.fullmatch(r"[1-5][0-9][0-9]", condition)):
                names = ", ".join(HTTP_CONDITIONS)
                message = f'must be a status such as "503", HttpMethodGet or the like, or {names}'
                yield Problem(("retryOn", index), message)


class TcpRetry(Conf, frozen=True):
    max_connect_attempt: Positive | None = None


class Retry(Conf, frozen=True):
    tcp: TcpRetry = TcpRetry()
    http: HttpRetry | None = None
    grpc: GrpcRetry | None = None


class ConnectionLimits(Conf, frozen=True):
    max_connections: Count | None = None
    max_connection_pools: Positive | None = None
    max_pending_requests: Count | None = None
    max_retries: Count | None = None
    max_requests: Count | None = None


class Consecutive(Conf, frozen=True):
    consecutive: Positive | None = None


class SuccessRate(Conf, frozen=True):
    minimum_hosts: Count | None = None
    request_volume: Count | None = None
    standard_deviation_factor: Decimal | None = None

    def problems(self) -> Iterator[Problem]:
        return _check_decimal("standardDeviationFactor", self.standard_deviation_factor, 1_000_000)


class FailurePercentage(Conf, frozen=True):
    minimum_hosts: Count | None = None
    request_volume: Count | None = None
    threshold: Percent | None = None


class Detectors(Conf, frozen=True):
    total_failures: Consecutive | None = None
    gateway_failures: Consecutive | None = None
    local_origin_failures: Consecutive | None = None
    success_rate: SuccessRate | None = None
    failure_percentage: FailurePercentage | None = None


class OutlierDetection(Conf, frozen=True):
    disabled: bool = False
    interval: Period | None = None
    base_ejection_time: Period | None = None
    max_ejection_percent: Percent | None = None
    split_external_and_local_errors: bool | None = None
    healthy_panic_threshold: Decimal | None = None
    detectors: Detectors | None = None

    def problems(self) -> Iterator[Problem]:
        return _check_decimal("healthyPanicThreshold", self.healthy_panic_threshold, 100)


class CircuitBreaker(Conf, frozen=True):
    connection_limits: ConnectionLimits | None = None
    outlier_detection: OutlierDetection | None = None


class Named(Conf, frozen=True):
    name: HeaderName


class Cookie(Named, frozen=True):
    ttl: Duration | None = None
    path: Text | None = None


class SourceAddress(Conf, frozen=True):
    source_ip: bool = field(default=False, name="sourceIP")


class FilterState(Conf, frozen=True):
    key: Text


HASH_BLOCKS = {
    "Header": "header",
    "Cookie": "cookie",
    "Connection": "connection",
    "SourceIP": "connection",
    "QueryParameter": "query_parameter",
    "FilterState": "filter_state",
}


class HashPolicy(Conf, frozen=True):
    type: Literal["Header", "Cookie", "Connection", "SourceIP", "QueryParameter", "FilterState"]
    terminal: bool = False
    header: Named | None = None
    cookie: Cookie | None = None
    connection: SourceAddress | None = None
    query_parameter: Named | None = None
    filter_state: FilterState | None = None

    def problems(self) -> Iterator[Problem]:
        return _chosen_block(self, self.type, HASH_BLOCKS[self.type])


class LeastRequest(Conf, frozen=True):
    choice_count: Annotated[int, Meta(ge=2, le=2**32 - 1)] | None = None
    active_request_bias: Decimal | None = None

    def problems(self) -> Iterator[Problem]:
        return _check_decimal("activeRequestBias", self.active_request_bias, 1_000_000)


RingSize = Annotated[int, Meta(ge=1, le=8_000_000)]


class RingHash(Conf, frozen=True):
    hash_function: Literal["XXHash", "MurmurHash2"] = "XXHash"
    min_ring_size: RingSize | None = None
    max_ring_size: RingSize | None = None
    hash_policies: tuple[HashPolicy, ...] = ()


class Maglev(Conf, frozen=True):
    table_size: Annotated[int, Meta(ge=2, le=5_000_011)] | None = None
    hash_policies: tuple[HashPolicy, ...] = ()

    def problems(self) -> Iterator[Problem]:
        size = self.table_size
        if size and any(size % divisor == 0 for divisor in range(2, math.isqrt(size) + 1)):
            yield Problem(("tableSize",), "must be a prime number, such as 65537")


class Empty(Conf, frozen=True):
    pass


class LoadBalancer(Conf, frozen=True):
    type: Literal["RoundRobin", "LeastRequest", "RingHash", "Random", "Maglev"]
    round_robin: Empty = Empty()
    random: Empty = Empty()
    least_request: LeastRequest = LeastRequest()
    ring_hash: RingHash = RingHash()
    maglev: Maglev = Maglev()


class LocalityAwareness(Conf, frozen=True):
    # Every endpoint is in one zone here, so there is no localZone and no crossZone.
    disabled: bool = False


class LoadBalancing(Conf, frozen=True):
    load_balancer: LoadBalancer | None = None
    hash_policies: tuple[HashPolicy, ...] | None = None
    locality_awareness: LocalityAwareness | None = None


class TcpCheck(Conf, frozen=True):
    disabled: bool = False
    send: str = ""
    receive: tuple[Annotated[str, Meta(min_length=1)], ...] = ()


class Header(Conf, frozen=True):
    name: HeaderName
    value: HeaderValue

    def problems(self) -> Iterator[Problem]:
        if self.name.lower() == "host":
            yield Problem(("name",), "Envoy does not let a health check's Host be changed here")


class HeaderChanges(Conf, frozen=True):
    set: tuple[Header, ...] = ()
    add: tuple[Header, ...] = ()


class HttpCheck(Conf, frozen=True):
    disabled: bool = False
    path: Annotated[
        str, Meta(pattern=r"^/[!-~]*\Z", max_length=1024, description="a path that begins with /")
    ] = "/"
    request_headers_to_add: HeaderChanges = HeaderChanges()
    expected_statuses: tuple[Annotated[int, Meta(ge=100, le=599)], ...] = ()


class GrpcCheck(Conf, frozen=True):
    disabled: bool = False
    service_name: Text | None = None
    authority: Text | None = None


class HealthCheck(Conf, frozen=True):
    # There is no eventLogPath: it would let any policy's author write files on a proxy's host.
    interval: Period = "1m"
    timeout: Period = "15s"
    unhealthy_threshold: Positive = 5
    healthy_threshold: Positive = 1
    initial_jitter: Duration | None = None
    interval_jitter: Duration | None = None
    interval_jitter_percent: Percent | None = None
    no_traffic_interval: Period | None = None
    reuse_connection: bool | None = None
    always_log_health_check_failures: bool | None = None
    healthy_panic_threshold: Decimal | None = None
    fail_traffic_on_panic: bool = False
    tcp: TcpCheck | None = None
    http: HttpCheck | None = None
    grpc: GrpcCheck | None = None

    def problems(self) -> Iterator[Problem]:
        return _check_decimal("healthyPanicThreshold", self.healthy_panic_threshold, 100)


CONFS: dict[str, type[Conf]] = {
    "MeshTimeout": Timeout,
    "MeshRetry": Retry,
    "MeshCircuitBreaker": CircuitBreaker,
    "MeshHealthCheck": HealthCheck,
    "MeshLoadBalancingStrategy": LoadBalancing,
}
