"""An HTTP client for the Kubernetes API server: get, write and watch."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Mapping
from typing import Any

import aiohttp
import msgspec

from holdshort.kube.credentials import KubeCredentials
from holdshort.kube.errors import ApiUnavailableError, CredentialsError, StatusError
from holdshort.kube.nesting import shallow
from holdshort.kube.objects import Object, dig
from holdshort.runtime import telemetry

FIELD_MANAGER = "holdshort"
JSON = "application/json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

_CONNECT_SECONDS = 10
_RESPONSE_SECONDS = 35  # an admission webhook may take 30
# The API promises no bookmarks, so silence says nothing. TCP finds a dead peer, in about 25 s.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


def error_for(code: int, status: object = None, retry_after: str = "") -> Exception:
    if code in (401, 408, 429) or not 400 <= code < 500:
        seconds = min(int(retry_after), 60) if retry_after.isdecimal() else 0
        return ApiUnavailableError(f"the API server answered with status {code}", seconds)
    causes = dig(status, "details", "causes") or []
    return StatusError(
        code, tuple(str(field) for cause in causes if (field := dig(cause, "field")))
    )


class KubeClient:
    """Watches have their own connection pool, so that no number of them can stall a write."""

    def __init__(
        self, credentials: KubeCredentials, *, user_agent: str, max_requests: int, metric: str
    ) -> None:
        """`max_requests` limits concurrent requests, and `metric` names their counter."""
        self._credentials = credentials
        self._counter = telemetry.meter.create_counter(
            metric, description="Requests to the Kubernetes API server, by verb"
        )
        self._requests = _session(aiohttp.TCPConnector(limit=max_requests), user_agent)
        watches = aiohttp.TCPConnector(limit=0, force_close=True, socket_factory=_kept_alive)
        self._watches = _session(watches, user_agent)

    async def close(self) -> None:
        await self._requests.close()
        await self._watches.close()

    async def get(self, path: str, accept: str = JSON, **query: str) -> bytes:
        return await self._call("GET", path, {"Accept": accept}, params=query)

    async def find(self, path: str, accept: str = JSON, **query: str) -> bytes | None:
        try:
            return await self.get(path, accept, **query)
        except StatusError as error:
            if error.code == 404:
                return None
            raise

    async def write(self, method: str, path: str, body: Object, **query: str) -> bytes:
        content_type = "application/merge-patch+json" if method == "PATCH" else JSON
        query |= {} if method == "DELETE" else {"fieldManager": FIELD_MANAGER}
        headers = {"Content-Type": content_type}
        return await self._call(method, path, headers, params=query, data=msgspec.json.encode(body))

    async def patch(self, path: str, seen: Object, patch: Object) -> bytes:
        """Sends a merge patch, which fails with 409 if the object has changed since `seen`."""
        precondition = {"resourceVersion": seen["metadata"]["resourceVersion"]}
        conditional = patch | {"metadata": patch.get("metadata", {}) | precondition}
        return await self.write("PATCH", path, conditional)

    @contextlib.asynccontextmanager
    async def watch(
        self, path: str, accept: str, seconds: int, **query: str
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Yields one event a line, until the server ends the watch after about `seconds`."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        self._counter.add(1, {"verb": "watch"})
        async with self._open(
            self._watches, "GET", path, {"Accept": accept}, seconds + 3, params=query
        ) as response:
            yield _lines(response.content)

    async def _call(
        self, method: str, path: str, headers: Mapping[str, str], **options: Any
    ) -> bytes:
        self._counter.add(1, {"verb": method.lower()})
        async with self._open(
            self._requests, method, path, headers, _RESPONSE_SECONDS, **options
        ) as response:
            return shallow(await response.read())

    @contextlib.asynccontextmanager
    async def _open(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        headers: Mapping[str, str],
        read_timeout: float,
        **options: Any,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        cluster = self._credentials.cluster
        try:
            auth = await self._credentials.current()
            request = session.request(
                method,
                cluster.server.rstrip("/") + path,
                headers={**auth.headers, **headers},
                ssl=auth.tls,
                server_hostname=cluster.tls_server_name or None,
                proxy=cluster.proxy_url or None,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    sock_connect=_CONNECT_SECONDS, sock_read=read_timeout
                ),
                **options,
            )
            async with await _shielded(request) as response:
                if response.status == 401:
                    self._credentials.invalidate()
                if response.status >= 300:
                    retry_after = response.headers.get("Retry-After", "")
                    raise error_for(response.status, _status(await response.read()), retry_after)
                yield response
        except CredentialsError as error:
            raise ApiUnavailableError(str(error)) from None
        except TimeoutError:
            raise ApiUnavailableError("the API server has gone silent") from None
        except aiohttp.ClientConnectorError as error:
            raise ApiUnavailableError(f"cannot reach the API server: {error.os_error}") from None
        except (aiohttp.ClientError, OSError) as error:
            message = f"the connection to the API server failed ({type(error).__name__})"
            raise ApiUnavailableError(message) from None


async def _shielded(request: Awaitable[aiohttp.ClientResponse]) -> aiohttp.ClientResponse:
    """Closes a cancelled request once it is open, as uvloop fails on a cancelled handshake."""

    def discard(opened: asyncio.Future[aiohttp.ClientResponse]) -> None:
        if not opened.cancelled() and opened.exception() is None:
            opened.result().close()

    opening = asyncio.ensure_future(request)
    try:
        return await asyncio.shield(opening)
    except asyncio.CancelledError:
        opening.add_done_callback(discard)
        raise


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if option := getattr(socket, name, None):  # macOS lacks the first
            made.setsockopt(socket.IPPROTO_TCP, option, value)
    return made


def _session(connector: aiohttp.TCPConnector, user_agent: str) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": user_agent, "Accept": JSON},
    )


def _status(body: bytes) -> object:
    try:
        return msgspec.json.decode(body)
    except ValueError:  # a kind that is not installed gets plain text
        return None


async def _lines(content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """Splits lines itself, because aiohttp's reader refuses one as long as a large object."""
    rest = b""
    async for chunk in content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in filter(None, lines):
            yield shallow(line)
