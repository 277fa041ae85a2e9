"""The answer on `query.inspect`: what one xds has to show on the dashboard.

The request's body is a route's `<kind>.<namespace>.<name>`, or empty for proxies and certificates.
"""

from collections.abc import Iterable

from msgspec import Struct

from holdshort.contracts.health import State
from holdshort.contracts.records import ProxyStatus

TRAFFIC_SECONDS = 300
TRAFFIC_STEP_SECONDS = 5

# Requests and errors, by the second at which each step began.
Traffic = dict[int, tuple[int, int]]


def summed(each: Iterable[Traffic]) -> Traffic:
    total: Traffic = {}
    for traffic in each:
        for step, (requests, errors) in traffic.items():
            more, more_errors = total.get(step, (0, 0))
            total[step] = requests + more, errors + more_errors
    return total


class EndpointStatus(Struct, frozen=True):
    address: str
    state: State | None  # None if no proxy has tried it
    error: str = ""


class BackendStatus(Struct, frozen=True):
    name: str  # its kind, namespace and name, and the part in use
    endpoints: list[EndpointStatus]  # those that fail come first
    left_out: int


class RouteStatus(Struct, frozen=True):
    hosts: list[str]
    matches: list[str]
    backends: list[BackendStatus]
    traffic: Traffic  # its backends'


class CertificateStatus(Struct, frozen=True):
    secret: str  # its key's tokens
    names: tuple[str, ...]
    expires_at: str
    state: State


class Inspection(Struct, frozen=True):
    proxies: list[ProxyStatus] = []
    certificates: list[CertificateStatus] = []  # the first to expire come first
    route: RouteStatus | None = None
