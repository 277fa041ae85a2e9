"""Reads objects lazily, so that a pure function decides which ones a binding depends on."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec

from holdshort.binder.core.problems import BindingError, not_found
from holdshort.contracts.kinds.binding import Reference
from holdshort.contracts.kinds.core import Secret
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.objects import Object

T = TypeVar("T")


class CrdReference(msgspec.Struct, frozen=True):
    """Refers to the CRD of a kind."""

    api_version: str
    kind: str


ObjectReference = Reference | CrdReference


class UnreadError(Exception):
    """The answer depends on an object that has not been read."""

    def __init__(self, wanted: ObjectReference) -> None:
        self.wanted = wanted


class Objects(dict[ObjectReference, Object | None]):
    """The objects read so far. None stands for one that does not exist."""

    def __missing__(self, wanted: ObjectReference) -> Object | None:
        raise UnreadError(wanted)

    def require(self, reference: Reference, otherwise: BinderReason) -> Object:
        if (found := self[reference]) is None:
            raise not_found(otherwise, reference)
        return found

    def entries(self, reference: Reference) -> dict[str, bytes]:
        """Returns the decoded data of a Secret or a ConfigMap."""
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
    decide: Callable[[Objects], T], read: Callable[[ObjectReference], Awaitable[Object | None]]
) -> T:
    """Reads just the objects that a pure function asks for, until it has an answer."""
    objects = Objects()
    while True:
        try:
            return decide(objects)
        except UnreadError as unread:
            wanted = unread.wanted
        objects[wanted] = await read(wanted)
