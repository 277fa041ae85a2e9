"""The commands, and the exit status for each kind of failure."""

import sys

import typer

from holdshort.cli import components
from holdshort.cli.data import commands as data
from holdshort.cli.tools import commands as tools
from holdshort.cli.up.command import up
from holdshort.contracts.components import Component
from holdshort.runtime.errors import BusError, StartupError, UsageError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(up)
app.add_typer(data.app)
app.add_typer(tools.app, name="tools")

_EXIT_STATUS = {StartupError: 1, UsageError: 2, BusError: 3}


@app.callback()
def holdshort() -> None:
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
