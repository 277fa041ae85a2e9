"""Where the API server is and who we are to it, from a kubeconfig or from inside a pod."""

import asyncio
import base64
import contextlib
import math
import os
import ssl
import tempfile
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from holdshort.kube.errors import CredentialsError
from holdshort.runtime.errors import StartupError

S = TypeVar("S", bound=Struct)

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_REREAD_SECONDS = 60  # tokens and certificates in files are rotated in place
_PLUGIN_SECONDS = 30
_RENEW_EARLY_SECONDS = 10


class _Variable(Struct):
    name: str
    value: str


class _Plugin(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    provide_cluster_info: bool = False


class _User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: _Plugin | None = None


class Cluster(Struct, rename="kebab", omit_defaults=True):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""


class _Issued(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _PluginOutput(Struct):
    status: _Issued


class RequestAuth(NamedTuple):
    headers: dict[str, str]
    tls: ssl.SSLContext


class KubeCredentials:
    def __init__(self, cluster: Cluster, user: _User, folder: Path) -> None:
        self.cluster = cluster
        self._user = user
        self._folder = folder  # a kubeconfig's paths are relative to it
        self._renewing = asyncio.Lock()
        self._tls: tuple[tuple[bytes, ...], ssl.SSLContext] | None = None
        self._obtained_at = self._failed_at = -math.inf
        self._failure = ""
        try:
            self._identity = self._from_files()
        except CredentialsError as error:
            raise StartupError(str(error)) from None
        self._good_until = 0 if user.exec else time.time() + _REREAD_SECONDS

    async def identity(self) -> RequestAuth:
        async with self._renewing:
            if time.time() >= self._good_until:
                # Every watch asks, and a plugin that fails must not be run for each of them.
                if time.monotonic() < self._failed_at + 2:
                    raise CredentialsError(self._failure)
                try:
                    await self._renew()
                except CredentialsError as error:
                    self._failed_at, self._failure = time.monotonic(), str(error)
                    raise
            return self._identity

    def rejected(self) -> None:
        """The server said 401, so the next request gets fresh credentials."""
        if time.monotonic() > self._obtained_at + 1:
            self._good_until = 0

    async def _renew(self) -> None:
        if self._user.exec is None:
            self._identity, self._good_until = self._from_files(), time.time() + _REREAD_SECONDS
        else:
            issued = await self._run(self._user.exec)
            pair = issued.client_certificate_data.encode(), issued.client_key_data.encode()
            if any(pair) != all(pair) or not (issued.token or all(pair)):
                message = "the credential plugin must give a token, or a certificate and its key"
                raise CredentialsError(message)
            self._identity = self._from_files(issued.token, pair if all(pair) else None)
            expiry = issued.expiration_timestamp
            until = expiry.timestamp() - _RENEW_EARLY_SECONDS if expiry else math.inf
            self._good_until = max(until, time.time() + 1)
        self._obtained_at = time.monotonic()

    def _from_files(self, token: str = "", pair: tuple[bytes, bytes] | None = None) -> RequestAuth:
        user = self._user
        token = token or self._read("", user.token_file).decode(errors="replace") or user.token
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise CredentialsError("the cluster's token holds characters that no token has")
        pair = pair or (
            self._read(user.client_certificate_data, user.client_certificate),
            self._read(user.client_key_data, user.client_key),
        )
        material = (self._authority(), *pair)
        if self._tls is None or self._tls[0] != material:  # a new context means new connections
            self._tls = material, self._context(*material)
        return RequestAuth({"Authorization": f"Bearer {token}"} if token else {}, self._tls[1])

    def _authority(self) -> bytes:
        return self._read(
            self.cluster.certificate_authority_data, self.cluster.certificate_authority
        )

    def _read(self, encoded: str, path: str) -> bytes:
        try:
            if encoded:
                return base64.b64decode(encoded)
            return (self._folder / path).read_bytes() if path else b""
        except OSError as error:
            raise CredentialsError(f"cannot read {error.filename}: {error.strerror}") from None
        except ValueError:
            raise CredentialsError("a -data field of the kubeconfig is not base64") from None

    def _context(self, authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
            # Many clusters' authorities lack extensions that Python 3.13 began to insist on.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if self.cluster.insecure_skip_tls_verify:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            if certificate or key:
                with tempfile.NamedTemporaryFile() as private:  # OpenSSL takes keys from files only
                    private.write(certificate + b"\n" + key)
                    private.flush()
                    context.load_cert_chain(private.name, password="")
        except OSError as error:
            raise CredentialsError(f"the cluster's certificates cannot be used: {error}") from None
        return context

    async def _run(self, plugin: _Plugin) -> _Issued:
        spec: dict[str, object] = {"interactive": False}
        if plugin.provide_cluster_info:
            authority = base64.b64encode(self._authority()).decode()
            spec["cluster"] = msgspec.structs.replace(
                self.cluster, certificate_authority="", certificate_authority_data=authority
            )
        asked = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
        variables = {variable.name: variable.value for variable in plugin.env or ()}
        variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(asked).decode()
        who = f"the credential plugin {plugin.command}"
        try:
            process = await asyncio.create_subprocess_exec(
                str(self._folder / plugin.command) if "/" in plugin.command else plugin.command,
                *(plugin.args or ()),
                env=os.environ | variables,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
        except OSError as error:
            raise CredentialsError(f"cannot run {who}: {error.strerror}") from None
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                output, _ = await process.communicate()
            if process.returncode:
                raise CredentialsError(f"{who} ended with status {process.returncode}")
            return msgspec.json.decode(output, type=_PluginOutput).status
        except TimeoutError:
            raise CredentialsError(f"{who} took longer than {_PLUGIN_SECONDS} s") from None
        except ValueError:
            raise CredentialsError(f"{who} did not print an ExecCredential") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()


def from_kubeconfig(path: Path) -> KubeCredentials:
    try:
        config = _parse(path)
        if not (isinstance(config, dict) and config.get("current-context")):
            raise ValueError("it has no current-context")
        context = _named(config, "context", config["current-context"])
        cluster = _convert(_named(config, "cluster", context.get("cluster")), Cluster)
        user = _named(config, "user", context["user"]) if context.get("user") else {}
        for field in ("auth-provider", "username", "as", "as-groups"):
            if user.get(field):
                raise ValueError(f"{field} is not supported; use a token, a certificate or exec")
        if not cluster.server.startswith(("https://", "http://")):
            raise ValueError("the cluster's server must be a URL")
        if cluster.proxy_url and not cluster.proxy_url.startswith("http://"):
            raise ValueError("proxy-url must begin with http://; other proxies are not supported")
        return KubeCredentials(cluster, _convert(user, _User), path.absolute().parent)
    except OSError as error:
        raise StartupError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except ValueError as error:
        raise StartupError(f"cannot use the kubeconfig {path}: {error}") from None


def from_pod(environ: Mapping[str, str], account: Path = SERVICE_ACCOUNT) -> KubeCredentials:
    host, port = (environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        raise StartupError("--in-cluster: KUBERNETES_SERVICE_HOST is not set, as it is in a pod")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return KubeCredentials(Cluster(server, "ca.crt"), _User(token_file="token"), account)


def _parse(path: Path) -> object:
    import yaml

    content = path.read_bytes()
    try:
        return yaml.safe_load(content)
    except Exception as error:  # a bad tag raises almost anything, and each may quote the file
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise StartupError(f"the kubeconfig {path} is not valid YAML{where}") from None


def _named(config: dict[str, Any], what: str, name: object) -> dict[str, Any]:
    for entry in msgspec.convert(config.get(f"{what}s") or [], list[dict[str, Any]]):
        if entry.get("name") == name:
            return msgspec.convert(entry.get(what) or {}, dict[str, Any])
    raise ValueError(f"it has no {what} named {name}")


def _convert(fields: dict[str, Any], kind: type[S]) -> S:
    return msgspec.convert({k: v for k, v in fields.items() if v is not None}, kind)
