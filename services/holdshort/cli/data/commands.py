"""Their arguments and help. Each imports its work only when it runs, so services stay light."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from holdshort.contracts import durations
from holdshort.runtime import settings
from holdshort.runtime.errors import UsageError

app = typer.Typer()


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class DocumentFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


def kinds() -> list[str]:
    """For shell completion."""
    from holdshort.contracts.kinds.catalog import KINDS

    return sorted(KINDS)


_FILES = typer.Option(
    "--file", "-f", metavar="PATH", help="A file, a folder, or - for standard input. Repeatable."
)
_OUTPUT = typer.Option("--output", "-o", help="How to print.")

Files = Annotated[list[str], _FILES]
OptionalFiles = Annotated[list[str] | None, _FILES]
Output = Annotated[Format, _OUTPUT]
KindWord = Annotated[
    str | None, typer.Argument(metavar="[KIND]", help="Such as httproute.", autocompletion=kinds)
]
NameWord = Annotated[str | None, typer.Argument(metavar="[NS/NAME]", help="Such as shop/orders.")]
Timeout = Annotated[str, typer.Option(metavar="DURATION", help="How long --wait waits.")]
NatsUrl = Annotated[str | None, typer.Option(metavar="URL", help="The bus (NATS_URL).")]
Prefix = Annotated[str | None, typer.Option(help="Of every subject (HOLDSHORT_PREFIX).")]
Zone = Annotated[str | None, typer.Option(help="The Kuma zone (HOLDSHORT_ZONE).")]
SystemNamespace = Annotated[
    str | None, typer.Option(help="Of mesh-wide Kuma policies (HOLDSHORT_SYSTEM_NAMESPACE).")
]


Wait = Annotated[
    bool, typer.Option("--wait", help="Return once each revision is in effect and ready.")
]
IfRevision = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Only if this is the accepted revision; 0 for none."),
]
Prune = Annotated[
    bool, typer.Option("--prune", help="Also delete what -l picks and the files do not hold.")
]
Selector = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="LABELS", help="For --prune, such as app=shop."),
]


def examples(*lines: str) -> str:
    """The end of a command's help."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def common(**flags: str | None) -> settings.CommonSettings:
    given = [f"{settings.flag(name)}={text}" for name, text in flags.items() if text is not None]
    return settings.load(settings.CommonSettings, given, os.environ)


def patience(wait: bool, timeout: str) -> float | None:
    """How many seconds to wait, if at all."""
    try:
        seconds = durations.seconds(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout: {error}") from None
    if seconds <= 0:
        raise UsageError("--timeout: must be above zero")
    return seconds if wait else None


@app.command(
    epilog=examples(
        "holdshort apply -f shop/ --wait",
        "helm template shop | holdshort apply -f - --prune -l app=shop",
        "holdshort apply -f orders.yaml --if-revision 12",
    )
)
def apply(
    files: Files,
    wait: Wait = False,
    timeout: Timeout = "60s",
    prune: Prune = False,
    selector: Selector = None,
    if_revision: IfRevision = None,
    force: Annotated[
        bool, typer.Option("--force", help="Publish unchanged documents too.")
    ] = False,
    output: Output = Format.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
    zone: Zone = None,
    system_namespace: SystemNamespace = None,
) -> None:
    """Validate documents and, if all are valid, publish those that changed."""
    from holdshort.cli.data import changing, pruning

    chosen = common(nats_url=nats_url, prefix=prefix, zone=zone, system_namespace=system_namespace)
    options = changing.Options(patience(wait, timeout), output, if_revision, force)
    raise typer.Exit(changing.apply(chosen, files, options, pruning.selector_of(prune, selector)))


@app.command(
    epilog=examples("holdshort check -f shop/", "kustomize build . | holdshort check -f - -o json")
)
def check(
    files: Files,
    output: Output = Format.TEXT,
    zone: Zone = None,
    system_namespace: SystemNamespace = None,
) -> None:
    """Validate documents, with no bus."""
    from holdshort.cli.data import checking

    site = common(zone=zone, system_namespace=system_namespace).site
    raise typer.Exit(checking.check(files, site, output))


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
    from holdshort.cli.data import changing, selection

    options = changing.Options(patience(wait, timeout), output, if_revision)
    chosen = common(nats_url=nats_url, prefix=prefix)
    keys = selection.select(kind, name, files).keys
    if not keys:
        raise UsageError("say what to delete: KIND NS/NAME, or -f PATH")
    raise typer.Exit(changing.delete(chosen, keys, options))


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
    output: Annotated[DocumentFormat, _OUTPUT] = DocumentFormat.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
) -> None:
    """List resources, or print their accepted documents.

    `get proxies` lists the Envoys, and `get watches` what the binder watches.
    """
    from holdshort.cli.data import getting, selection, watches
    from holdshort.cli.proxies import get_proxies

    if kind == "watches":
        raise typer.Exit(watches.get(common(nats_url=nats_url, prefix=prefix), output))
    if kind == "proxies":
        chosen = common(nats_url=nats_url, prefix=prefix)
        raise typer.Exit(get_proxies(chosen, output is DocumentFormat.JSON))
    chosen, selected = common(nats_url=nats_url, prefix=prefix), selection.select(kind, name, files)
    raise typer.Exit(getting.get(chosen, selected, output, show_secrets))


@app.command(
    epilog=examples(
        "holdshort status",
        "holdshort status httproute shop/orders",
        "holdshort status component loader",
    )
)
def status(
    kind: KindWord = None,
    name: NameWord = None,
    files: OptionalFiles = None,
    output: Output = Format.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
) -> None:
    """Show the overall verdict, or that of resources, `component NAME` or `group NAME`."""
    from holdshort.cli.data import selection, watching

    selected = selection.select(kind, name, files, health=True)
    raise typer.Exit(watching.status(common(nats_url=nats_url, prefix=prefix), selected, output))


@app.command(epilog=examples("holdshort watch", "holdshort watch -f shop/ -o json"))
def watch(
    kind: KindWord = None,
    name: NameWord = None,
    files: OptionalFiles = None,
    output: Output = Format.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
) -> None:
    """Print verdicts as they change, until interrupted."""
    from holdshort.cli.data import selection, watching

    selected = selection.select(kind, name, files, health=True)
    watching.watch(common(nats_url=nats_url, prefix=prefix), selected, output)


@app.command(epilog=examples("holdshort schemas docs/api"))
def schemas(folder: Annotated[Path, typer.Argument(help="It is made if missing.")]) -> None:
    """Write the AsyncAPI document and the JSON Schemas of the public subjects."""
    from holdshort.cli.schemas import write

    write(folder)
