"""Downloads bundles over HTTP by OPA's Bundle Service API, with ETags and long polling."""

import asyncio
import base64
import math
import re
import socket
import ssl
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import BinaryIO

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.core.allowlist import UrlAllowlist
from holdshort.loader.core.failures import MIB, BundleError, too_large
from holdshort.loader.core.source import BundleSource, Fetched, SecretValues
from holdshort.loader.settings import Settings
from holdshort.loader.threads import Threads

# Given the bytes that are written and those to come, it returns when they may be.
MakeRoom = Callable[[int, int], Awaitable[None]]

_MAX_REDIRECTS = 5
_CONNECT_SECONDS = 10
_LONG_POLLING = "application/vnd.openpolicyagent.bundles"


class _CheckingResolver(AbstractResolver):
    """Checks the very addresses that will be connected to, which defeats DNS rebinding."""

    def __init__(self, allowlist: UrlAllowlist, threads: Threads, namespace: str) -> None:
        self._allowlist = allowlist
        self._threads = threads
        self._namespace = namespace

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await self._threads.run(
            self._namespace, socket.getaddrinfo, host, port, family, socket.SOCK_STREAM
        )
        results = [
            ResolveResult(
                hostname=host,
                host=str(address[0]),
                port=port,
                family=kind,
                proto=protocol,
                flags=socket.AI_NUMERICHOST,
            )
            for kind, _, protocol, _, address in found
        ]
        for result in results:
            self._allowlist.check_address(result["host"])
        return results

    async def close(self) -> None:
        pass


class Downloader:
    def __init__(self, settings: Settings, private_folder: Path, threads: Threads) -> None:
        self._allowlist = settings.allowlist()
        self._threads = threads
        self._look_ups = Threads(each=32)  # a silent name server holds each for many seconds
        self._seconds = settings.download_seconds
        self._max_bytes = settings.max_download_mib * MIB
        self._private_folder = private_folder

    async def fetch(
        self,
        namespace: str,
        url: str,
        source: BundleSource,
        etag: str | None,
        target: BinaryIO,
        make_room: MakeRoom,
    ) -> Fetched:
        wait = source.long_poll_seconds if etag else 0
        headers = {"Prefer": "modes=snapshot" + (f";wait={wait}" if wait else "")}
        headers |= {"Accept-Encoding": "identity"} | ({"If-None-Match": etag} if etag else {})
        shown = url.partition("?")[0]  # a query may hold a signature
        resolver = _CheckingResolver(self._allowlist, self._look_ups, namespace)
        try:
            async with (
                asyncio.timeout(self._seconds + wait) as limit,
                # A session of its own: no pool for a hanging server to fill, no shared cookies.
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(resolver=resolver),
                    timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                    auto_decompress=False,
                ) as session,
                await self._get(
                    namespace, session, URL(url, encoded=True), headers, source
                ) as response,
            ):
                long_polls = response.content_type == _LONG_POLLING
                if response.status == 304 and etag:
                    return Fetched(False, etag, long_polls)
                if response.status != 200:
                    raise _failed(f"{shown} answered {response.status}{_hint(response.status)}")
                await self._save(response, target, make_room, limit)
                return Fetched(True, _etag(response), long_polls)
        except aiohttp.ClientResponseError as error:
            raise _failed(f"{shown} did not answer in HTTP") from error
        except (aiohttp.ClientError, ValueError) as error:
            why = re.sub(r" ssl:(?:default|True|<.*?>)|\?\S+", "", str(error))
            raise _failed(f"cannot download {shown}: {why}") from error
        except TimeoutError:
            raise _failed(f"{shown} took over {self._seconds:g} s (--download-seconds)") from None

    async def _get(
        self,
        namespace: str,
        session: aiohttp.ClientSession,
        url: URL,
        headers: dict[str, str],
        source: BundleSource,
    ) -> aiohttp.ClientResponse:
        """Follows redirects itself, to check each hop and to keep credentials at their origin."""
        origin, secret = (url.scheme, url.host, url.port), source.credentials()
        for _ in range(_MAX_REDIRECTS + 1):
            self._allowlist.check_host(url.raw_host or "")
            at_origin = (url.scheme, url.host, url.port) == origin
            given = secret if at_origin else {"ca.crt": secret.get("ca.crt", b"")}
            has_tls = url.scheme == "https" and (given.get("ca.crt") or given.get("tls.crt"))
            tls = (
                await self._threads.run(namespace, self._tls, given, at_origin) if has_tls else None
            )
            response = await session.get(
                url,
                headers=headers | _authorization(given),
                ssl=tls or True,
                allow_redirects=False,
            )
            if response.status not in (301, 302, 303, 307, 308):
                return response
            response.close()
            following = url.join(URL(response.headers.get("Location", ""), encoded=True))
            if following.scheme not in ("https", url.scheme):
                message = f"the server redirects from {url.scheme} to {following.scheme}"
                raise BundleError(Reason.SOURCE_FORBIDDEN, message)
            url = following
        raise _failed(f"the server redirects more than {_MAX_REDIRECTS} times")

    async def _save(
        self,
        response: aiohttp.ClientResponse,
        target: BinaryIO,
        make_room: MakeRoom,
        limit: asyncio.Timeout,
    ) -> None:
        clock = asyncio.get_running_loop().time
        async for chunk in response.content.iter_any():
            if max(target.tell() + len(chunk), response.content_length or 0) > self._max_bytes:
                raise download_too_large(self._max_bytes)
            # A wait for room is not the server's fault, so the download's clock stops.
            left = (limit.when() or math.inf) - clock()
            limit.reschedule(None)
            await make_room(target.tell(), len(chunk))
            limit.reschedule(clock() + left)
            target.write(chunk)

    def _tls(self, secret: SecretValues, at_origin: bool) -> ssl.SSLContext:
        """A private CA replaces the system's at the bundle's own server, and joins it elsewhere."""
        try:
            context = ssl.create_default_context(cadata=secret.get("ca.crt", b"").decode() or None)
            if not at_origin:
                context.load_default_certs()
            if certificate := secret.get("tls.crt"):
                with tempfile.NamedTemporaryFile(dir=self._private_folder) as file:
                    file.write(certificate + b"\n" + secret.get("tls.key", b""))
                    file.flush()
                    context.load_cert_chain(file.name, password="")
        except (ssl.SSLError, ValueError, TypeError) as error:
            message = "the Secret's ca.crt, tls.crt and tls.key must be PEM, with no pass phrase"
            raise BundleError(Reason.SECRET_UNUSABLE, message) from error
        return context


def download_too_large(limit: int) -> BundleError:
    return too_large("the packed bundle", limit, "shrink it, or raise --max-download-mib")


def _authorization(secret: SecretValues) -> dict[str, str]:
    if token := secret.get("token", b"").strip():
        if not re.fullmatch(rb"[ -~]+", token):
            raise BundleError(Reason.SECRET_UNUSABLE, "the Secret's token must be a line of ASCII")
        return {"Authorization": f"Bearer {token.decode()}"}
    if username := secret.get("username"):
        pair = base64.b64encode(username + b":" + secret.get("password", b""))
        return {"Authorization": f"Basic {pair.decode()}"}
    return {}


def _etag(response: aiohttp.ClientResponse) -> str | None:
    etag = response.headers.get("ETag", "")
    return etag if re.fullmatch(r"[ -~]{1,1024}", etag) else None


def _hint(status: int) -> str:
    return "; check the credentials in its Secret" if status in (401, 403) else ""


def _failed(message: str) -> BundleError:
    return BundleError(Reason.DOWNLOAD_FAILED, message)
