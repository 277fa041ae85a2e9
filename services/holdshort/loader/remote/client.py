"""An HTTP client that checks each address, and keeps credentials at the server that they are for.

The clients of SDKs follow redirects and resolve names by themselves, so none is used.
"""

import contextlib
import re
import socket
import ssl
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.core.allowlist import UrlAllowlist, is_address
from holdshort.loader.core.failures import (
    MIB,
    BundleError,
    UnauthorizedError,
    download_failed,
    unusable_secret,
)
from holdshort.loader.core.source import SecretValues
from holdshort.loader.remote.proxies import Proxies
from holdshort.loader.threads import Threads

Headers = Mapping[str, str]
# Given the number of bytes that are to be written, it returns when they may be. Call it for each of
# HTTP's chunks, as parsing tiny ones takes most of the event loop.
MakeRoom = Callable[[int], Awaitable[None]]

_MAX_REDIRECTS = 5
_CONNECT_SECONDS = 10
_MAX_ANSWER_BYTES = MIB  # of a manifest or a token


@dataclass(frozen=True)
class Network:
    """What all downloads share."""

    allowlist: UrlAllowlist
    proxies: Proxies
    private_folder: Path
    threads: Threads
    # A silent name server holds each for many seconds.
    look_ups: Threads = field(default_factory=lambda: Threads(each=32))


class _Resolver(AbstractResolver):
    """Checks the very addresses that will be connected to, which defeats DNS rebinding."""

    def __init__(self, threads: Threads, namespace: str, allowlist: UrlAllowlist | None) -> None:
        self._threads = threads
        self._namespace = namespace
        self._allowlist = allowlist

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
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
        if self._allowlist:
            for result in results:
                self._allowlist.check_address(result["host"])
        return results

    async def close(self) -> None:
        pass


class Client:
    """For one download from the server `home`, with the TLS of its Secret."""

    def __init__(
        self, network: Network, namespace: str, home: URL, secret: SecretValues, make_room: MakeRoom
    ) -> None:
        self._make_room = make_room
        self.secret = secret
        self._network = network
        self._namespace = namespace
        self._home = home

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        url: URL,
        headers: Headers,
        credentials: Headers,
        form: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Only the first server gets `credentials`, and a form follows no redirect."""
        first = url
        with _explained(first):
            for _ in range(_MAX_REDIRECTS + 1):
                sent = {**headers, **(credentials if _is_same_server(url, first) else {})}
                async with self._hop(method, url, sent, form) as response:
                    location = response.headers.get("Location")
                    if form or not location or response.status not in (301, 302, 303, 307, 308):
                        yield response
                        return
                url = lead_to(url, location)
            raise download_failed(f"the server redirects more than {_MAX_REDIRECTS} times")

    def require_ok(self, response: aiohttp.ClientResponse, url: URL | str) -> None:
        if (status := response.status) in (401, 403):
            who, where = shown(url), "its Secret"
            if self._is_relayed(response.url):
                who, where = f"{who} or the proxy", f"{where} and in HTTP_PROXY"
            message = f"{who} answered {status}; check the credentials in {where}"
            raise UnauthorizedError(Reason.DOWNLOAD_FAILED, message)
        if status != 200:
            raise download_failed(f"{shown(url)} answered {status}")

    async def read_small(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk, _ in response.content.iter_chunks():
            await self._make_room(0)
            body += chunk
            if len(body) > _MAX_ANSWER_BYTES:
                raise download_failed(f"the answer of {shown(response.url)} is over 1 MiB")
        return bytes(body)

    @contextlib.asynccontextmanager
    async def _hop(
        self, method: str, url: URL, headers: Headers, form: Mapping[str, str] | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        network = self._network
        network.allowlist.check_host(url.raw_host or "")
        if proxy := network.proxies.for_url(url):
            await self._check_before_the_proxy(url)
        # The operator chose the proxy, so it may be in a network that bundles may not.
        resolver = _Resolver(
            network.look_ups, self._namespace, None if proxy else network.allowlist
        )
        async with (
            # A session of its own: no pool for a hanging server to fill, no shared cookies.
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(resolver=resolver),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                headers={"Accept-Encoding": "identity"},
                auto_decompress=False,
            ) as session,
            session.request(
                method,
                url,
                headers=headers,
                data=form,
                ssl=await self._tls(url) or True,
                proxy=proxy,
                allow_redirects=False,
            ) as response,
        ):
            if response.status == 407 and self._is_relayed(url):
                raise _refused_by_the_proxy(response.status, url, "HTTP_PROXY")
            yield response

    def _is_relayed(self, url: URL) -> bool:
        """Whether an answer may be a proxy's own. Over HTTPS, a proxy answers only the CONNECT."""
        return url.scheme == "http" and self._network.proxies.for_url(url) is not None

    async def _check_before_the_proxy(self, url: URL) -> None:
        """A proxy resolves the name again, and may get another answer. Only the server's
        certificate then shows that it is the one which was checked."""
        allowlist, host = self._network.allowlist, url.raw_host or ""
        try:
            await _Resolver(self._network.look_ups, self._namespace, allowlist).resolve(host)
            why = None if url.scheme == "https" or is_address(host) else "is not asked over HTTPS"
        except socket.gaierror:
            why = "does not resolve here"
        if why and not allowlist.names_its_hosts:
            message = f"{host} {why}, so it must be in --allowed-hosts to go through the proxy"
            raise BundleError(Reason.SOURCE_FORBIDDEN, message)

    async def _tls(self, url: URL) -> ssl.SSLContext | None:
        is_home = _is_same_server(url, self._home)
        given = self.secret if is_home else {"ca.crt": self.secret.get("ca.crt", b"")}
        if url.scheme != "https" or not (given.get("ca.crt") or given.get("tls.crt")):
            return None
        arguments = given, is_home, self._network.private_folder
        return await self._network.threads.run(self._namespace, _tls_context, *arguments)


