"""The health view over HTTP."""

import asyncio
import time

from aiohttp import web

from holdshort.contracts.health import OverallVerdict
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.timestamps import timestamp
from holdshort.health_aggregator.core.view import Demands, View
from holdshort.runtime.reporter import Reporter
from holdshort.runtime.web import json_response


class Endpoints:
    def __init__(self, view: View, own_health: Reporter, current: asyncio.Event) -> None:
        self._view = view
        self._own_health = own_health
        self._current = current

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/health", self._health)]

    async def _health(self, request: web.Request) -> web.Response:
        query = request.query
        demands = Demands(
            bundles=_is_on(query.get("bundles", query.get("bundle"))),
            plugins=_is_on(query.get("plugins")),
            excluded=query.getall("exclude-plugin", ()),
        )
        group = query.get("group")
        verdict = self._blindness() or (
            self._view.overall(time.time(), demands)
            if group is None
            else self._view.group(group, time.time(), demands)
        )
        response = json_response(verdict, 200 if verdict.ready else 503)
        response.headers["Cache-Control"] = "no-store"
        return response

    def _blindness(self) -> OverallVerdict | None:
        if self._current.is_set():
            return None
        own = self._own_health.current
        reason = own.reason or RuntimeReason.CATCHING_UP
        message = own.message or "catching up with the bus"
        return OverallVerdict.blind(reason, message, timestamp(time.time()))


def _is_on(parameter: str | None) -> bool:
    return parameter is not None and parameter.lower() != "false"
