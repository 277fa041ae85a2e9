"""Documents for listeners beyond plain HTTP, and peers that speak TCP and TLS."""

import asyncio
import contextlib
import ssl

import trustme

from tests.support.documents import GATEWAY_API, document, gateway, listener
from tests.support.envoy import fetch
from tests.support.ports import free_port

EVERYONE = {"namespaces": {"from": "All"}}


def default_gateway(*listeners, **spec):
    """It overrides the implied one, and admits the routes of every namespace."""
    opened = ({"allowedRoutes": EVERYONE} | one for one in listeners)
    made = gateway("gateway", *opened, namespace="default")
    return made | {"spec": made["spec"] | spec}


async def backend_at(port, host=None, **options):
    answer = await fetch(port, host=host, **options)
    return answer.echo["backend"] if answer.status == 200 else answer.status


def listener_set(name, *listeners, namespace="shop"):
    spec = {"parentRef": {"name": "gateway", "namespace": "default"}, "listeners": list(listeners)}
    return document(GATEWAY_API, "ListenerSet", name, namespace, spec=spec)


def on_set(name, **more):
    return [{"kind": "ListenerSet", "name": name, **more}]


def tls_listener(port, name="tls", certificate=None, **fields):
    """Without a certificate it passes TLS through."""
    tls = {"certificateRefs": [{"name": certificate}]} if certificate else {"mode": "Passthrough"}
    return listener(port, name, "TLS", tls=tls, **fields)


def stream_route(kind, name, *backends, namespace="shop", **spec):
    """A backend is a Service's name, or a whole backendRef."""
    refs = [{"name": one, "port": 80} if isinstance(one, str) else one for one in backends]
    spec = {"rules": [{"backendRefs": refs}], **spec}
    return document(GATEWAY_API, kind, name, namespace, spec=spec)


def authority_map(name, authority, namespace="default"):
    data = {"ca.crt": authority.cert_pem.bytes().decode()}
    return document("v1", "ConfigMap", name, namespace, data=data)


def trusting(authority, own=None):
    """A client's context, with a certificate of its own if one is given."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    if own:
        own.configure_cert(context)
    return context


class LineServer:
    """Answers each line with its own name and that line."""

    def __init__(self, name):
        self.name, self.port = name, free_port()

    async def answer(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while line := await reader.readline():
                writer.write(f"{self.name} ".encode() + line)


@contextlib.asynccontextmanager
async def line_server(name, certificate: trustme.LeafCert | None = None):
    context = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if certificate:
        certificate.configure_cert(context)
    backend = LineServer(name)
    server = await asyncio.start_server(backend.answer, "127.0.0.1", backend.port, ssl=context)
    with contextlib.closing(server):
        yield backend


@contextlib.asynccontextmanager
async def connected(port, host=None, trust=None):
    """Gives a function that says which line server answers, or None once nothing does."""
    reader, writer = await asyncio.open_connection(
        "127.0.0.1", port, ssl=trust, server_hostname=host
    )

    async def who():
        writer.write(b"hello\n")
        return (await reader.readline()).decode().removesuffix(" hello\n") or None

    try:
        yield who
    finally:
        writer.transport.abort()


async def who_answers(port, host=None, trust=None):
    try:
        async with connected(port, host, trust) as who:
            return await who()
    except OSError:
        return None
