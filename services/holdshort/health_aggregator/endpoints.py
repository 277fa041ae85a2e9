"""The health view over HTTP: `/health` for programs, and the dashboard for people."""

import asyncio
import time
from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler

from holdshort.contracts.health import OverallVerdict
from holdshort.contracts.inspection import TRAFFIC_SECONDS, TRAFFIC_STEP_SECONDS
from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.timestamps import timestamp
from holdshort.health_aggregator.core import browsing
from holdshort.health_aggregator.core.view import HealthOptions, View
from holdshort.health_aggregator.inspections import Inspections
from holdshort.runtime.reporter import Reporter
from holdshort.runtime.web import json_response

_FILES = {
    "/": ("index.html", "text/html"),
    "/dashboard.css": ("dashboard.css", "text/css"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
    "/render.js": ("render.js", "text/javascript"),
    "/elements.js": ("elements.js", "text/javascript"),
    "/inspection.js": ("inspection.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
}


class Endpoints:
    def __init__(
        self, view: View, own_health: Reporter, current: asyncio.Event, inspections: Inspections
    ) -> None:
        self._inspections = inspections
        self._view = view
        self._own_health = own_health
        self._current = current

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/health", self._health),
            web.get("/dashboard/summary", self._summary),
            web.get("/dashboard/resources", self._page),
            web.get("/dashboard/resource", self._detail),
            web.get("/dashboard/inspection", self._inspection),
            *(web.get(path, _file(*served)) for path, served in _FILES.items()),
        ]

    async def _health(self, request: web.Request) -> web.Response:
        query = request.query
        options = HealthOptions(
            bundles=_is_on(query.get("bundles", query.get("bundle"))),
            gateways=_is_on(query.get("gateways")),
            plugins=_is_on(query.get("plugins")),
            excluded=query.getall("exclude-plugin", ()),
        )
        group = query.get("group")
        verdict = self._unavailable() or (
            self._view.overall(time.time(), options)
            if group is None
            else self._view.group(group, time.time(), options)
        )
        return _json(verdict, 200 if verdict.ready else 503)

    async def _summary(self, _: web.Request) -> web.Response:
        if unavailable := self._unavailable():
            return _json(unavailable, 503)
        view, now = self._view, time.time()
        overall, causes = view.overall_with_roots(now)
        return _json(
            {
                "overall": overall,
                "cause_keys": [str(key) for key in causes],
                "components": [
                    view.component(name, now) for name in sorted(view.registry.components)
                ],
                "groups": [view.group(name, now) for name in view.groups],
                # The page asks for resources again only when this differs.
                "generation": f"{self._own_health.boot}.{view.resources.generation}",
            }
        )

    async def _page(self, request: web.Request) -> web.Response:
        query = request.query
        try:
            offset = int(query.get("offset", "0"))
        except ValueError:
            raise web.HTTPBadRequest(text="offset must be a whole number") from None
        search, state = query.get("search", "")[:200], query.get("state", "")
        return _json(browsing.page(self._view.resources, search, state, offset))

    async def _detail(self, request: web.Request) -> web.Response:
        return _json(browsing.detail(self._view.resources, _key(request), time.time()))

    async def _inspection(self, request: web.Request) -> web.Response:
        found = await self._inspections.ask(_key(request) if "key" in request.query else None)
        window = {"now": time.time(), "seconds": TRAFFIC_SECONDS, "step": TRAFFIC_STEP_SECONDS}
        return _json({"found": found, "window": window})

    def _unavailable(self) -> OverallVerdict | None:
        if self._current.is_set():
            return None
        own = self._own_health.current
        reason = own.reason or RuntimeReason.CATCHING_UP
        message = own.message or "catching up with the bus"
        return OverallVerdict.blind(reason, message, timestamp(time.time()))


def _key(request: web.Request) -> Key:
    try:
        return Key.parse(request.query.get("key", ""))
    except ValueError as error:
        raise web.HTTPBadRequest(text=str(error)) from None


def _file(name: str, content_type: str) -> Handler:
    text = (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")

    async def serve(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type, headers=_HEADERS)

    return serve


def _json(value: object, status: int = 200) -> web.Response:
    response = json_response(value, status)
    response.headers.update(_HEADERS)
    return response


def _is_on(parameter: str | None) -> bool:
    return parameter is not None and parameter.lower() != "false"
