"""One list-then-watch on the API server, kept going whatever happens to it."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator, Mapping

import msgspec
from msgspec import Raw, Struct

from holdshort.binder.cluster import api
from holdshort.binder.cluster.api import Api, DeniedError, UnavailableError
from holdshort.binder.core.scopes import Scope
from holdshort.runtime.queues import back_off
from holdshort.runtime.watches import events_received

_PAGE_SIZE = "250"
# A server that has just started denies everything until it has read its roles and definitions.
_DOUBT_SECONDS = 10


class Stamp(Struct, frozen=True, gc=False):
    """All that is kept of an object. Annotations are not, since they can hold a Secret's values."""

    version: str
    labels: dict[str, str] | None = None
    body: bytes = b""  # only on a stream of whole objects


class _Metadata(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None
    more: str = msgspec.field(default="", name="continue")


class _Head(Struct):
    metadata: _Metadata


class _List(_Head):
    items: list[Raw] | None = None


class _Event(Struct):
    type: str
    object: Raw


class _Status(Struct):
    code: int = 500


# Called with the namespace, the name, and the stamps before and after.
OnChange = Callable[[str, str, Stamp | None, Stamp | None], object]


class Stream:
    """Keeps its last answer while the server is away. `on_state` tells of the three flags."""

    def __init__(
        self,
        client: Api,
        scope: Scope,
        seconds: int,
        on_change: OnChange,
        on_state: Callable[[], object],
        *,
        whole: bool = False,
    ) -> None:
        self.scope = scope
        self.loaded = False
        self.denial: int | None = None  # the status with which the server refuses it
        self.trouble: str | None = None  # why it is not current
        self._client = client
        self._seconds = seconds
        self._on_change = on_change
        self._on_state = on_state
        self._whole = whole
        self._stamps: dict[str, dict[str, Stamp]] = {}
        self._version = ""
        self._denied_since: float | None = None
        selectors = {
            "fieldSelector": f"metadata.name={scope.name}" if scope.name else "",
            "labelSelector": scope.label_selector,
        }
        self._query = {name: text for name, text in selectors.items() if text}

    def within(self, namespace: str) -> Mapping[str, Stamp]:
        return self._stamps.get(namespace, {})

    def names(self) -> Iterator[tuple[str, str]]:
        return ((namespace, name) for namespace, held in self._stamps.items() for name in held)

    async def run(self) -> None:
        failures = 0
        while True:
            started, least = time.monotonic(), 0.0
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except DeniedError as error:
                self._version = ""
                if error.code != 410:  # which only says that our version is too old
                    self._deny(error)
            except (UnavailableError, msgspec.DecodeError) as error:
                # The server may come back from a backup, where our version lies in the future.
                self._version = ""
                unavailable = isinstance(error, UnavailableError)
                why = str(error) if unavailable else "the API server's answer cannot be read"
                least = getattr(error, "retry_after", 0)
                self._set_state(self.loaded, self.denial, why)
            failures = 0 if time.monotonic() - started > 1 and self._version else failures + 1
            if time.monotonic() - started > _DOUBT_SECONDS:
                failures = min(failures, 1)
            if failures:
                await asyncio.sleep(max(least, back_off(failures, first=0.25, longest=15)))

    def _deny(self, error: DeniedError) -> None:
        self._denied_since = self._denied_since or time.monotonic()
        in_doubt = self._stamps and time.monotonic() - self._denied_since < _DOUBT_SECONDS
        if error.code == 404 and not in_doubt:  # the kind is gone, and its objects with it
            for namespace, name in list(self.names()):
                self._put(namespace, name, None)
        why = f"the API server refuses a watch on {self.scope.resource.full_name} with {error}"
        self._set_state(self.loaded, None if in_doubt else error.code, why)

    def _set_state(self, loaded: bool, denial: int | None, trouble: str | None) -> None:
        if (loaded, denial, trouble) != (self.loaded, self.denial, self.trouble):
            self.loaded, self.denial, self.trouble = loaded, denial, trouble
            self._on_state()

    async def _list(self) -> None:
        found: dict[tuple[str, str], Stamp] = {}
        page: dict[str, str] = {}
        while True:
            answer = await self._client.get(
                self.scope.resource.path(self.scope.namespace),
                api.JSON if self._whole else api.METADATA_LIST,
                limit=_PAGE_SIZE,
                **self._query,
                **page,
            )
            listed = msgspec.json.decode(answer, type=_List)
            for item in listed.items or ():
                metadata, stamp = self._read(item)
                found[metadata.namespace, metadata.name] = stamp
            if not listed.metadata.more:
                break
            page = {"continue": listed.metadata.more}
        for namespace, name in set(self.names()) - found.keys():
            self._put(namespace, name, None)
        for (namespace, name), stamp in found.items():
            self._put(namespace, name, stamp)
        self._version = listed.metadata.resource_version

    async def _watch(self) -> None:
        async with self._client.watch(
            self.scope.resource.path(self.scope.namespace),
            api.JSON if self._whole else api.METADATA,
            random.randint(max(self._seconds // 2, 2), self._seconds),  # spreads the renewals
            resourceVersion=self._version,
            **self._query,
        ) as lines:
            self._denied_since = None
            self._set_state(True, None, None)
            async for line in lines:
                event = msgspec.json.decode(line, type=_Event)
                if event.type == "ERROR":
                    raise api.failure(msgspec.json.decode(event.object, type=_Status).code)
                metadata, stamp = self._read(event.object)
                self._version = metadata.resource_version
                if event.type != "BOOKMARK":
                    events_received.add(1, {"source": "cluster"})
                    gone = event.type == "DELETED"
                    self._put(metadata.namespace, metadata.name, None if gone else stamp)

    def _read(self, item: Raw) -> tuple[_Metadata, Stamp]:
        metadata = msgspec.json.decode(item, type=_Head).metadata
        body = bytes(item) if self._whole else b""
        return metadata, Stamp(metadata.resource_version, metadata.labels, body)

    def _put(self, namespace: str, name: str, stamp: Stamp | None) -> None:
        held = self._stamps.setdefault(namespace, {})
        before = held.pop(name, None)
        if stamp:
            held[name] = stamp
        elif not held:
            del self._stamps[namespace]
        if (before and before.version) != (stamp and stamp.version):
            self._on_change(namespace, name, before, stamp)
