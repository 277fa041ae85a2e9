"""Queries: the part of a command that reads the store.

An operator's command runs them itself. A publisher may not read the store, so its command sends
them to the query-server, which runs the same code for the publisher's namespace alone.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from msgspec import Struct

from holdshort.cli.common import paging, stored
from holdshort.cli.common.terminal import resource_name
from holdshort.contracts import subjects
from holdshort.contracts.identities import Role
from holdshort.contracts.keys import Key
from holdshort.contracts.visibility import is_visible
from holdshort.runtime.credentials import Credentials
from holdshort.runtime.errors import DeniedError
from holdshort.runtime.settings import CommonSettings

A = TypeVar("A")


class Query(Struct, Generic[A], frozen=True, forbid_unknown_fields=True):
    """A publisher may send any values in its fields, so `run` must not trust them."""

    operation: ClassVar[str]  # the last token of its subject
    answer: ClassVar[Any]  # the type `A`

    def keys(self) -> Iterable[Key]:
        """The resources that it names."""
        return ()

    async def run(self, settings: CommonSettings, namespace: str | None) -> A:
        """With a namespace, the answer holds only what its publisher may see."""
        raise NotImplementedError

    def require_within(self, namespace: str) -> None:
        """Raises DeniedError, or ValueError for a key that would be read as another."""
        for key in self.keys():
            if not is_visible(key, namespace):
                raise DeniedError(f"{resource_name(key)} is outside the namespace {namespace}")
            if Key.parse(str(key)) != key:
                raise ValueError(f"{key.kind[:100]!r} is not a kind")


def publishers_namespace(settings: CommonSettings) -> str | None:
    """None unless the credentials are a publisher's."""
    identity = Credentials.read(settings.credentials).identity if settings.credentials else None
    return identity.name if identity and identity.role is Role.PUBLISHER else None


async def ask(settings: CommonSettings, query: Query[A]) -> A:
    if (namespace := publishers_namespace(settings)) is None:
        return await query.run(settings, None)
    query.require_within(namespace)  # as the server will, but before anything is sent
    async with stored.connected(settings) as connection:
        subject = subjects.namespace_query(namespace, query.operation)
        data = await paging.exchange(connection, subject, query)
    answer: A = msgspec.json.decode(data, type=query.answer)
    return answer
