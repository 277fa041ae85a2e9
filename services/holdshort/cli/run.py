"""`holdshort run`"""

import typer

from holdshort.cli.common import components
from holdshort.contracts.components import Component

app = typer.Typer()


@app.command(
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def run(component: Component, context: typer.Context) -> None:
    """Run one service. `holdshort run COMPONENT --help` lists its settings."""
    components.run(component, context.args)
