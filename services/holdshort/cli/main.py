"""The commands, and the exit status for each kind of failure."""

import sys
from typing import Annotated

import typer

from holdshort.cli import components
from holdshort.cli.credentials import commands as credentials
from holdshort.cli.data import commands as data
from holdshort.cli.operate import commands as operate
from holdshort.cli.rules import commands as rules
from holdshort.cli.tools import commands as tools
from holdshort.cli.up.command import up
from holdshort.contracts.components import Component
from holdshort.runtime.errors import BusError, StartupError, UsageError

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 100},
)
app.command(epilog=data.examples("holdshort up", "holdshort up --dir try --free-ports"))(up)
app.add_typer(data.app)
app.add_typer(operate.app)
app.add_typer(rules.app)
app.add_typer(credentials.app, name="credentials")
app.add_typer(tools.app, name="tools")

_EXIT_STATUS = {StartupError: 1, UsageError: 2, BusError: 3}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"holdshort {version('holdshort')}")
        raise typer.Exit


@app.callback(
    epilog=data.examples(
        "holdshort up",
        "holdshort apply -f shop/ --wait",
        "holdshort explain http://shop.example/orders",
    )
)
def holdshort(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A control plane for Envoy in which nothing goes live until it is ready."""


@app.command(
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def run(component: Component, context: typer.Context) -> None:
    """Run one service. `holdshort run COMPONENT --help` lists its settings."""
    components.run(component, context.args)


def main() -> None:
    try:
        app(prog_name="holdshort")
    except tuple(_EXIT_STATUS) as error:
        print(f"holdshort: {error}", file=sys.stderr)
        sys.exit(next(status for kind, status in _EXIT_STATUS.items() if isinstance(error, kind)))
