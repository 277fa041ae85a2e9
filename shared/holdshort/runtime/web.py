"""The HTTP server, with the liveness and readiness probes and metrics that every service has."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler

from holdshort.contracts.authz import HOPS_HEADER, THROUGH_A_GATEWAY
from holdshort.runtime.errors import listening_on
from holdshort.runtime.reporter import Reporter
from holdshort.runtime.settings import Address


def json_response(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


@asynccontextmanager
async def serving(app: web.Application, address: Address, **options: Any) -> AsyncIterator[None]:
    """`options` are those of aiohttp's request handler, such as `max_field_size`."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, **options)
    await runner.setup()
    try:
        with listening_on(address):
            await web.TCPSite(runner, address.host, address.port).start()
        yield
    finally:
        await runner.cleanup()


@web.middleware
async def _not_through_a_gateway(request: web.Request, handler: Handler) -> web.StreamResponse:
    if HOPS_HEADER in request.headers:
        return web.Response(status=403, text=f"{THROUGH_A_GATEWAY}\n")
    return await handler(request)


def probes(health: Reporter) -> web.Application:
    async def livez(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        report = health.current
        return json_response(report, 200 if report.state.ready else 503)

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    app = web.Application(middlewares=[_not_through_a_gateway])
    app.add_routes(
        [web.get("/livez", livez), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    )
    return app
