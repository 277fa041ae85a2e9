"""A small client for the Kubernetes API."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Mapping
from typing import Any

import aiohttp
import msgspec

from holdshort.binder.cluster.credentials import Credentials, CredentialsError
from holdshort.binder.core.objects import Object, dig
from holdshort.runtime import telemetry

JSON = "application/json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

REQUESTS_AT_ONCE = 8
_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 35  # an admission webhook may take 30
_SILENCE_SECONDS = 150  # a healthy watch gets a bookmark each minute

_requests = telemetry.meter.create_counter(
    "holdshort.binder.api.requests", description="Requests to the Kubernetes API server, by verb"
)


class UnavailableError(Exception):
    """The server cannot answer now. Asking again later is all that it takes."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class DeniedError(Exception):
    """The server said no. Its own words are dropped, because they quote the object's values."""

    def __init__(self, code: int, fields: tuple[str, ...] = ()) -> None:
        super().__init__(f"status {code}" + (f" for {', '.join(fields[:3])}" if fields else ""))
        self.code = code


def failure(code: int, status: object = None, retry_after: str = "") -> Exception:
    if code in (401, 408, 429) or not 400 <= code < 500:
        seconds = min(int(retry_after), 60) if retry_after.isdecimal() else 0
        return UnavailableError(f"the API server answered with status {code}", seconds)
    causes = dig(status, "details", "causes") or []
    return DeniedError(
        code, tuple(str(field) for cause in causes if (field := dig(cause, "field")))
    )


class Api:
    """Watches have connections of their own, so that no number of them can stall a write."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._requests = _session(aiohttp.TCPConnector(limit=REQUESTS_AT_ONCE))
        self._watches = _session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def close(self) -> None:
        await self._requests.close()
        await self._watches.close()

    async def get(self, path: str, accept: str = JSON, **query: str) -> bytes:
        return await self._call("GET", path, {"Accept": accept}, params=query)

    async def find(self, path: str, accept: str = JSON) -> bytes | None:
        try:
            return await self.get(path, accept)
        except DeniedError as error:
            if error.code == 404:
                return None
            raise

    async def write(self, method: str, path: str, body: Object) -> bytes:
        form = "application/merge-patch+json" if method == "PATCH" else JSON
        query = {} if method == "DELETE" else {"fieldManager": "holdshort"}
        headers = {"Content-Type": form}
        return await self._call(method, path, headers, params=query, data=msgspec.json.encode(body))

    async def patch(self, path: str, seen: Object, patch: Object) -> bytes:
        """Fails with 409 if the object is no longer the one that was seen."""
        guard = {"resourceVersion": seen["metadata"]["resourceVersion"]}
        guarded = patch | {"metadata": patch.get("metadata", {}) | guard}
        return await self.write("PATCH", path, guarded)

    @contextlib.asynccontextmanager
    async def watch(
        self, path: str, accept: str, seconds: int, **query: str
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """One event a line, until the server ends the watch after about that many seconds."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        _requests.add(1, {"verb": "watch"})
        patience = min(seconds + 3, _SILENCE_SECONDS)
        async with self._open(
            self._watches, "GET", path, {"Accept": accept}, patience, params=query
        ) as response:
            yield _lines(response.content)

    async def _call(
        self, method: str, path: str, headers: Mapping[str, str], **options: Any
    ) -> bytes:
        _requests.add(1, {"verb": method.lower()})
        async with self._open(
            self._requests, method, path, headers, _ANSWER_SECONDS, **options
        ) as response:
            return await response.read()

    @contextlib.asynccontextmanager
    async def _open(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        headers: Mapping[str, str],
        patience: float,
        **options: Any,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        cluster = self._credentials.cluster
        try:
            identity = await self._credentials.identity()
            request = session.request(
                method,
                cluster.server.rstrip("/") + path,
                headers={**identity.headers, **headers},
                ssl=identity.tls,
                server_hostname=cluster.tls_server_name or None,
                proxy=cluster.proxy_url or None,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=patience),
                **options,
            )
            async with await _uninterrupted(request) as response:
                if response.status == 401:
                    self._credentials.rejected()
                if response.status >= 300:
                    retry_after = response.headers.get("Retry-After", "")
                    raise failure(response.status, _status(await response.read()), retry_after)
                yield response
        except CredentialsError as error:
            raise UnavailableError(str(error)) from None
        except TimeoutError:
            raise UnavailableError("the API server has gone silent") from None
        except aiohttp.ClientConnectorError as error:
            raise UnavailableError(f"cannot reach the API server: {error.os_error}") from None
        except (aiohttp.ClientError, OSError) as error:
            message = f"the connection to the API server failed ({type(error).__name__})"
            raise UnavailableError(message) from None


async def _uninterrupted(request: Awaitable[aiohttp.ClientResponse]) -> aiohttp.ClientResponse:
    """A cancelled request is closed once it has opened: uvloop fails on a cancelled handshake."""

    def discard(opened: asyncio.Future[aiohttp.ClientResponse]) -> None:
        if not opened.cancelled() and opened.exception() is None:
            opened.result().close()

    opening = asyncio.ensure_future(request)
    try:
        return await asyncio.shield(opening)
    except asyncio.CancelledError:
        opening.add_done_callback(discard)
        raise


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "holdshort-binder", "Accept": JSON},
    )


def _status(body: bytes) -> object:
    try:
        return msgspec.json.decode(body)
    except ValueError:  # a kind that is not installed gets plain text
        return None


async def _lines(content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """aiohttp's own line reader refuses a line as long as a large object."""
    rest = b""
    async for chunk in content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in filter(None, lines):
            yield line
