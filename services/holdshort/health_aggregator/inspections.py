"""Asks every copy of xds what the dashboard shows beside verdicts, and joins their answers."""

import contextlib

import msgspec
from msgspec.structs import replace

from holdshort.contracts import subjects
from holdshort.contracts.components import Component
from holdshort.contracts.inspection import BackendStatus, Inspection, RouteStatus, summed
from holdshort.contracts.keys import Key
from holdshort.health_aggregator.core.view import View
from holdshort.runtime.bus import Bus
from holdshort.runtime.errors import BusError

_ANSWER_SECONDS = 1


class Inspections:
    def __init__(self, bus: Bus, view: View) -> None:
        self._bus = bus
        self._registry = view.registry

    async def ask(self, route: Key | None) -> Inspection | None:
        """None if no xds answers."""
        replicas = self._registry.components[Component.XDS].replicas.values()
        expected = sum(replica.live and replica.status.ready for replica in replicas)
        if not (expected and (connection := self._bus.connection)):
            return None
        body = str(route or "").encode()
        with contextlib.suppress(BusError, ValueError):
            answers = await connection.request_all(
                subjects.INSPECT_QUERY, body, expected, _ANSWER_SECONDS
            )
            if each := [msgspec.json.decode(one, type=Inspection) for one in answers]:
                routes = [one.route for one in each if one.route]
                proxies = [proxy for one in each for proxy in one.proxies]
                return Inspection(
                    proxies, each[0].certificates, _joined(routes) if routes else None
                )
        return None


def _joined(routes: list[RouteStatus]) -> RouteStatus:
    """Each copy has the traffic and the probes of its own proxies."""
    traffic = summed(route.traffic for route in routes)
    every = [backend for route in routes for backend in route.backends]
    backends = [
        max((one for one in every if one.name == first.name), key=_knowledge)
        for first in routes[0].backends
    ]
    return replace(routes[0], backends=backends, traffic=traffic)


def _knowledge(backend: BackendStatus) -> tuple[int, int]:
    endpoints = backend.endpoints
    return sum(bool(one.error) for one in endpoints), sum(bool(one.state) for one in endpoints)
