"""Their arguments and help. Each imports its work only when it runs, so services stay light."""

from pathlib import Path
from typing import Annotated

import typer

from holdshort.cli.data.commands import (
    Format,
    NatsUrl,
    OptionalFiles,
    Output,
    Prefix,
    SystemNamespace,
    Zone,
    common,
    examples,
)
from holdshort.runtime.errors import UsageError
from holdshort.runtime.settings import Address

app = typer.Typer()


def _option(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text)


@app.command(
    epilog=examples(
        "holdshort rules --to shop/web",
        "holdshort rules MeshTimeout --proxy front/cart --to shop/web:80 -f policies/",
        "holdshort rules MeshTimeout --policy shop/web",
    )
)
def rules(
    policy_type: Annotated[
        str | None, typer.Argument(metavar="[TYPE]", help="Such as MeshTimeout; all by default.")
    ] = None,
    proxy: Annotated[
        str | None, _option("[NS/]NAME", "A Dataplane or Gateway; the default Gateway by default.")
    ] = None,
    to: Annotated[
        str | None, _option("[KIND=][NS/]NAME[:PORT]", "The destination; the mesh by default.")
    ] = None,
    route: Annotated[str | None, _option("[NS/]NAME", "A MeshHTTPRoute on the way.")] = None,
    policy: Annotated[
        str | None, _option("[NS/]NAME", "List the proxies that this policy selects.")
    ] = None,
    mesh: Annotated[str | None, _option("NAME", "Where several meshes have the name.")] = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="Apply shadow policies too.")] = False,
    batch: Annotated[
        bool, typer.Option("--batch", help="Answer one JSON query a line from standard input.")
    ] = False,
    files: OptionalFiles = None,
    as_stored: Annotated[
        bool, typer.Option("--as-stored", help="Take a Kuma export as it is, unvalidated.")
    ] = False,
    producers_by_labels: Annotated[
        bool, typer.Option("--producers-by-labels", help="Use Kuma 3.0's rule for producers.")
    ] = False,
    output: Output = Format.TEXT,
    zone: Zone = None,
    system_namespace: SystemNamespace = None,
    nats_url: NatsUrl = None,
    prefix: Prefix = None,
) -> None:
    """Show what Kuma policies come to for a proxy and a destination, from files or live."""
    from holdshort.cli.rules import asking, sources

    if as_stored and not files:
        raise UsageError("--as-stored describes files; add -f PATH")
    if batch and "-" in (files or ()):
        raise UsageError("--batch reads queries from standard input, so -f - cannot")
    if batch and (policy_type or proxy or to or route or policy or mesh or shadow):
        raise UsageError("with --batch, each line holds its whole query")
    if policy and (not policy_type or proxy or to or route):
        raise UsageError("--policy goes with a TYPE alone, as in: MeshTimeout --policy shop/web")
    settings = common(
        nats_url=nats_url,
        prefix=prefix,
        zone=zone,
        system_namespace=system_namespace,
        producers_by_labels="true" if producers_by_labels else None,
    )
    question = asking.Question(
        policy_type, proxy or settings.gateway, to, route, policy, mesh, shadow
    )
    source = sources.from_files(files, settings, as_stored) if files else sources.live(settings)
    raise typer.Exit(asking.batch(source) if batch else asking.show(source, question, output))


@app.command(
    epilog=examples(
        "holdshort bootstrap > envoy.json && envoy -c envoy.json",
        "holdshort bootstrap dataplane front/cart --xds xds.internal:18000 --admin-port 9902",
    )
)
def bootstrap(
    kind: Annotated[
        str, typer.Argument(metavar="[KIND]", help="gateway or dataplane.")
    ] = "gateway",
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NS/NAME]",
            help="The default Gateway by default. A universal Dataplane is MESH/NAME.",
        ),
    ] = None,
    xds: Annotated[str, _option("HOST:PORT", "Where Envoy reaches xds.")] = "127.0.0.1:18000",
    admin_port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="PORT", help="Of Envoy's admin, on loopback.")
    ] = 9901,
    credentials: Annotated[
        str | None, _option("DIR", "The proxy's credentials, as Envoy sees them, for mutual TLS.")
    ] = None,
    output: Annotated[Format, typer.Option("--output", "-o", hidden=True)] = Format.JSON,
) -> None:
    """Print the Envoy bootstrap, in JSON, for a Gateway or a Dataplane."""
    from holdshort.cli.data import selection, terminal
    from holdshort.runtime.credentials import AUTHORITY, CERTIFICATE, KEY
    from holdshort.xds.core.envoy.bootstrap import bootstrap
    from holdshort.xds.core.envoy.mtls import Files

    token = selection.kind_token(kind) if "/" not in kind else None
    if token not in ("gateway", "dataplane") or (token == "dataplane" and name is None):
        raise UsageError("name the proxy as gateway NS/NAME or dataplane NS/NAME")
    try:
        server = Address.parse(xds)
    except ValueError as error:
        raise UsageError(f"--xds: {error}") from None
    proxy = selection.resource_key(token, name or common().gateway)
    tls = None
    if credentials is not None:
        tls = Files(*(str(Path(credentials, file)) for file in (AUTHORITY, CERTIFICATE, KEY)))
    terminal.say_json(bootstrap(proxy, server.host, server.port, admin_port, tls))
