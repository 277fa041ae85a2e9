"""Settings as frozen structs: each field is a `--flag` and a `HOLDSHORT_*` variable."""

import argparse
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, Self, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import DNS_NAME, AdmissionConfig
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.quotas import Limits
from holdshort.runtime.errors import UsageError

S = TypeVar("S", bound=Struct)


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.rpartition(":")
        if not (host and port.isascii() and port.isdigit() and int(port) <= 65535):
            raise ValueError("expected HOST:PORT")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def loopback(port: int) -> Address:
    return Address("127.0.0.1", port)


def doc(description: str, **constraints: Any) -> Meta:
    return Meta(description=description, **constraints)


def host_name() -> str:
    return re.sub(r"[^-\w]", "-", socket.gethostname(), flags=re.ASCII)[:63]


HttpAddress = Annotated[Address, doc("where /livez, /readyz and /metrics are served")]


class CommonSettings(Struct, frozen=True, kw_only=True):
    """What the services and the commands must agree on."""

    nats_url: Annotated[str, doc("the bus; several URLs are separated by commas")] = (
        "nats://127.0.0.1:4222"
    )
    credentials: Annotated[
        Path | None, doc("a folder from `holdshort credentials`; it turns mutual TLS on")
    ] = None
    prefix: Annotated[
        str, doc("the start of every subject", pattern=r"^[a-z0-9-]+(\.[a-z0-9-]+)*\Z")
    ] = "holdshort"
    gateway: Annotated[
        str, doc("the default Gateway, as NS/NAME", pattern=rf"^[-a-z0-9]+/{DNS_NAME}\Z")
    ] = "default/gateway"
    gateway_port: Annotated[int, doc("the default Gateway's port", ge=1, le=65535)] = 8080
    zone: Annotated[str, doc("the Kuma zone of this installation")] = AdmissionConfig.zone
    system_namespace: Annotated[str, doc("the namespace of mesh-wide Kuma policies")] = (
        AdmissionConfig.system_namespace
    )
    producers_by_labels: Annotated[
        bool, doc("as in Kuma 3.0, a policy that picks a service by display name is a producer's")
    ] = AdmissionConfig.producers_by_labels

    @property
    def default_gateway(self) -> Key:
        namespace, name = self.gateway.split("/")
        return GATEWAY.key(namespace, name)

    @property
    def admission(self) -> AdmissionConfig:
        return AdmissionConfig(self.zone, self.system_namespace, self.producers_by_labels)


class ServiceSettings(CommonSettings, frozen=True, kw_only=True):
    http: HttpAddress
    instance: Annotated[
        str,
        doc("this copy's name, the host's by default", pattern=r"^[-A-Za-z0-9_]{1,63}\Z"),
    ] = msgspec.field(default_factory=host_name)
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], doc("debug, info, warning or error")
    ] = "info"
    stream_replicas: Annotated[
        int, doc("how many NATS servers of a cluster hold each stream", ge=1, le=5)
    ] = 1
    lease_seconds: Annotated[
        float, doc("how long a silent writer keeps its place; 0 is 3, or 15 on a cluster", ge=0)
    ] = 0

    @property
    def lease_ttl(self) -> float:
        # While a cluster elects a leader, for some 7 s, nobody can renew.
        return self.lease_seconds or (15 if self.stream_replicas > 1 else 3)


def variable(field: str) -> str:
    return "NATS_URL" if field == "nats_url" else f"HOLDSHORT_{field.upper()}"


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def load(kind: type[S], arguments: Sequence[str], environ: Mapping[str, str], usage: str = "") -> S:
    """Flags win over variables, and variables over defaults. Lists are separated by commas."""
    flags = vars(_parser(kind, usage).parse_args(arguments))
    values = {}
    for field in msgspec.structs.fields(kind):
        text, source = flags[field.name], flag(field.name)
        if text is None:
            source = variable(field.name)
            text = environ.get(source) or None
        if text is not None:
            try:
                values[field.name] = _convert(text, field.type, field.default)
            except ValueError as error:
                # A pattern tells a reader less than the setting's description does.
                meaning = get_args(field.type)[1].description
                why = f"{text!r} has the wrong form ({meaning})" if "regex" in str(error) else error
                raise UsageError(f"{source}: {why}") from error
    return kind(**values)


def _convert(text: str, annotation: Any, default: object) -> object:
    if isinstance(default, Limits):
        return default.changed_by(text)
    bare = get_args(annotation)[0]
    options = get_args(bare) or (bare,)
    if Address in options:
        return Address.parse(text)
    if Path in options:
        return Path(text)
    if get_origin(bare) is tuple:
        items = [item.strip() for item in text.split(",") if item.strip()]
        return msgspec.convert(items, annotation, strict=False)
    return msgspec.convert(text, annotation, strict=False)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def _parser(kind: type[Struct], usage: str) -> argparse.ArgumentParser:
    parser = _Parser(prog=usage, usage=f"{usage} [FLAGS]", allow_abbrev=False)
    for field in msgspec.structs.fields(kind):
        bare, meta = get_args(field.type)
        has_default = field.default not in (msgspec.NODEFAULT, None, (), "")
        items = field.default if isinstance(field.default, tuple) else (field.default,)
        default = f"; default {','.join(map(str, items))}" if has_default else ""
        switch: dict[str, Any] = {"nargs": "?", "const": "true"} if bare is bool else {}
        parser.add_argument(
            flag(field.name),
            metavar="VALUE",
            help=f"{meta.description} ({variable(field.name)}{default})".replace("%", "%%"),
            **switch,
        )
    return parser