def lead_to(url: URL, location: str) -> URL:
    """Where a server sends us on to, which must be no less secure."""
    following = url.join(URL(location, encoded=True))
    if following.scheme not in ("https", url.scheme):
        message = f"the server redirects from {url.scheme} to {following.scheme}"
        raise BundleError(Reason.SOURCE_FORBIDDEN, message)
    return following


def shown(url: URL | str) -> str:
    """A query may hold a signature, and a server may send us to a URL with a password."""
    return re.sub(r"(?<=://)[^/]*@", "", str(url).partition("?")[0])


def _is_same_server(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def _refused_by_the_proxy(status: int, url: URL, variable: str) -> BundleError:
    advice = f"; check the credentials in {variable}" if status in (401, 407) else ""
    return download_failed(f"the proxy answered {status} for {shown(url)}{advice}")


@contextlib.contextmanager
def _explained(url: URL) -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientHttpProxyError as error:
        raise _refused_by_the_proxy(error.status, url, "HTTPS_PROXY") from error
    except aiohttp.ClientResponseError as error:
        raise download_failed(f"{shown(url)} did not answer in HTTP") from error
    except (aiohttp.ClientError, ValueError) as error:
        why = shown(re.sub(r" ssl:(?:default|True|<.*?>)|\?\S+", "", str(error)))
        raise download_failed(f"cannot download {shown(url)}: {why}") from error


def _tls_context(secret: SecretValues, is_home: bool, private_folder: Path) -> ssl.SSLContext:
    """A private CA replaces the system's at the bundle's own server, and joins it elsewhere."""
    try:
        context = ssl.create_default_context(cadata=secret.get("ca.crt", b"").decode() or None)
        if not is_home:
            context.load_default_certs()
        if certificate := secret.get("tls.crt"):
            with tempfile.NamedTemporaryFile(dir=private_folder) as file:
                file.write(certificate + b"\n" + secret.get("tls.key", b""))
                file.flush()
                context.load_cert_chain(file.name, password="")
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise unusable_secret(
            "ca.crt, tls.crt and tls.key must be PEM, with no pass phrase"
        ) from error
    return context
