"""The flags and help of `holdshort tools install`."""

from typing import Annotated

import typer

from holdshort.cli.tools.sources import InstallSource

app = typer.Typer(no_args_is_help=True, help="The programs that `holdshort up` runs.")


@app.command()
def install(
    sources: Annotated[
        list[InstallSource] | None,
        typer.Option("--from", envvar="HOLDSHORT_TOOLS_FROM", help="Try only these; repeatable."),
    ] = None,
    releases_url: Annotated[
        str,
        typer.Option(envvar="HOLDSHORT_RELEASES_URL", help="GitHub, or a mirror of its releases."),
    ] = "https://github.com",
) -> None:
    """Put nats-server, opa and Envoy into the user's cache, unless PATH has them."""
    from holdshort.cli.tools.installing import install_all

    install_all(sources or list(InstallSource), releases_url)
