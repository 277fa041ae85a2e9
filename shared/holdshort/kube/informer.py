"""An informer: lists and then watches one scope, and lists again after any failure."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator, Mapping

import msgspec
from msgspec import Raw, Struct

from holdshort.kube.client import JSON, METADATA, METADATA_LIST, KubeClient, error_for
from holdshort.kube.errors import ApiUnavailableError, StatusError
from holdshort.kube.scopes import Scope
from holdshort.runtime.queues import back_off
from holdshort.runtime.watches import events_received

_PAGE_SIZE = "250"
# An API server that has just started refuses everything until it has loaded RBAC and CRDs.
_GRACE_SECONDS = 10


class CachedObject(Struct, frozen=True, gc=False):
    """What an informer stores. It drops annotations, which can hold a Secret's values."""

    version: str
    labels: dict[str, str] | None = None
    body: bytes = b""  # empty unless the informer has `full_objects`


class _Metadata(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None
    continue_token: str = msgspec.field(default="", name="continue")


class _PartialObject(Struct):
    metadata: _Metadata


class _List(_PartialObject):
    items: list[Raw] | None = None


class _Event(Struct):
    type: str
    object: Raw


class _Status(Struct):
    code: int = 500


# The handler gets the namespace, the name, and the object before and after the change.
OnChange = Callable[[str, str, CachedObject | None, CachedObject | None], object]


class Informer:
    """Keeps its store while the API server is unreachable.

    It calls `on_state` whenever `synced`, `is_relisting`, `error_code` or `problem` changes.
    """

    def __init__(
        self,
        client: KubeClient,
        scope: Scope,
        seconds: int,
        on_change: OnChange,
        on_state: Callable[[], object],
        *,
        full_objects: bool = False,
    ) -> None:
        self.scope = scope
        self.synced = False
        self.is_relisting = False  # behind, by no fault
        self.error_code: int | None = None  # the HTTP status, while the server refuses the watch
        self.problem: str | None = None  # why the store is stale
        self._client = client
        self._seconds = seconds
        self._on_change = on_change
        self._on_state = on_state
        self._full_objects = full_objects
        self._objects: dict[str, dict[str, CachedObject]] = {}
        self._version = ""
        self._refusal: tuple[int, float] | None = None  # the status that repeats, and since when
        selectors = {
            "fieldSelector": f"metadata.name={scope.name}" if scope.name else "",
            "labelSelector": scope.label_selector,
        }
        self._query = {name: text for name, text in selectors.items() if text}

    def in_namespace(self, namespace: str) -> Mapping[str, CachedObject]:
        return self._objects.get(namespace, {})

    def names(self) -> Iterator[tuple[str, str]]:
        return ((namespace, name) for namespace, held in self._objects.items() for name in held)

    async def run(self) -> None:
        failures = 0
        while True:
            started, retry_after = time.monotonic(), 0.0
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except StatusError as error:
                self._version = ""
                if error.code == 410:  # which only means that the resourceVersion is too old
                    self._set_relisting(True)
                else:
                    self._on_status_error(error)
            except (ApiUnavailableError, msgspec.DecodeError) as error:
                # The server may be restored from a backup that is older than our resourceVersion.
                self._version, self._refusal = "", None
                unavailable = isinstance(error, ApiUnavailableError)
                why = str(error) if unavailable else "the API server's answer cannot be read"
                retry_after = getattr(error, "retry_after", 0)
                self._set_state(self.synced, self.error_code, why)
            failures = 0 if time.monotonic() - started > 1 and self._version else failures + 1
            if time.monotonic() - started > _GRACE_SECONDS:
                failures = min(failures, 1)
            if failures:
                await asyncio.sleep(max(retry_after, back_off(failures, first=0.25, longest=15)))

    def _on_status_error(self, error: StatusError) -> None:
        if self._refusal is None or self._refusal[0] != error.code:
            self._refusal = error.code, time.monotonic()
        in_grace = self._objects and time.monotonic() - self._refusal[1] < _GRACE_SECONDS
        if error.code == 404 and not in_grace:  # the kind is gone, and its objects with it
            for namespace, name in list(self.names()):
                self._put(namespace, name, None)
        why = f"the API server refuses a watch on {self.scope.resource.full_name} with {error}"
        self._set_state(self.synced, None if in_grace else error.code, why)

    def _set_state(self, synced: bool, error_code: int | None, problem: str | None) -> None:
        if (synced, error_code, problem) != (self.synced, self.error_code, self.problem):
            self.synced, self.error_code, self.problem = synced, error_code, problem
            self._on_state()

    def _set_relisting(self, is_relisting: bool) -> None:
        if is_relisting != self.is_relisting:
            self.is_relisting = is_relisting
            self._on_state()

    async def _list(self) -> None:
        found: dict[tuple[str, str], CachedObject] = {}
        page: dict[str, str] = {}
        while True:
            answer = await self._client.get(
                self.scope.resource.path(self.scope.namespace),
                JSON if self._full_objects else METADATA_LIST,
                limit=_PAGE_SIZE,
                **self._query,
                **page,
            )
            listed = msgspec.json.decode(answer, type=_List)
            for item in listed.items or ():
                metadata, cached = self._read(item)
                found[metadata.namespace, metadata.name] = cached
            if not listed.metadata.continue_token:
                break
            page = {"continue": listed.metadata.continue_token}
        for namespace, name in set(self.names()) - found.keys():
            self._put(namespace, name, None)
        for (namespace, name), cached in found.items():
            self._put(namespace, name, cached)
        self._version = listed.metadata.resource_version
        self._set_relisting(False)

    async def _watch(self) -> None:
        # The jitter spreads the renewals of watches that began together.
        seconds = random.randint(max(self._seconds // 2, 2), self._seconds)
        async with self._client.watch(
            self.scope.resource.path(self.scope.namespace),
            JSON if self._full_objects else METADATA,
            seconds,
            resourceVersion=self._version,
            **self._query,
        ) as lines:
            self._refusal = None
            self._set_state(True, None, None)
            async for line in lines:
                event = msgspec.json.decode(line, type=_Event)
                if event.type == "ERROR":
                    raise error_for(msgspec.json.decode(event.object, type=_Status).code)
                metadata, cached = self._read(event.object)
                self._version = metadata.resource_version
                if event.type != "BOOKMARK":
                    events_received.add(1, {"source": "cluster"})
                    gone = event.type == "DELETED"
                    self._put(metadata.namespace, metadata.name, None if gone else cached)

    def _read(self, item: Raw) -> tuple[_Metadata, CachedObject]:
        metadata = msgspec.json.decode(item, type=_PartialObject).metadata
        body = bytes(item) if self._full_objects else b""
        return metadata, CachedObject(metadata.resource_version, metadata.labels, body)

    def _put(self, namespace: str, name: str, cached: CachedObject | None) -> None:
        held = self._objects.setdefault(namespace, {})
        before = held.pop(name, None)
        if cached:
            held[name] = cached
        elif not held:
            del self._objects[namespace]
        if (before and before.version) != (cached and cached.version):
            self._on_change(namespace, name, before, cached)
