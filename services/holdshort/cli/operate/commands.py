"""Their arguments and help. Each imports its work only when it runs, so services stay light."""

from typing import Annotated

import typer

from holdshort.cli.data.commands import (
    Format,
    IfRevision,
    NatsUrl,
    OptionalFiles,
    Output,
    Prefix,
    Prune,
    Selector,
    SystemNamespace,
    Timeout,
    Wait,
    Zone,
    common,
    examples,
    kinds,
    patience,
)
from holdshort.runtime.errors import UsageError

app = typer.Typer()

Kind = Annotated[
    str, typer.Argument(metavar="KIND", help="Such as httproute.", autocompletion=kinds)
]
Name = Annotated[str, typer.Argument(metavar="NS/NAME", help="Such as shop/orders.")]


@app.command(
    epilog=examples(
        "holdshort explain http://shop.example/orders",
        "holdshort explain http://shop.example/orders -X POST -H 'x-user: ada'",
    )
)
def explain(
    url: Annotated[str, typer.Argument(metavar="URL", help="No request is sent to it.")],
    method: Annotated[str, typer.Option("--method", "-X", metavar="METHOD")] = "GET",
    headers: Annotated[
        list[str] | None,
        typer.Option("--header", "-H", metavar="'K: V'", help="Repeatable. Implies --decide."),
    ] = None,
    decide: Annotated[bool, typer.Option("--decide", help="Show the policy's decision.")] = False,
    gateway: Annotated[
        str | None, typer.Option(metavar="NS/NAME", help="If not the default Gateway.")
    ] = None,
    output: Output = Format.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
) -> None:
    """Show the route that takes a request, and the chain behind it."""
    from holdshort.cli.operate import explaining
    from holdshort.contracts.explanation import Question

    question = Question(url, method, explaining.headers_of(headers or []), gateway, decide)
    raise typer.Exit(explaining.explain(common(nats_url=nats_url, prefix=prefix), question, output))


@app.command(
    epilog=examples(
        "holdshort plan -f shop/",
        "holdshort plan -f shop/ --prune -l app=shop --fail-on-unprotected",
        "holdshort plan --delete orders.yaml",
    )
)
def plan(
    files: OptionalFiles = None,
    delete: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Plan deleting what these files hold. Repeatable."),
    ] = None,
    prune: Prune = False,
    selector: Selector = None,
    fail_on_unprotected: Annotated[
        bool, typer.Option("--fail-on-unprotected", help="Exit with 1 if protection is lost.")
    ] = False,
    output: Output = Format.TEXT,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
    zone: Zone = None,
    system_namespace: SystemNamespace = None,
) -> None:
    """Show what applying would change in behaviour. It changes nothing."""
    from holdshort.cli.data import pruning, selection
    from holdshort.cli.plan import command

    if not files and (prune or not delete):
        raise UsageError("say what to plan: -f PATH, or --delete PATH")
    chosen = common(nats_url=nats_url, prefix=prefix, zone=zone, system_namespace=system_namespace)
    deleted = selection.select(None, None, delete).keys
    pruned = pruning.selector_of(prune, selector)
    options = command.Options(pruned, deleted, fail_on_unprotected, output)
    raise typer.Exit(command.plan(chosen, files or [], options))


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


@app.command(epilog=examples("holdshort restore -f backup.yaml", "holdshort restore --empty"))
def restore(
    files: OptionalFiles = None,
    empty: Annotated[
        bool, typer.Option("--empty", help="Accept the store as it is now. Other routes go.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Go on although something that routes need is lacking.")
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
    from holdshort.cli.operate import restoring

    if bool(files) == empty:
        raise UsageError("give either -f EXPORT or --empty")
    chosen = common(nats_url=nats_url, prefix=prefix, zone=zone, system_namespace=system_namespace)
    raise typer.Exit(restoring.restore(chosen, files or [], patience(True, timeout) or 0, force))
