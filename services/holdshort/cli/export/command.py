"""The flags and help of `holdshort export`."""

from typing import Annotated

import typer

from holdshort.cli.common.options import Format, NatsUrl, Output, Prefix, common, examples

app = typer.Typer()


@app.command(epilog=examples("holdshort export > backup.yaml", "holdshort apply -f backup.yaml"))
def export(
    secrets: Annotated[
        bool, typer.Option("--secrets", help="Include Secrets, with their values.")
    ] = False,
    output: Output = Format.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
) -> None:
    """Print every resource but those of sources, as YAML that apply reads back."""
    from holdshort.cli.export import backup

    backup.export(common(nats_url=nats_url, prefix=prefix), secrets, output)
