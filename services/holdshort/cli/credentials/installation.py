"""What an installation's credentials consist of, be they kept in a folder or in Secrets."""

import json
import secrets
from collections.abc import Collection

import msgspec

from holdshort.cli.credentials.permissions import Accounts
from holdshort.contracts.components import SERVICES, Component
from holdshort.contracts.identities import Identity, Role
from holdshort.contracts.keys import Key
from holdshort.runtime.authority import BUS

AUTHORITY_KEY, ACCOUNTS, STORE_KEY, TOKEN = "ca.key", "accounts.conf", "store-key.conf", "token"

ADMIN = Identity(Role.OPERATOR, "admin")
AGGREGATOR = Identity(Role.SERVICE, Component.HEALTH_AGGREGATOR)
LOADER = Identity(Role.SERVICE, Component.LOADER)
XDS = Identity(Role.SERVICE, Component.XDS)
EVERY_SERVICE = tuple(Identity(Role.SERVICE, component.value) for component in SERVICES)

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Installation(msgspec.Struct, frozen=True):
    """What later certificates and users are made from."""

    prefix: str
    nats_hosts: tuple[str, ...] = ()
    authz_hosts: tuple[str, ...] = ()

    def hosts(self, identity: Identity) -> tuple[str, ...]:
        if identity == BUS:
            return "nats", "nats-1", "nats-2", "nats-3", *_LOOPBACK, *self.nats_hosts
        if identity == LOADER:
            return "loader", *_LOOPBACK, *self.authz_hosts
        return _LOOPBACK if identity == XDS else ()  # Envoy goes by the identity

    def accounts(self, holders: Collection[Identity]) -> bytes:
        accounts = json.dumps(Accounts(self.prefix).of(holders), indent=2)
        heading = "# Written by `holdshort credentials`, which overwrites any edit."
        return f"{heading}\naccounts: {accounts}\n".encode()


def proxy_of(gateway: Key) -> Identity:
    return Identity(Role.GATEWAY, f"{gateway.namespace}.{gateway.name}")


def new_store_key() -> bytes:
    return f'key: "{secrets.token_hex(32)}"\n'.encode()


def new_token() -> bytes:
    return f"{secrets.token_hex(32)}\n".encode()
