"""The HTTP server of a service that has pages of its own beside the probes."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from holdshort.contracts.authz import HOPS_HEADER
from holdshort.runtime.errors import listening_on
from holdshort.runtime.probes import NOT_THROUGH_A_GATEWAY, Answer, Pages
from holdshort.runtime.settings import Address


def json_response(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


@asynccontextmanager
async def serving(
    app: web.Application, address: Address, tls: ssl.SSLContext | None = None, **options: Any
) -> AsyncIterator[None]:
    """`options` are those of aiohttp's request handler, such as `max_field_size`."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, **options)
    await runner.setup()
    try:
        with listening_on(address):
            await web.TCPSite(runner, address.host, address.port, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def application(pages: Pages) -> web.Application:
    """One that has the probes, and refuses every request that came through a gateway."""

    async def probe(request: web.Request) -> web.Response:
        return _response(pages[request.path]())

    app = web.Application(middlewares=[_not_through_a_gateway])
    app.add_routes(web.get(path, probe) for path in pages)
    return app


@web.middleware
async def _not_through_a_gateway(request: web.Request, handler: Handler) -> web.StreamResponse:
    if HOPS_HEADER in request.headers:
        return _response(NOT_THROUGH_A_GATEWAY)
    return await handler(request)


def _response(answer: Answer) -> web.Response:
    headers = {"Content-Type": answer.content_type}
    return web.Response(status=answer.status, body=answer.body, headers=headers)
