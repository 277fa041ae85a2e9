"""The flags and help of `holdshort get`."""

from typing import Annotated

import typer

from holdshort.cli.common.options import (
    DocumentFormat,
    DocumentOutput,
    KindWord,
    NameWord,
    NatsUrl,
    OptionalFiles,
    Prefix,
    common,
    examples,
)

app = typer.Typer()


@app.command(
    epilog=examples("holdshort get httproutes", "holdshort get httproute shop/orders -o json")
)
def get(
    kind: KindWord = None,
    name: NameWord = None,
    files: OptionalFiles = None,
    show_secrets: Annotated[
        bool, typer.Option("--show-secrets", help="Print the values of Secrets.")
    ] = False,
    output: DocumentOutput = DocumentFormat.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
) -> None:
    """List resources, or print their accepted documents.

    `get proxies` lists the Envoys, `get watches` what the binder watches, and
    `get quotas [NAMESPACE]` what each namespace uses.
    """
    from holdshort.cli.common import selection
    from holdshort.cli.get import quotas, resources, watches
    from holdshort.cli.get.proxies import get_proxies

    if kind in ("quota", "quotas"):
        raise typer.Exit(quotas.get(common(nats_url=nats_url, prefix=prefix), name, output))
    if kind == "watches":
        raise typer.Exit(watches.get(common(nats_url=nats_url, prefix=prefix), output))
    if kind == "proxies":
        chosen = common(nats_url=nats_url, prefix=prefix)
        raise typer.Exit(get_proxies(chosen, output is DocumentFormat.JSON))
    chosen, selected = common(nats_url=nats_url, prefix=prefix), selection.select(kind, name, files)
    raise typer.Exit(resources.get(chosen, selected, output, show_secrets))
