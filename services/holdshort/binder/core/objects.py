"""The objects that have been read for one binding."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from holdshort.binder.core.outcome import BindingError, not_found
from holdshort.contracts.kinds.binding import Reference
from holdshort.contracts.kinds.core import Secret
from holdshort.contracts.reasons.binder import BinderReason

T = TypeVar("T")

Object = dict[str, Any]


class Definition(msgspec.Struct, frozen=True):
    """Stands for the CustomResourceDefinition of a kind."""

    api_version: str
    kind: str


Wanted = Reference | Definition


class UnreadError(Exception):
    """The answer depends on an object that has not been read."""

    def __init__(self, wanted: Wanted) -> None:
        self.wanted = wanted


class Objects(dict[Wanted, Object | None]):
    """None stands for an object that does not exist."""

    def __missing__(self, wanted: Wanted) -> Object | None:
        raise UnreadError(wanted)

    def require(self, reference: Reference, otherwise: BinderReason) -> Object:
        if (found := self[reference]) is None:
            raise not_found(otherwise, reference)
        return found

    def entries(self, reference: Reference) -> dict[str, bytes]:
        """What a Secret or a ConfigMap holds."""
        if reference.kind == "Secret":
            found = self.require(reference, BinderReason.SECRET_NOT_FOUND)
            encoded, plain = found.get("data"), found.get("stringData")
        else:
            found = self.require(reference, BinderReason.CONFIG_MAP_NOT_FOUND)
            encoded, plain = found.get("binaryData"), found.get("data")
        fields = {"apiVersion": "v1", "kind": "Secret", "metadata": {}}
        try:
            return msgspec.convert(
                fields | {"data": encoded or {}, "stringData": plain or {}}, Secret
            ).values()
        except ValueError:
            message = f"{reference} holds a value that is not base64"
            raise BindingError(BinderReason.SERVICE_NOT_BINDABLE, message) from None


async def on_demand(
    decide: Callable[[Objects], T], read: Callable[[Wanted], Awaitable[Object | None]]
) -> T:
    """Reads just the objects that a pure function asks for, until it has an answer."""
    objects = Objects()
    while True:
        try:
            return decide(objects)
        except UnreadError as unread:
            wanted = unread.wanted
        objects[wanted] = await read(wanted)


def dig(value: Any, *steps: str) -> Any:
    """The value at a path of fields, or None."""
    for step in steps:
        value = value.get(step) if isinstance(value, dict) else None
    return value
