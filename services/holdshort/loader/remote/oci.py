"""Finds a bundle in an OCI registry, by the distribution specification's pull workflow."""

import base64
import contextlib
import hashlib
import urllib.request
from collections.abc import AsyncIterator
from typing import Annotated, NamedTuple

import aiohttp
import msgspec
from msgspec import Meta, Struct
from yarl import URL

from holdshort.contracts.bundle_urls import OCI_URL
from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.core.allowlist import is_loopback
from holdshort.loader.core.failures import BundleError, download_failed, unusable_secret
from holdshort.loader.core.source import Location, SecretValues
from holdshort.loader.remote.authorization import Token, basic, bearer
from holdshort.loader.remote.client import Client, Headers, lead_to

_ACCEPT = {
    "Accept": "application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.oci.image.index.v1+json"
}
_DOCKER_HUB = "registry-1.docker.io"
_DOCKER_HUB_NAMES = ("docker.io", "index.docker.io")


class Reference(NamedTuple):
    url: str  # as it was written
    registry: URL
    repository: str
    tag: str
    digest: str | None

    @classmethod
    def of(cls, location: Location, secret: SecretValues) -> "Reference":
        if not (found := OCI_URL.fullmatch(location.url or "")):  # a template can make one
            raise download_failed(f"{location.url} is not a name in a registry")
        registry = URL(f"https://{_host(found['registry'])}", encoded=True)
        # As for Docker and oras, a registry on this machine needs no TLS.
        is_local = is_loopback(registry.raw_host or "") and not secret.get("ca.crt")
        if is_local if location.plain_http is None else location.plain_http:
            registry = registry.with_scheme("http")
        tag = found["tag"] or "latest"
        return cls(found[0], registry, found["repository"], tag, found["digest"])


class Layer(Struct, rename="camel"):
    media_type: str
    digest: Annotated[str, Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]


class _Manifest(Struct):
    layers: list[Layer]


class _TokenAnswer(Struct):
    token: Token | None = None
    access_token: Token | None = None


class _Login(Struct):
    auth: str = ""
    username: str = ""
    password: str = ""


class _DockerConfig(Struct):
    auths: dict[str, _Login]


class Repository:
    def __init__(self, client: Client, reference: Reference, authorization: Headers) -> None:
        self._client = client
        self._reference = reference
        self._login = authorization or _docker_login(client.secret, reference.registry)
        self._authorization = self._login
        self._manifest = f"manifests/{reference.digest or reference.tag}"

    async def has(self, digest: str) -> bool:
        """Whether the reference still names that manifest. Registries count no HEAD as a pull."""
        async with self._request("HEAD", self._manifest) as response:
            return response.headers.get("Docker-Content-Digest") == digest

    async def resolve(self) -> tuple[str, Layer]:
        """The manifest's digest, and the layer that is the bundle."""
        async with self._request("GET", self._manifest) as response:
            manifest = await self._client.read_small(response)
        digest = f"sha256:{hashlib.sha256(manifest).hexdigest()}"
        if self._reference.digest not in (None, digest):
            raise download_failed(f"{self._reference.url} came with another digest")
        try:
            layers = msgspec.json.decode(manifest, type=_Manifest).layers
        except (msgspec.DecodeError, RecursionError):
            layers = []
        # oras calls a layer a plain tar unless it is told otherwise.
        layers = [one for one in layers if one.media_type.endswith("gzip")] or layers
        if len(layers) != 1:
            message = f"{self._reference.url} must be a manifest with one tarball as its layer"
            raise BundleError(Reason.BUNDLE_MALFORMED, f"{message}; push it with `oras push`")
        return digest, layers[0]

    def open(self, layer: Layer) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._request("GET", f"blobs/{layer.digest}")

    @contextlib.asynccontextmanager
    async def _request(self, method: str, path: str) -> AsyncIterator[aiohttp.ClientResponse]:
        reference = self._reference
        url = reference.registry.with_path(f"/v2/{reference.repository}/{path}")
        for is_first in True, False:
            async with self._client.request(method, url, _ACCEPT, self._authorization) as response:
                scheme, _, challenge = response.headers.get("WWW-Authenticate", "").partition(" ")
                # A server that we were redirected to must not say where the password goes.
                is_challenge = response.status == 401 and response.url == url
                if not (is_first and is_challenge and scheme.lower() == "bearer"):
                    if response.status == 400 and url.scheme == "http":
                        advice = "if it speaks TLS, set plainHttp to false"
                        raise download_failed(f"{reference.url} answered 400; {advice}")
                    self._client.require_ok(response, reference.url)
                    yield response
                    return
            self._authorization = bearer(await self._token(challenge))

    async def _token(self, challenge: str) -> str:
        try:
            fields = urllib.request.parse_keqv_list(urllib.request.parse_http_list(challenge))
            url = lead_to(self._reference.registry, fields["realm"])
            query = {"service": fields["service"]} if "service" in fields else {}
            query["scope"] = f"repository:{self._reference.repository}:pull"
            url = url.update_query(query)
            async with self._client.request("GET", url, {}, self._login) as response:
                self._client.require_ok(response, url)
                body = await self._client.read_small(response)
            answer = msgspec.json.decode(body, type=_TokenAnswer)
        except (ValueError, LookupError, RecursionError):
            answer = _TokenAnswer()
        if token := answer.token or answer.access_token:
            return token
        raise download_failed(f"the registry of {self._reference.url} gave no token")


def _host(name: str) -> str:
    return _DOCKER_HUB if name in _DOCKER_HUB_NAMES else name


def _docker_login(secret: SecretValues, registry: URL) -> Headers:
    """From a Secret of `kubectl create secret docker-registry`, which may know many registries."""
    if not (config := secret.get(".dockerconfigjson")):
        return {}
    try:
        for server, login in msgspec.json.decode(config, type=_DockerConfig).auths.items():
            if _host(server.rpartition("://")[2].partition("/")[0]) == _authority(registry):
                username, _, password = base64.b64decode(login.auth).partition(b":")
                return basic(
                    username or login.username.encode(), password or login.password.encode()
                )
    except (ValueError, RecursionError):
        raise unusable_secret(".dockerconfigjson must be JSON with `auths`") from None
    raise unusable_secret(f".dockerconfigjson has no login for {_authority(registry)}")


def _authority(registry: URL) -> str:
    return str(registry).partition("://")[2]
