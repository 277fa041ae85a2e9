"""The defaults that keep requests from a failing endpoint, where no policy of Kuma's says more."""

from collections.abc import Callable

from holdshort.contracts.durations import SECOND
from holdshort.xds.core.envoy import protos
from holdshort.xds.core.envoy.protos import Fields

_FAILURES_TO_EJECT = 3
# Where the only endpoint that is not ejected dies, one request can see it ejected and go on.
TRIES = _FAILURES_TO_EJECT + 2

# Envoy's own limit is three retries at once, which the death of one endpoint exceeds.
CONCURRENT_RETRIES = 1024

# With a smaller share left, Envoy uses them all again. Without such a floor, a client that can
# provoke errors could have all traffic sent to one endpoint.
PANIC_PERCENT = 20

OUTLIER_DETECTION: Fields = {
    "split_external_local_origin_errors": True,
    "consecutive_local_origin_failure": {"value": _FAILURES_TO_EJECT},
    "consecutive_5xx": {"value": 5},
    "enforcing_success_rate": {"value": 0},
    "enforcing_local_origin_success_rate": {"value": 0},
    "interval": protos.duration(5 * SECOND),
    "base_ejection_time": protos.duration(5 * SECOND),
    "max_ejection_time": protos.duration(30 * SECOND),
    "max_ejection_percent": {"value": 100},
}


def other_hosts(extension: Callable[[str, str, Fields], Fields] = protos.extension) -> Fields:
    """A retry host predicate. A bootstrap needs its own form of `extension`."""
    return extension(
        "envoy.retry_host_predicates.previous_hosts",
        "extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate",
        {},
    )


def retry_policy() -> Fields:
    """Only for requests of which the backend has seen nothing, so any method is safe."""
    return {
        "retry_on": "connect-failure,refused-stream,reset-before-request",
        "num_retries": {"value": TRIES - 1},
        "retry_host_predicate": [other_hosts()],
        "host_selection_retry_max_attempts": TRIES,
    }
