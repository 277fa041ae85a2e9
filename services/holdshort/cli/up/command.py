"""The flags and help of `holdshort up`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from holdshort.cli.common.options import ProxyMemory, examples
from holdshort.contracts import capacity, draining
from holdshort.runtime.errors import UsageError

app = typer.Typer()


def _port(name: str, what: str) -> Any:
    return typer.Option(envvar=f"HOLDSHORT_{name}_PORT", min=1, max=65535, help=what)


def _kubeconfig(path: Path | None) -> Path | None:
    """It may be a list, as in KUBECONFIG, of which some files need not exist."""
    if path and not any(map(os.path.isfile, (str(path), *str(path).split(os.pathsep)))):
        raise UsageError(f"--kubeconfig: there is no file {path}")
    return path


@app.command(
    epilog=examples("holdshort up", "holdshort up --docker", "holdshort up --dir try --free-ports")
)
def up(
    folder: Annotated[
        Path, typer.Option("--dir", envvar="HOLDSHORT_DIR", help="Where state and logs are kept.")
    ] = Path(".holdshort"),
    free_ports: Annotated[
        bool,
        typer.Option(
            "--free-ports",
            envvar="HOLDSHORT_FREE_PORTS",
            help="Pick a free port wherever none is given.",
        ),
    ] = False,
    gateway: Annotated[
        str | None, typer.Option(metavar="NS/NAME", help="The default Gateway's name.")
    ] = None,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(
            envvar="HOLDSHORT_KUBECONFIG",
            callback=_kubeconfig,
            help="A Kubernetes cluster whose Gateways and bindings to serve.",
        ),
    ] = None,
    bindings_only: Annotated[
        bool,
        typer.Option(
            "--bindings-only",
            envvar="HOLDSHORT_BINDINGS_ONLY",
            help="Leave that cluster's Gateways and routes alone.",
        ),
    ] = False,
    docker: Annotated[
        bool,
        typer.Option("--docker", envvar="HOLDSHORT_DOCKER", help="Follow labelled containers."),
    ] = False,
    gateway_port: Annotated[int | None, _port("GATEWAY", "Envoy's port; 8080 by default.")] = None,
    nats_port: Annotated[int | None, _port("NATS", "The bus's port; 4222 by default.")] = None,
    health_port: Annotated[
        int | None, _port("HEALTH", "The health view's port; 7070 by default.")
    ] = None,
    proxy_memory_mib: ProxyMemory = capacity.MEMORY_MIB,
    drain_seconds: Annotated[
        float,
        typer.Option(
            envvar="HOLDSHORT_DRAIN_SECONDS",
            min=0,
            metavar="SECONDS",
            help="How long an Envoy that is stopped waits for its requests.",
        ),
    ] = draining.STOP_SECONDS,
) -> None:
    """Run NATS, the six services and an Envoy for each Gateway, until SIGINT or SIGTERM."""
    from holdshort.cli.up.plan import Choices
    from holdshort.cli.up.supervisor import run

    ports = gateway_port, nats_port, health_port
    proxies = proxy_memory_mib, drain_seconds
    run(Choices(folder, free_ports, gateway, kubeconfig, docker, *ports, bindings_only, *proxies))
