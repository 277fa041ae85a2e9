"""Who the holder of a certificate is. `str(identity)` is the URI that the certificate carries."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Self

from msgspec import Struct

_START = "spiffe://holdshort/"


class Role(StrEnum):
    BUS = "bus"
    SERVICE = "service"
    OPERATOR = "operator"
    PUBLISHER = "publisher"
    PLUGIN = "plugin"
    WATCHER = "watcher"
    GATEWAY = "gateway"
    DATAPLANE = "dataplane"
    FORWARD_AUTH = "forward-auth"


# These share the streams' NATS account. Each guest has an account of its own.
INSIDERS = frozenset({Role.SERVICE, Role.OPERATOR})
GUESTS = frozenset({Role.PUBLISHER, Role.PLUGIN, Role.WATCHER})
PROXIES = frozenset({Role.GATEWAY, Role.DATAPLANE})


class Identity(Struct, frozen=True, order=True):
    """A publisher is named for its namespace, a proxy `<namespace>.<name>` for what it serves."""

    role: Role
    name: str

    @classmethod
    def among(cls, names: Iterable[str]) -> Self | None:
        """The one identity among a certificate's alternative names."""
        match [name.removeprefix(_START).split("/") for name in names if name.startswith(_START)]:
            case [[role, name]] if name and role in list(Role):
                return cls(Role(role), name)
        return None

    def __str__(self) -> str:
        return f"{_START}{self.role}/{self.name}"

    @property
    def label(self) -> str:
        return f"{self.role}-{self.name}"

    @property
    def inbox(self) -> str:
        """What its reply subjects begin with, so that no other user may listen to them."""
        return f"_INBOX.{self.label}"

    @property
    def node(self) -> str | None:
        """The only node id that a proxy may give."""
        return f"{self.role}.{self.name}" if self.role in PROXIES else None
