"""The gRPC server of the aggregated delta discovery service."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import grpc

from holdshort.runtime.errors import listening_on
from holdshort.runtime.settings import Address
from holdshort.xds.core import protos

Send = Callable[[bytes], Awaitable[None]]
# Serves one stream, given its requests, the peer's address, and the way to answer. It raises
# ValueError to turn the proxy away.
StreamHandler = Callable[[AsyncIterator[Any], str, Send], Coroutine[Any, Any, None]]

_SERVICE = "envoy.service.discovery.v3.AggregatedDiscoveryService"
_OPTIONS = [
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", 64 * 1024 * 1024),
    # A proxy that has vanished must not hold its routes' verdicts for long.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
]


def check_free(address: Address) -> None:
    """gRPC does not say why it cannot listen."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    with listening_on(address):
        socket.create_server((address.host, address.port), family=family).close()


@asynccontextmanager
async def serving(address: Address, handler: StreamHandler) -> AsyncIterator[None]:
    async def stream(
        requests: AsyncIterator[Any], context: grpc.aio.ServicerContext[Any, bytes]
    ) -> None:
        try:
            await handler(requests, context.peer().partition(":")[2], context.write)
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    request = protos.message("service.discovery.v3.DeltaDiscoveryRequest")
    method: Any = grpc.stream_stream_rpc_method_handler(stream, request.FromString)
    handlers = grpc.method_handlers_generic_handler(_SERVICE, {"DeltaAggregatedResources": method})
    server = grpc.aio.server(handlers=[handlers], options=_OPTIONS)
    check_free(address)
    server.add_insecure_port(str(address))
    await server.start()
    try:
        yield
    finally:
        await asyncio.shield(server.stop(grace=None))
