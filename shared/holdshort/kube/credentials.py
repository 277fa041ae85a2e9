"""The bearer token and the mTLS context for requests, refreshed when they rotate or expire."""

import asyncio
import base64
import math
import ssl
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from holdshort.kube import exec_plugin
from holdshort.kube.errors import CredentialsError
from holdshort.kube.exec_plugin import ExecCredentialStatus
from holdshort.kube.kubeconfig import KubeContext

_REREAD_SECONDS = 60  # tokens and certificates in files are rotated in place
_REFRESH_EARLY_SECONDS = 10
_RETRY_SECONDS = 2  # every watch asks, and a plugin that fails must not be run for each of them


class RequestAuth(NamedTuple):
    headers: dict[str, str]
    tls: ssl.SSLContext


class KubeCredentials:
    def __init__(self, context: KubeContext) -> None:
        """Reads the context's files at once, so that a mistake shows at start. This blocks."""
        self.cluster, self._user = context
        self._refreshing = asyncio.Lock()
        self._tls: tuple[tuple[bytes, ...], ssl.SSLContext] | None = None
        self._obtained_at = self._failed_at = -math.inf
        self._failure = ""
        self._auth = self._load(ExecCredentialStatus())
        self._valid_until = 0 if self._user.exec else time.time() + _REREAD_SECONDS

    async def current(self) -> RequestAuth:
        async with self._refreshing:
            if time.time() >= self._valid_until:
                if time.monotonic() < self._failed_at + _RETRY_SECONDS:
                    raise CredentialsError(self._failure)
                try:
                    await self._refresh()
                except CredentialsError as error:
                    self._failed_at, self._failure = time.monotonic(), str(error)
                    raise
            return self._auth

    def invalidate(self) -> None:
        """Makes the request after a 401 get fresh credentials, unless these are brand new."""
        if time.monotonic() > self._obtained_at + 1:
            self._valid_until = 0

    async def _refresh(self) -> None:
        issued, until = ExecCredentialStatus(), time.time() + _REREAD_SECONDS
        if self._user.exec:
            # The protocol passes the CA to a plugin as data, never as a path.
            data = base64.b64encode(await asyncio.to_thread(self._authority)).decode() or None
            cluster = replace(self.cluster, certificate_auth=None, certificate_auth_data=data)
            issued = await exec_plugin.run(self._user.exec, cluster)
            expiry = issued.expiration_timestamp
            until = expiry.timestamp() - _REFRESH_EARLY_SECONDS if expiry else math.inf
        self._auth = await asyncio.to_thread(self._load, issued)
        self._valid_until, self._obtained_at = max(until, time.time() + 1), time.monotonic()

    def _load(self, issued: ExecCredentialStatus) -> RequestAuth:
        user = self._user
        token = issued.token or _read(None, user.token_file).decode(errors="replace")
        token = (token or user.token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise CredentialsError("the cluster's token holds characters that no token has")
        material = (
            self._authority(),
            issued.client_certificate_data.encode()
            or _read(user.client_cert_data, user.client_cert),
            issued.client_key_data.encode() or _read(user.client_key_data, user.client_key),
        )
        if self._tls is None or self._tls[0] != material:  # a new context means new connections
            self._tls = material, _tls_context(*material, verify=not self.cluster.insecure)
        return RequestAuth({"Authorization": f"Bearer {token}"} if token else {}, self._tls[1])

    def _authority(self) -> bytes:
        return _read(self.cluster.certificate_auth_data, self.cluster.certificate_auth)


def _read(encoded: str | None, path: str | None) -> bytes:
    try:
        if encoded:
            return base64.b64decode(encoded)
        return Path(path).read_bytes() if path else b""
    except OSError as error:
        raise CredentialsError(f"cannot read {error.filename}: {error.strerror}") from None
    except ValueError:
        raise CredentialsError("a -data field of the kubeconfig is not base64") from None


def _tls_context(authority: bytes, certificate: bytes, key: bytes, verify: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
        # Many clusters' CAs lack extensions that Python 3.13 began to insist on.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if certificate or key:
            load_key_pair(context, certificate, key or certificate)
    except OSError as error:
        raise CredentialsError(f"the cluster's certificates cannot be used: {error}") from None
    return context


def load_key_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    # OpenSSL takes keys from files only. These have no name, so no crash leaves one behind.
    with tempfile.TemporaryFile() as public, tempfile.TemporaryFile() as private:
        for file, content in ((public, certificate), (private, key)):
            file.write(content)
            file.seek(0)
        paths = f"/dev/fd/{public.fileno()}", f"/dev/fd/{private.fileno()}"
        context.load_cert_chain(*paths, password="")
