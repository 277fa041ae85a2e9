"""Asks the stack whether it is up. These calls block, and load no HTTP library of any weight."""

import http.client
import re
from contextlib import closing

import msgspec

from holdshort.cli.up.plan import Plan
from holdshort.contracts.components import Component
from holdshort.contracts.health import OverallVerdict
from holdshort.runtime.settings import Address

_PATIENCE_SECONDS = 2


def obstacle(plan: Plan) -> str | None:
    """What is not ready yet.

    Only our own components count: any other that is required needs the bus's address first.
    """
    try:
        verdict = msgspec.json.decode(_get(plan.health, "/health"), type=OverallVerdict)
    except msgspec.DecodeError:
        return Component.HEALTH_AGGREGATOR
    for component in Component:
        summary = verdict.components.get(component)
        if not (summary and summary.ready):
            return f"{component}: {summary.message}" if summary else component
    return None if _is_live(plan.envoy_admin) else "envoy"


def listening_ports(admin: Address) -> list[int] | None:
    """Those of an Envoy's listeners. None while it is down, or has yet to get its configuration."""
    if not _is_live(admin):
        return None
    # A line is NAME::HOST:PORT. The probes' listener has no port.
    if not (lines := _get(admin, "/listeners")):
        return None
    return [int(port) for port in re.findall(rb"(?m)^port/.*:(\d+)$", lines)]


def _is_live(admin: Address) -> bool:
    return _get(admin, "/ready").strip() == b"LIVE"


def _get(address: Address, path: str) -> bytes:
    connection = http.client.HTTPConnection(address.host, address.port, _PATIENCE_SECONDS)
    try:
        with closing(connection):
            connection.request("GET", path)
            return connection.getresponse().read()
    except (OSError, http.client.HTTPException):
        return b""
