"""The subcommands, flags and help of `holdshort credentials`."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated

import typer

from holdshort.cli.common.options import Prefix, common, examples
from holdshort.contracts.components import SERVICES
from holdshort.contracts.identities import GUESTS, INSIDERS, PROXIES, Identity, Role
from holdshort.contracts.kinds.base import DNS_NAME
from holdshort.runtime.errors import UsageError

app = typer.Typer(
    no_args_is_help=True,
    help="Make the certificates, NATS users and token of a hardened installation.",
    epilog=examples(
        "holdshort credentials init",
        "holdshort credentials add publisher shop",
        "holdshort credentials add dataplane front/cart",
    ),
)

_ROLES = [role.value for role in Role if role not in (Role.BUS, Role.SERVICE)]
_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_COMPONENT = r"[-A-Za-z0-9_]{1,63}"
_RESTART = "restart NATS for it to take effect"  # a reload leaves a new account without imports

Folder = Annotated[Path, typer.Option("--dir", help="The installation's credentials.")]
Days = Annotated[
    int,
    typer.Option(
        min=1, max=3650, envvar="HOLDSHORT_CERTIFICATE_DAYS", help="How long a certificate lasts."
    ),
]
RoleWord = Annotated[str, typer.Argument(metavar="ROLE", help=f"One of {', '.join(_ROLES)}.")]
Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="A publisher's namespace, a plugin's component, a proxy's NS/NAME."
    ),
]


def _hosts_option(flag: str, what: str) -> object:
    return typer.Option(
        flag, metavar="HOST", help=f"Another name or address of {what}; repeatable."
    )


NatsHosts = Annotated[list[str] | None, _hosts_option("--nats-host", "NATS")]
AuthzHosts = Annotated[list[str] | None, _hosts_option("--authz-host", "the loader")]


@app.command()
def init(
    folder: Folder = Path("credentials"),
    nats_hosts: NatsHosts = None,
    authz_hosts: AuthzHosts = None,
    days: Days = 365,
    prefix: Prefix = None,
) -> None:
    """Make an authority, and credentials for NATS, the services, an operator and a proxy."""
    from holdshort.cli.credentials import keyring
    from holdshort.cli.credentials.installation import Installation

    settings = common(prefix=prefix)
    installation = Installation(settings.prefix, _hosts(nats_hosts), _hosts(authz_hosts))
    keyring.create(folder, installation, settings.default_gateway, days)
    print(f"made {folder}; for commands, set HOLDSHORT_CREDENTIALS={folder / 'operator-admin'}")


@app.command()
def add(role: RoleWord, name: Name, folder: Folder = Path("credentials"), days: Days = 365) -> None:
    """Make credentials for one more user or proxy."""
    from holdshort.cli.credentials import keyring

    identity = _identity(role, name)
    with keyring.opened(folder) as held:
        held.add(identity, days)
    print(f"made {held.folder(identity)}" + (f"; {_RESTART}" if _is_on_the_bus(identity) else ""))


@app.command()
def remove(role: RoleWord, name: Name, folder: Folder = Path("credentials")) -> None:
    """Delete a holder's folder, and its user on the bus."""
    from holdshort.cli.credentials import keyring

    identity = _identity(role, name)
    with keyring.opened(folder) as held:
        held.remove(identity)
    effect = _RESTART if _is_on_the_bus(identity) else "copies of it work until they expire"
    print(f"removed {identity.label}; {effect}")


@app.command()
def renew(folder: Folder = Path("credentials"), days: Days = 365) -> None:
    """Sign each holder's key anew, and add the services and permissions that this version needs."""
    from holdshort.cli.credentials import keyring

    with keyring.opened(folder) as held:
        for service in held.renew(days):
            print(f"made {held.folder(service)}")
    print(f"renewed for {days} days; restart NATS, xds, the loader and the proxies")


@app.command()
def keep(
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this file's current cluster.")
    ] = None,
    in_cluster: Annotated[
        bool, typer.Option("--in-cluster", help="Use the cluster that this pod runs in.")
    ] = False,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Where Holdshort is installed.")
    ] = "holdshort",
    users: Annotated[
        str,
        typer.Option(
            metavar="ROLE/NAME,...", envvar="HOLDSHORT_USERS", help="Further users and proxies."
        ),
    ] = "",
    nats_hosts: NatsHosts = None,
    authz_hosts: AuthzHosts = None,
    days: Days = 365,
    prefix: Prefix = None,
) -> None:
    """Make the credentials as Secrets, and renew them until stopped. The manifests run this."""
    import asyncio

    from holdshort.cli.credentials import cluster
    from holdshort.cli.credentials.installation import Installation
    from holdshort.cli.credentials.issuing import Issuing

    if not re.fullmatch(_LABEL, namespace):
        raise UsageError(f"{namespace[:100]!r} is not the name of a namespace")
    settings = common(prefix=prefix)
    installation = Installation(settings.prefix, _hosts(nats_hosts), _hosts(authz_hosts))
    issuing = Issuing(installation, settings.default_gateway, _users(users), days)
    asyncio.run(cluster.keep(kubeconfig, in_cluster, namespace, issuing))


def _users(text: str) -> list[Identity]:
    listed = (user.partition("/") for user in text.replace(",", " ").split())
    users = [_identity(role, name) for role, _, name in listed]
    for user in users:
        if len(user.label) > 253 or not re.fullmatch(DNS_NAME, user.label):
            raise UsageError(f"no Secret can have the name {user.label[:100]!r}")
    return users


def _is_on_the_bus(identity: Identity) -> bool:
    return identity.role in INSIDERS | GUESTS


def _identity(word: str, name: str) -> Identity:
    """A name becomes part of subjects and of a path, so it is checked strictly."""
    if word not in _ROLES:
        raise UsageError(f"{word!r} is not a role; choose from {', '.join(_ROLES)}")
    role = Role(word)
    if role in PROXIES:
        pattern, form = f"{_LABEL}/{DNS_NAME}", "NS/NAME"
    elif role is Role.PLUGIN:
        pattern, form = _COMPONENT, "at most 63 letters, digits, '-' and '_'"
    else:
        pattern, form = _LABEL, "at most 63 lower-case letters, digits and '-'"
    if not re.fullmatch(pattern, name):
        raise UsageError(f"the name of a {role} must be {form}, not {name[:100]!r}")
    if role is Role.PLUGIN and name in SERVICES:
        raise UsageError(f"{name} is one of Holdshort's own components")
    return Identity(role, name.replace("/", "."))


def _hosts(given: list[str] | None) -> tuple[str, ...]:
    for host in given or ():
        try:
            ipaddress.ip_address(host)
        except ValueError:
            if not re.fullmatch(rf"(\*\.)?{DNS_NAME}", host):
                raise UsageError(f"{host[:100]!r} is not a host name or an IP address") from None
    return tuple(given or ())
