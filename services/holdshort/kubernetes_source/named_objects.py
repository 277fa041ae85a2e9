"""Mirrors the Services, Secrets and Namespaces that something names, and no others."""

import time
from collections.abc import Callable, Set

import msgspec

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import Kind, Requirement
from holdshort.contracts.kinds.core import (
    ENDPOINT_SLICE,
    NAMESPACE,
    SECRET,
    SERVICE,
    SERVICE_NAME_LABEL,
)
from holdshort.kube.cache import InformerCache, WatchLimits
from holdshort.kube.client import KubeClient
from holdshort.kube.errors import ApiUnavailableError, NotSyncedError, StatusError, WatchLimitError
from holdshort.kube.objects import Object
from holdshort.kube.scopes import ApiResource, Scope
from holdshort.kubernetes_source.core import documents
from holdshort.kubernetes_source.core.index import Index
from holdshort.kubernetes_source.core.references import References
from holdshort.runtime.queues import KeyQueue
from holdshort.sources.mirror import Mirror

WORKERS = 8
# Proxies may hold a route for a moment after the store has ceased to name its backends.
_LINGER_SECONDS = 10
_RETRY_SECONDS = 2

_SLICES = ApiResource("discovery.k8s.io/v1", ENDPOINT_SLICE.name, "endpointslices")
_KINDS: dict[str, tuple[ApiResource, Callable[[Object], Object | None]]] = {
    SERVICE.token: (ApiResource("v1", SERVICE.name, "services"), documents.service),
    SECRET.token: (ApiResource("v1", SECRET.name, "secrets"), documents.secret),
    NAMESPACE.token: (ApiResource("v1", NAMESPACE.name, "namespaces", False), documents.namespace),
}


class NamedObjects:
    """A named object is loading until it has been read once, and from then on it is known."""

    def __init__(
        self,
        client: KubeClient,
        limits: WatchLimits,
        mirror: Mirror,
        on_state: Callable[[], object],
    ) -> None:
        self.references = References(self._on_reference)
        self.queue = KeyQueue("named-objects", self._reconcile, WORKERS)
        self.cache: InformerCache[Key] = InformerCache(client, limits, self.queue.add)
        self.problems: dict[Key, str] = {}
        self._mirror = mirror
        self._on_state = on_state
        self._loading: dict[str, set[Key]] = {token: set() for token in _KINDS}
        self._known: set[Key] = set()
        self._unnamed_since: dict[Key, float] = {}
        self._published: Index[Key, Key] = Index()  # each with its EndpointSlices

    @property
    def is_busy(self) -> bool:
        """Whether a first read is under way that has not yet failed."""
        return any(key not in self.problems for keys in self._loading.values() for key in keys)

    def loading(self, kind: Kind) -> Set[Key]:
        return self._loading[kind.token]

    def is_current(self, key: Key) -> bool:
        """For a named object, or an EndpointSlice that one has brought."""
        named = self._published.keys(key) or [key]
        return all(one in self._known and one not in self.problems for one in named)

    def is_needed(self, key: Key) -> bool:
        return self._is_watched(key) or self.references.is_named(key)

    def _is_watched(self, key: Key) -> bool:
        return key in self._known or key in self._loading.get(key.kind, ())

    def on_stored(self, key: Key) -> None:
        """An event may have taken the name, or given it up."""
        if key in self._known:
            self.queue.add(key)

    def _on_reference(self, key: Key) -> None:
        if self.references.is_named(key):
            self._unnamed_since.pop(key, None)
            # Anyone on the bus can put a name in the store, so that only keeps a Secret there.
            may_fetch = key.kind != SECRET.token or self.references.is_named_in_cluster(key)
            if may_fetch and not self._is_watched(key):
                self._loading[key.kind].add(key)
                self._on_state()
        else:
            self._unnamed_since[key] = time.monotonic()
        self.queue.add(key)

    async def _reconcile(self, key: Key) -> None:
        if key in self._unnamed_since:
            left = self._unnamed_since[key] + _LINGER_SECONDS - time.monotonic()
            if left <= 0 or key not in self._known:
                self._release(key)
                return
            self.queue.add_later(key, left)
        elif not self._is_watched(key):
            return
        before = key in self._known, self.problems.get(key)
        try:
            found = await self._read(key)
        except NotSyncedError:
            return
        except (StatusError, WatchLimitError, ApiUnavailableError, msgspec.DecodeError) as error:
            why = "--max-watches is reached" if isinstance(error, WatchLimitError) else error
            self.problems[key] = f"cannot read the {_KINDS[key.kind][0].kind} {key.path}: {why}"
            self.queue.add_later(key, _RETRY_SECONDS)
        else:
            self._publish(key, found)
            self.problems.pop(key, None)
            self._loading[key.kind].discard(key)
            self._known.add(key)
        if before != (key in self._known, self.problems.get(key)):
            self._on_state()

    async def _read(self, key: Key) -> dict[Key, Object]:
        """The documents to publish for it."""
        if self._mirror.is_taken(key) and not self.references.is_named_in_cluster(key):
            self.cache.retain(key, ())  # it came as an event, as did all that names it
            return {}
        resource, document_of = _KINDS[key.kind]
        scopes = [Scope(resource, key.namespace if resource.namespaced else "", key.name)]
        if key.kind == SERVICE.token and len(key.name) <= 63:  # a longer one is no Service's name
            of_service = Requirement(SERVICE_NAME_LABEL, "In", (key.name,))
            scopes.append(Scope(_SLICES, key.namespace, labels=(of_service,)))
        for scope in scopes:
            self.cache.hold(key, scope)
        for scope in scopes:
            self.cache.require_current(scope)
        own, *slices = [await self.cache.read(scope) for scope in scopes]
        if key.name not in own or (document := document_of(own[key.name])) is None:
            return {}
        found = {key: document}
        # Our endpoints must not join those of another's Service.
        for name, part in slices[0].items() if slices and not self._mirror.is_taken(key) else ():
            if endpoints := documents.endpoint_slice(part):
                found[ENDPOINT_SLICE.key(key.namespace, name)] = endpoints
        return found

    def _publish(self, key: Key, found: dict[Key, Object]) -> None:
        for changed in self._published.set(key, found):
            if not self._published.keys(changed):  # a slice may have moved to another Service
                self._mirror.discard(changed)
        for one, document in found.items():
            self._mirror.put(one, document)

    def _release(self, key: Key) -> None:
        del self._unnamed_since[key]
        self.cache.retain(key, ())
        self._publish(key, {})
        self._known.discard(key)
        self._loading[key.kind].discard(key)
        self.problems.pop(key, None)
        self._on_state()
