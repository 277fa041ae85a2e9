"""Loads a kubeconfig's current context, or the in-cluster configuration, with lightkube.

lightkube costs several megabytes, so a service imports this package only if it has a cluster.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config import models
from lightkube.config.kubeconfig import SERVICE_ACCOUNT
from msgspec import Struct, field

from holdshort.kube.errors import CredentialsError

S = TypeVar("S", bound=Struct)

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


# These subclasses add the fields that lightkube would silently drop.
class Cluster(models.Cluster):
    server: str = ""  # lightkube's default is localhost
    tls_server_name: str = field(default="", name="tls-server-name")
    proxy_url: str = field(default="", name="proxy-url")


class ExecConfig(models.UserExec):
    provide_cluster_info: bool = field(default=False, name="provideClusterInfo")


class User(models.User):
    exec: ExecConfig | None = None
    as_user: str = field(default="", name="as")
    as_groups: list[str] = field(default=[], name="as-groups")


class KubeContext(NamedTuple):
    """A cluster and a user, whose file paths are absolute."""

    cluster: Cluster
    user: User


def load(path: Path) -> KubeContext:
    """Reads one file, or a list of files in the form of KUBECONFIG."""
    try:
        context = _current_context(_merge([_read(file) for file in _files(path)]))
        _check_supported(context)
    except (ValueError, ConfigError) as error:
        raise CredentialsError(f"cannot use the kubeconfig {path}: {error}") from None
    return context


def in_cluster(service_account: Path = Path(SERVICE_ACCOUNT)) -> KubeContext:
    for variable in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
        if not os.environ.get(variable):
            raise CredentialsError(f"{variable} is not set, as it is in a pod")
    try:
        return _current_context(KubeConfig.from_service_account(service_account))
    except (OSError, ValueError, ConfigError) as error:
        raise CredentialsError(f"cannot read the pod's service account: {error}") from None


def _files(path: Path) -> list[Path]:
    """Skips the files of a list that do not exist, as kubectl does."""
    listed = [Path(part) for part in str(path).split(os.pathsep) if part]
    exists = os.path.exists  # unlike Path.exists, it raises no error
    return [path] if exists(path) else [*filter(exists, listed)] or [path]


def _read(path: Path) -> KubeConfig:
    """Replaces KubeConfig.from_file, whose errors quote the file and so may show a token."""
    try:
        document = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise CredentialsError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except Exception as error:  # a bad tag raises almost anything
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise CredentialsError(f"the kubeconfig {path} is not valid YAML{where}") from None
    document, folder = msgspec.convert(document or {}, dict[str, Any]), path.absolute().parent
    return KubeConfig(
        current_context=msgspec.convert(document.get("current-context"), str | None),
        contexts=_section(document, "context", models.Context, folder),
        clusters=_section(document, "cluster", Cluster, folder),
        users=_section(document, "user", User, folder),
    )


def _section(document: dict[str, Any], what: str, model: type[S], folder: Path) -> dict[str, S]:
    """Decodes the named entries of one list. Their paths are relative to their own file."""
    found: dict[str, S] = {}
    for entry in msgspec.convert(document.get(f"{what}s") or [], list[dict[str, Any]]):
        name = str(entry.get("name"))
        try:
            given = msgspec.convert(entry.get(what) or {}, dict[str, Any])
            fields = {key: value for key, value in given.items() if value not in (None, "")}
            fields |= {
                key: str(folder / fields[key])
                for key in _PATH_FIELDS
                if isinstance(fields.get(key), str)
            }
            # A context may have no cluster, as long as it is not the current one.
            decoded = msgspec.convert({"cluster": ""} | fields, model)
        except msgspec.ValidationError as error:
            raise ValueError(f"its {what} {name}: {error}") from None
        if isinstance(decoded, User) and decoded.exec and "/" in decoded.exec.command:
            decoded.exec.command = str(folder / decoded.exec.command)
        found.setdefault(name, decoded)
    return found


def _merge(configs: list[KubeConfig]) -> KubeConfig:
    """The first file that sets the current context, or an entry of some name, wins."""
    merged = KubeConfig(clusters={}, contexts={})
    for config in reversed(configs):
        merged.current_context = config.current_context or merged.current_context
        merged.contexts |= config.contexts
        merged.clusters |= config.clusters
        merged.users |= config.users
    return merged


def _current_context(config: KubeConfig) -> KubeContext:
    try:
        chosen = config.get() if config.current_context else None
    except KeyError as error:
        raise ValueError(f"it has no cluster or user named {error}") from None
    if chosen is None:
        raise ValueError("it has no current-context")
    return KubeContext(
        Cluster(**msgspec.structs.asdict(chosen.cluster)),
        User(**msgspec.structs.asdict(chosen.user or User())),
    )


def _check_supported(context: KubeContext) -> None:
    cluster, user = context
    for name, value in {
        "auth-provider": user.auth_provider,
        "username": user.username,
        "as": user.as_user,
        "as-groups": user.as_groups,
    }.items():
        if value:
            raise ValueError(f"{name} is not supported; use a token, a certificate or exec")
    if not cluster.server.startswith(("https://", "http://")):
        raise ValueError("the cluster's server must be a URL")
    if cluster.proxy_url and not cluster.proxy_url.startswith("http://"):
        raise ValueError("proxy-url must begin with http://; other proxies are not supported")
