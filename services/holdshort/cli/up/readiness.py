"""Asks the stack whether it is up. These calls block, and load no HTTP library of any weight."""

import http.client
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
    return None if _get(plan.envoy_admin, "/ready").strip() == b"LIVE" else "envoy"


def _get(address: Address, path: str) -> bytes:
    connection = http.client.HTTPConnection(address.host, address.port, _PATIENCE_SECONDS)
    try:
        with closing(connection):
            connection.request("GET", path)
            return connection.getresponse().read()
    except (OSError, http.client.HTTPException):
        return b""
