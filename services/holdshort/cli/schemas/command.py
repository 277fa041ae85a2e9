"""The flags and help of `holdshort schemas`."""

from pathlib import Path
from typing import Annotated

import typer

from holdshort.cli.common.options import (
    examples,
)

app = typer.Typer()


@app.command(epilog=examples("holdshort schemas docs/api"))
def schemas(folder: Annotated[Path, typer.Argument(help="It is made if missing.")]) -> None:
    """Write the AsyncAPI document and the JSON Schemas of the public subjects."""
    from holdshort.cli.schemas.asyncapi import write

    write(folder)
