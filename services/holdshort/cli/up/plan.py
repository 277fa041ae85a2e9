"""Decides what runs where. Whatever can be found wrong is found before anything starts."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from holdshort.cli.common.components import settings_type
from holdshort.contracts.components import Component
from holdshort.runtime import settings
from holdshort.runtime.errors import StartupError, listening_on
from holdshort.runtime.ports import free_port, probe
from holdshort.runtime.programs import ENVOY, NATS, OPA
from holdshort.runtime.settings import Address, CommonSettings, loopback, variable
from holdshort.xds.api import bootstrap

_NATS_PORT = 4222
_ENVOY_ADMIN_PORT = 9901
_GIB = 1024**3


@dataclass(frozen=True)
class Choices:
    folder: Path
    free_ports: bool = False
    gateway: str | None = None
    kubeconfig: Path | None = None
    gateway_port: int | None = None
    nats_port: int | None = None
    health_port: int | None = None


@dataclass(frozen=True)
class Launch:
    command: list[str | Path]
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    launches: dict[str, Launch]
    files: dict[Path, str]
    nats: Address
    health: Address
    gateway: Address
    authz: Address
    envoy_admin: Address

    @property
    def urls(self) -> dict[str, str]:
        return {
            "nats": f"nats://{self.nats}",
            "health": f"http://{self.health}",
            "gateway": f"http://{self.gateway}",
            "authz": f"http://{self.authz}",
        }


class _Ports:
    def __init__(self, pick_free: bool) -> None:
        self._pick_free = pick_free
        self._users: dict[Address, str] = {}

    @property
    def claimed(self) -> set[int]:
        return {address.port for address in self._users}

    def claim(self, user: str, default: Address, chosen: int | None = None) -> Address:
        address = Address(default.host, chosen or default.port)
        if not address.port or (self._pick_free and not chosen):
            address = Address(default.host, free_port())
        if address in self._users:
            raise StartupError(f"{self._users[address]} and {user} cannot both have {address}")
        try:
            with listening_on(f"{address} for {user}"):
                probe(address.host, address.port)
        except StartupError as error:
            raise StartupError(f"{error}{'' if chosen else '; try --free-ports'}") from error
        self._users[address] = user
        return address


def make_plan(choices: Choices, environ: Mapping[str, str]) -> Plan:
    folder = choices.folder.absolute()
    # Six services cannot share one address for their probes.
    environ = {name: value for name, value in environ.items() if name != variable("http")}
    flags = [] if choices.gateway is None else [f"--gateway={choices.gateway}"]
    common = settings.load(CommonSettings, flags, environ)
    configured = {
        component: msgspec.structs.asdict(settings.load(settings_type(component), flags, environ))
        for component in Component
    }
    nats_server, envoy = NATS.require(), ENVOY.require()
    OPA.require()

    ports = _Ports(choices.free_ports)
    nats = ports.claim("NATS", loopback(_NATS_PORT), choices.nats_port)
    listener = Address(str(configured[Component.XDS]["listener_address"]), common.gateway_port)
    gateway = ports.claim("the gateway", listener, choices.gateway_port)
    admin = ports.claim("Envoy's admin pages", loopback(_ENVOY_ADMIN_PORT))
    listeners: dict[Component, dict[str, Address]] = {component: {} for component in Component}
    for component, values in configured.items():
        for name, value in values.items():
            if isinstance(value, Address):
                chosen = value.port if environ.get(variable(name)) else None
                if (component, name) == (Component.HEALTH_AGGREGATOR, "http"):
                    chosen = choices.health_port
                listeners[component][name] = ports.claim(component, value, chosen)

    shared = {
        "nats_url": f"nats://{nats}",
        "credentials": "",  # the shell's are for another installation
        "instance": "local",
        "gateway": common.gateway,
        "gateway_port": gateway.port,
        "bindings_root": folder / "bindings",
        "cache_dir": folder / "bundles",
        "kubeconfig": choices.kubeconfig,
        "reserved_ports": ",".join(map(str, sorted(ports.claimed - {gateway.port}))),
    }
    nats_file, envoy_file = folder / "nats.conf", folder / "envoy.json"
    launches = {"nats": Launch([nats_server, "--config", nats_file, "--store_dir", folder])}
    for component in Component:
        given = (shared | listeners[component]).items()
        launches[component] = Launch(
            [sys.executable, "-P", "-m", "holdshort.cli", "run", component],
            {variable(name): str(value) for name, value in given if value is not None},
        )
    xds = _reachable(listeners[Component.XDS]["grpc"])
    launches["envoy"] = Launch([envoy, "-c", envoy_file, "--disable-hot-restart"])
    files = {
        nats_file: nats_settings(nats),
        envoy_file: bootstrap(common.default_gateway, xds.host, xds.port, admin.port),
    }
    return Plan(
        launches,
        {path: json.dumps(content, indent=2) + "\n" for path, content in files.items()},
        nats,
        health=listeners[Component.HEALTH_AGGREGATOR]["http"],
        gateway=_reachable(gateway),
        authz=_reachable(listeners[Component.LOADER]["authz"]),
        envoy_admin=admin,
    )


def nats_settings(address: Address) -> dict[str, object]:
    # Limits, not allocations. By default they follow the free space, which may not fit the streams.
    limits = {"max_file_store": 4 * _GIB, "max_memory_store": _GIB}
    return {"listen": str(address), "jetstream": limits | {"sync_interval": "always"}}


def _reachable(address: Address) -> Address:
    wildcards = {"0.0.0.0": "127.0.0.1", "::": "::1"}
    return Address(wildcards.get(address.host, address.host), address.port)
