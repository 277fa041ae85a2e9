"""MeshRetry."""

from holdshort.contracts import durations
from holdshort.contracts.kinds.kuma.confs import (
    GRPC_CONDITIONS,
    HTTP_CONDITIONS,
    HTTP_METHODS,
    BackOff,
    HeaderMatch,
    HttpRetry,
    RateLimitedBackOff,
    Retry,
)
from holdshort.contracts.routes import Protocol
from holdshort.xds.core.envoy import protos
from holdshort.xds.core.envoy.policies import failover
from holdshort.xds.core.envoy.policies.values import duration, present, wrapped
from holdshort.xds.core.envoy.protos import Fields

_HTTP_DEFAULT = "gateway-error,connect-failure,refused-stream"
_GRPC_DEFAULT = (
    "cancelled,connect-failure,gateway-error,refused-stream,reset,resource-exhausted,unavailable"
)
_RESET_FORMATS = {"Seconds": "SECONDS", "UnixTimestamp": "UNIX_TIMESTAMP"}


def policy(conf: Retry, protocol: Protocol) -> Fields | None:
    """A RetryPolicy. It replaces the virtual host's default, so an empty one turns that off."""
    if (retry := conf.grpc if protocol is Protocol.GRPC else conf.http) is None:
        return None
    if retry.num_retries == 0:
        return {}
    fields = present(
        num_retries=wrapped(retry.num_retries),
        per_try_timeout=duration(retry.per_try_timeout),
        retry_back_off=_back_off(retry.back_off),
        rate_limited_retry_back_off=_rate_limited(retry.rate_limited_back_off),
    )
    if isinstance(retry, HttpRetry):
        return fields | _conditions(retry) | _host_selection(retry)
    named = ",".join(GRPC_CONDITIONS[condition] for condition in retry.retry_on)
    return fields | {"retry_on": named or _GRPC_DEFAULT}


def _back_off(conf: BackOff | None) -> Fields | None:
    if conf is None:
        return None
    base = conf.base_interval or "25ms"
    longest = conf.max_interval and max(base, conf.max_interval, key=durations.nanoseconds)
    return present(base_interval=duration(base), max_interval=duration(longest))


def _rate_limited(conf: RateLimitedBackOff | None) -> Fields | None:
    if conf is None or not conf.reset_headers:
        return None
    headers = [{"name": h.name, "format": _RESET_FORMATS[h.format]} for h in conf.reset_headers]
    return present(reset_headers=headers, max_interval=duration(conf.max_interval))


def _conditions(retry: HttpRetry) -> Fields:
    named = [HTTP_CONDITIONS[one] for one in retry.retry_on if one in HTTP_CONDITIONS]
    statuses = [int(one) for one in retry.retry_on if one.isdigit()]
    methods = [HeaderMatch(":method", HTTP_METHODS[m]) for m in retry.retry_on if m in HTTP_METHODS]
    conditions = named or [_HTTP_DEFAULT]
    if statuses:
        conditions.append("retriable-status-codes")
    if retry.retriable_response_headers:
        conditions.append("retriable-headers")  # without which Envoy would not look at them
    return {
        "retry_on": ",".join(conditions),
        "retriable_status_codes": statuses,
        "retriable_request_headers": list(
            map(_header, (*methods, *retry.retriable_request_headers))
        ),
        "retriable_headers": list(map(_header, retry.retriable_response_headers)),
    }


def _header(match: HeaderMatch) -> Fields:
    if match.type in ("Present", "Absent"):
        return {"name": match.name, "present_match": match.type == "Present"}
    if match.type == "RegularExpression":
        return {"name": match.name, "string_match": {"safe_regex": {"regex": match.value}}}
    return {"name": match.name, "string_match": {match.type.lower(): match.value}}


def _host_selection(retry: HttpRetry) -> Fields:
    fields = present(host_selection_retry_max_attempts=retry.host_selection_max_attempts)
    for selection in retry.host_selection:
        if selection.predicate == "OmitPreviousHosts":
            fields["retry_host_predicate"] = [failover.other_hosts()]
        else:
            fields["retry_priority"] = protos.extension(
                "envoy.retry_priorities.previous_priorities",
                "extensions.retry.priority.previous_priorities.v3.PreviousPrioritiesConfig",
                {"update_frequency": selection.update_frequency},
            )
    return fields
