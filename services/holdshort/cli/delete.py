"""`holdshort delete`"""

from typing import Annotated

import typer

from holdshort.cli.common.options import (
    Format,
    IfRevision,
    KindWord,
    NameWord,
    NatsUrl,
    OptionalFiles,
    Output,
    Prefix,
    Timeout,
    common,
    examples,
    patience,
)
from holdshort.runtime.errors import UsageError

app = typer.Typer()


@app.command(
    epilog=examples("holdshort delete httproute shop/orders --wait", "holdshort delete -f shop/")
)
def delete(
    kind: KindWord = None,
    name: NameWord = None,
    files: OptionalFiles = None,
    wait: Annotated[bool, typer.Option("--wait", help="Return once each is gone.")] = False,
    timeout: Timeout = "60s",
    if_revision: IfRevision = None,
    output: Output = Format.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
) -> None:
    """Delete one resource, or those in files."""
    from holdshort.cli.common import selection, writes

    options = writes.Options(patience(wait, timeout), output, if_revision)
    chosen = common(nats_url=nats_url, prefix=prefix)
    keys = selection.select(kind, name, files).keys
    if not keys:
        raise UsageError("say what to delete: KIND NS/NAME, or -f PATH")
    raise typer.Exit(writes.delete(chosen, keys, options))
