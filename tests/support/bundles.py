"""Bundles, a server for them, and a proxy's view of the loader."""

import asyncio
import contextlib
import hashlib
import io
import json
from typing import NamedTuple

import aiohttp
from aiohttp import web
from yarl import URL

from holdshort.loader.core.archive import pack
from tests.support.ports import free_port


def rego(rules):
    return f"package envoy.authz\n\n{rules}\n"


def only(user):
    """A policy that allows the one user that `x-user` names."""
    header = 'input.attributes.request.http.headers["x-user"]'
    return rego(f'default allow := false\n\nallow if {header} == "{user}"')


ALLOW = rego("allow := true")
# Refuses, with its input as the body.
MIRROR = rego('allow := {"allowed": false, "body": json.marshal(input)}')


def tarball(files):
    """`files` maps names to text or bytes, or is the text of the one policy."""
    files = {"policy.rego": files} if isinstance(files, str) else files
    packed = io.BytesIO()
    pack(((n, c.encode() if isinstance(c, str) else c) for n, c in files.items()), packed)
    return packed.getvalue()


class BundleServer:
    """Serves `bundles` by name, with ETags and long polling. A handler may stand in for one."""

    def __init__(self, tls=None, host="127.0.0.1"):
        self.bundles = {}
        self.requests = []
        self.latency = 0
        self.host, self.port = host, free_port()
        self._tls = tls
        self._changed = asyncio.Event()

    async def __aenter__(self):
        server = web.Server(self._handle, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, self.host, self.port, ssl_context=self._tls).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def url(self, name):
        return f"{'https' if self._tls else 'http'}://{self.host}:{self.port}/{name}"

    def put(self, name, content):
        """Returns the URL. `content` is bytes, a handler, or what `tarball` takes."""
        self.bundles[name] = tarball(content) if isinstance(content, str | dict) else content
        self._changed.set()
        self._changed = asyncio.Event()
        return self.url(name)

    def hang(self, name):
        """Holds requests until the name is given content."""
        return self.put(name, None)

    def asked(self, name):
        return [request for request in self.requests if request.path == f"/{name}"]

    async def _handle(self, request):
        self.requests.append(request)
        name = request.path[1:]
        wait = int(request.headers.get("Prefer", "").partition("wait=")[2] or 0)
        await asyncio.sleep(self.latency)
        while self.bundles.get(name, b"") is None:
            await self._changed.wait()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait):
                while wait and self._etag(name) == request.headers.get("If-None-Match"):
                    await self._changed.wait()
        if name not in self.bundles:
            return web.Response(status=404)
        if callable(content := self.bundles[name]):
            return await content(request)
        if self._etag(name) == request.headers.get("If-None-Match"):
            return web.Response(status=304)
        headers = {
            "ETag": self._etag(name),
            "Content-Type": "application/vnd.openpolicyagent.bundles",
        }
        return web.Response(body=content, headers=headers)

    def _etag(self, name):
        content = self.bundles.get(name)
        return f'"{hashlib.sha256(content).hexdigest()}"' if isinstance(content, bytes) else "none"


class Reply(NamedTuple):
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)


async def fetch(url, method="GET", **options):
    """Sends the URL as it is written."""
    async with (
        aiohttp.ClientSession(max_field_size=100_000) as session,
        session.request(method, URL(url, encoded=True), allow_redirects=False, **options) as reply,
    ):
        return Reply(reply.status, reply.headers, await reply.text())
