"""The flags and help of `holdshort restore`."""

from typing import Annotated

import typer

from holdshort.cli.common.options import (
    NatsUrl,
    OptionalFiles,
    Prefix,
    SystemNamespace,
    Zone,
    common,
    examples,
    patience,
)
from holdshort.runtime.errors import UsageError

app = typer.Typer()


@app.command(epilog=examples("holdshort restore -f backup.yaml", "holdshort restore --empty"))
def restore(
    files: OptionalFiles = None,
    empty: Annotated[
        bool, typer.Option("--empty", help="Accept the store as it is now. Other routes go.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Go on without a source, or what routes need.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the services get to catch up.")
    ] = "60s",
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
    zone: Zone = None,
    system_namespace: SystemNamespace = None,
) -> None:
    """Refill a wiped or outdated store from an export, and let proxies follow it."""
    from holdshort.cli.restore import recovery

    if bool(files) == empty:
        raise UsageError("give either -f EXPORT or --empty")
    chosen = common(nats_url=nats_url, prefix=prefix, zone=zone, system_namespace=system_namespace)
    raise typer.Exit(recovery.restore(chosen, files or [], patience(True, timeout) or 0, force))
