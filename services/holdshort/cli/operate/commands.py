"""Their arguments and help. Each imports its work only when it runs, so services stay light."""

from typing import Annotated

import typer

from holdshort.cli.data.commands import (
    Format,
    IfRevision,
    NatsUrl,
    Output,
    Prefix,
    SystemNamespace,
    Timeout,
    Wait,
    Zone,
    common,
    examples,
    patience,
)

app = typer.Typer()

Kind = Annotated[str, typer.Argument(metavar="KIND", help="Such as httproute.")]
Name = Annotated[str, typer.Argument(metavar="NS/NAME", help="Such as shop/orders.")]


@app.command(
    epilog=examples(
        "holdshort history httproute shop/orders",
        "holdshort history httproute shop/orders --revision 12",
    )
)
def history(
    kind: Kind,
    name: Name,
    revision: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Print this revision's document.")
    ] = None,
    output: Output = Format.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
    zone: Zone = None,
    system_namespace: SystemNamespace = None,
) -> None:
    """List a resource's past revisions."""
    from holdshort.cli.operate import revisions

    chosen = common(nats_url=nats_url, prefix=prefix, zone=zone, system_namespace=system_namespace)
    raise typer.Exit(revisions.history(chosen, revisions.key_of(kind, name), revision, output))


@app.command(
    epilog=examples(
        "holdshort rollback httproute shop/orders --wait",
        "holdshort rollback httproute shop/orders --to 12",
    )
)
def rollback(
    kind: Kind,
    name: Name,
    to: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="By default, the one before the newest event."),
    ] = None,
    wait: Wait = False,
    timeout: Timeout = "60s",
    if_revision: IfRevision = None,
    output: Output = Format.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
    zone: Zone = None,
    system_namespace: SystemNamespace = None,
) -> None:
    """Apply a past revision again, as a new one."""
    from holdshort.cli.data.changing import Options
    from holdshort.cli.operate import revisions

    chosen = common(nats_url=nats_url, prefix=prefix, zone=zone, system_namespace=system_namespace)
    options = Options(patience(wait, timeout), output, if_revision)
    raise typer.Exit(revisions.rollback(chosen, revisions.key_of(kind, name), to, options))


@app.command(epilog=examples("holdshort export > backup.yaml", "holdshort apply -f backup.yaml"))
def export(
    secrets: Annotated[
        bool, typer.Option("--secrets", help="Include Secrets, with their values.")
    ] = False,
    output: Output = Format.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
) -> None:
    """Print every resource as YAML that apply reads back."""
    from holdshort.cli.operate import exporting

    exporting.export(common(nats_url=nats_url, prefix=prefix), secrets, output)
