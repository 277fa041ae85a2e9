"""A real gRPC server and client. Their messages are plain bytes, so they need no generated code."""

import asyncio
import contextlib
import json
from dataclasses import dataclass

import grpc

from tests.support.ports import free_port


class GrpcBackend(grpc.GenericRpcHandler):
    """Answers any method with an echo in JSON, but for these.

    `Chat` greets, and then echoes each message as it comes. `Watch` streams the `news`.
    `Fail` ends with ALREADY_EXISTS.
    """

    def __init__(self, name):
        self.name = name
        self.port = free_port()
        self.calls = []
        self.news = asyncio.Queue()

    def service(self, details):
        async def echo(message, context):
            metadata = {}
            for name, value in context.invocation_metadata():
                metadata[name] = f"{metadata[name]},{value}" if name in metadata else value
            seen = {"backend": self.name, "method": details.method, "metadata": metadata}
            self.calls.append(seen | {"message": message.decode()})
            if details.method.endswith("/Fail"):
                await context.abort(grpc.StatusCode.ALREADY_EXISTS, "it is there")
            await context.send_initial_metadata([("x-secret", "1"), ("x-kept", "1")])
            return json.dumps(seen).encode()

        async def chat(messages, context):
            yield b"hello"
            async for message in messages:
                yield message

        async def watch(message, context):
            yield b"first"
            while True:
                yield await self.news.get()

        if details.method.endswith("/Watch"):
            return grpc.unary_stream_rpc_method_handler(watch)
        if details.method.endswith("/Chat"):
            return grpc.stream_stream_rpc_method_handler(chat)
        return grpc.unary_unary_rpc_method_handler(echo)


@contextlib.asynccontextmanager
async def grpc_backend(name):
    backend = GrpcBackend(name)
    server = grpc.aio.server(handlers=[backend])
    server.add_insecure_port(f"127.0.0.1:{backend.port}")
    await server.start()
    try:
        yield backend
    finally:
        await server.stop(None)


def channel(port, authority=None, trusting=None):
    """`trusting` is an authority's certificate in PEM, for TLS."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    options += [("grpc.default_authority", authority)] if authority else []
    if trusting:
        credentials = grpc.ssl_channel_credentials(trusting)
        return grpc.aio.secure_channel(f"127.0.0.1:{port}", credentials, options)
    return grpc.aio.insecure_channel(f"127.0.0.1:{port}", options)


@dataclass
class Reply:
    code: str
    details: str
    headers: dict
    echo: dict | None = None


async def call_on(opened, method, metadata=None, message=b""):
    made = opened.unary_unary(method)(message, metadata=[*(metadata or {}).items()], timeout=20)
    try:
        echo = json.loads(await made)
    except grpc.aio.AioRpcError as error:
        return Reply(error.code().name, error.details(), dict(list(error.trailing_metadata())))
    return Reply("OK", "", dict(list(await made.initial_metadata())), echo)


async def call(port, method, metadata=None, message=b"", **options):
    """One unary call to a loopback port, on a connection of its own."""
    async with channel(port, **options) as opened:
        return await call_on(opened, method, metadata, message)
