"""The gRPC server of delta ADS, HDS and LRS, with mTLS where there are credentials."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import grpc

from holdshort.contracts.authz import HOPS_HEADER, THROUGH_A_GATEWAY
from holdshort.contracts.identities import Identity
from holdshort.runtime.credentials import AUTHORITY, CERTIFICATE, KEY, Credentials
from holdshort.runtime.errors import listening_on
from holdshort.runtime.settings import Address
from holdshort.xds.core.ads.requests import DiscoveryRequest, Node
from holdshort.xds.core.observation.hds import HealthReport
from holdshort.xds.core.observation.lrs import LoadReport

log = logging.getLogger(__name__)


class _Request(Protocol):
    @property
    def node(self) -> Node: ...


R = TypeVar("R", bound=_Request)
Send = Callable[[bytes], Awaitable[None]]
# Serves one stream, given its requests, the peer's address, and the way to answer. It raises
# ValueError or UnavailableError to turn the proxy away.
StreamHandler = Callable[[AsyncIterator[R], str, Send], Coroutine[Any, Any, None]]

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


class Handlers(NamedTuple):
    ads: StreamHandler[DiscoveryRequest]
    hds: StreamHandler[HealthReport]
    lrs: StreamHandler[LoadReport]


class UnavailableError(Exception):
    """The proxy should try again, or elsewhere."""


class _WrongNodeError(Exception):
    """The certificate is not that of the node which the proxy says it is."""


def check_free(address: Address) -> None:
    """gRPC does not say why it cannot listen."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    with listening_on(address):
        socket.create_server((address.host, address.port), family=family).close()


@asynccontextmanager
async def serving(
    address: Address, handlers: Handlers, credentials: Path | None = None
) -> AsyncIterator[None]:
    """With credentials, a proxy is served only as the node that its certificate names."""
    mtls = credentials is not None
    methods = {
        "discovery.v3.AggregatedDiscoveryService": {
            "DeltaAggregatedResources": _method(handlers.ads, DiscoveryRequest.decode, mtls)
        },
        "health.v3.HealthDiscoveryService": {
            "StreamHealthCheck": _method(handlers.hds, HealthReport.decode, mtls)
        },
        "load_stats.v3.LoadReportingService": {
            "StreamLoadStats": _method(handlers.lrs, LoadReport.decode, mtls)
        },
    }
    services = [
        grpc.method_handlers_generic_handler(f"envoy.service.{name}", its)
        for name, its in methods.items()
    ]
    server = grpc.aio.server(handlers=services, options=_OPTIONS)
    check_free(address)
    if credentials:
        server.add_secure_port(str(address), _mtls(credentials))
    else:
        server.add_insecure_port(str(address))
    await server.start()
    try:
        yield
    finally:
        await asyncio.shield(server.stop(grace=None))


def _method(handler: StreamHandler[R], decode: Callable[[bytes], R], mtls: bool) -> Any:
    async def stream(
        requests: AsyncIterator[R], context: grpc.aio.ServicerContext[Any, bytes]
    ) -> None:
        peer = context.peer().partition(":")[2]
        if any(name == HOPS_HEADER for name, _ in context.invocation_metadata() or ()):
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, THROUGH_A_GATEWAY)
        try:
            if mtls:
                requests = await _authorized(requests, context.peer_identities() or ())
            await handler(requests, peer, context.write)
        except _WrongNodeError as error:
            log.warning("turned away the proxy at %s: %s", peer, error)
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        except UnavailableError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    return grpc.stream_stream_rpc_method_handler(stream, decode)


def _mtls(folder: Path) -> grpc.ServerCredentials:
    Credentials.read(folder).for_server()  # gRPC does not say what is wrong with a file
    authority, certificate, key = ((folder / n).read_bytes() for n in (AUTHORITY, CERTIFICATE, KEY))
    return grpc.ssl_server_credentials([(key, certificate)], authority, require_client_auth=True)


async def _authorized(requests: AsyncIterator[R], names: Iterable[bytes]) -> AsyncIterator[R]:
    """The same requests. Only the first one's node counts, here and in the handler."""
    if (first := await anext(requests, None)) is None:
        return requests
    identity = Identity.among(name.decode(errors="replace") for name in names)
    if identity is None or identity.node != first.node.id:
        holder = identity.label if identity else "nobody known"
        raise _WrongNodeError(f"a certificate of {holder} is not for {first.node.id[:200]!r}")

    async def all_of_them() -> AsyncIterator[R]:
        yield first
        async for request in requests:
            yield request

    return all_of_them()
