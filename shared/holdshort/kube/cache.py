"""An informer cache, in which an informer runs only while someone holds a scope that it serves.

Every watch is metadata-only. An object's body is fetched when a holder reads it, and again only
when its resourceVersion has changed, so a coalesced watch never brings in an unrelated Secret.
"""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

import msgspec

from holdshort.kube import scopes
from holdshort.kube.client import JSON, KubeClient
from holdshort.kube.errors import ApiUnavailableError, NotSyncedError, StatusError, WatchLimitError
from holdshort.kube.informer import CachedObject, Informer
from holdshort.kube.objects import Object
from holdshort.kube.scopes import Scope

Holder = TypeVar("Holder", bound=Hashable)

_DEBOUNCE_SECONDS = 0.02  # so that a burst of new scopes is coalesced in one pass
_RETRY_FORBIDDEN_SECONDS = 60


class WatchLimits(NamedTuple):
    max_watches: int
    cluster_wide: bool  # whether a kind may be watched across namespaces at that limit
    watch_seconds: int  # the longest life of one watch request


class _Body(NamedTuple):
    versions: tuple[str, str]  # the body's resourceVersion, and the informer's before the fetch
    data: bytes


class _Subscription(Generic[Holder]):
    def __init__(self) -> None:
        self.holders: set[Holder] = set()
        self.bodies: dict[str, _Body] = {}
        self.over_limit = False
        self.selected: set[str] | None = None  # the names that its labels select, once known


class InformerCache(Generic[Holder]):
    """Calls `enqueue` with each holder of a scope in which something has changed."""

    def __init__(
        self, client: KubeClient, limits: WatchLimits, enqueue: Callable[[Holder], object]
    ) -> None:
        self._client = client
        self._limits = limits
        self._enqueue = enqueue
        self._subscriptions: dict[Scope, _Subscription[Holder]] = {}
        self._held: defaultdict[Holder, set[Scope]] = defaultdict(set)
        self._assignments: dict[Scope, Scope] = {}  # from a held scope to the watched one
        self._served: dict[Scope, list[Scope]] = {}  # the reverse
        # By watch, namespace, and a label that they require, so an event meets few of them.
        self._selectors: dict[tuple[Scope, str, tuple[str, str] | None], list[Scope]] = {}
        self._informers: dict[Scope, Informer] = {}
        self._forbidden: set[Scope] = set()
        self._outdated = asyncio.Event()

    def hold(self, holder: Holder, scope: Scope) -> None:
        if scope not in self._subscriptions:
            self._subscriptions[scope] = _Subscription()
            self._outdated.set()
        self._subscriptions[scope].holders.add(holder)
        self._held[holder].add(scope)

    def retain(self, holder: Holder, kept: Collection[Scope]) -> None:
        for scope in self._held[holder].difference(kept):
            self._held[holder].remove(scope)
            self._subscriptions[scope].holders.remove(holder)
            if not self._subscriptions[scope].holders:
                del self._subscriptions[scope]
                self._outdated.set()
        if not self._held[holder]:
            del self._held[holder]

    def informers(self) -> Iterator[tuple[Informer, set[Holder]]]:
        """Yields each informer with the holders of the scopes that it serves."""
        for watched, informer in self._informers.items():
            yield informer, {key for scope in self._served[watched] for key in self._holders(scope)}

    def versions(self, scope: Scope) -> dict[str, str]:
        """Returns each resourceVersion in a held scope by name, or raises NotSyncedError."""
        if self._subscriptions[scope].over_limit:
            raise WatchLimitError(scope)
        informer = self._informers.get(self._assignments.get(scope, scope))
        if (
            informer
            and informer.error_code
            and not (informer.error_code == 403 and informer.scope != scope)
        ):
            raise StatusError(informer.error_code)
        if informer is None or not informer.synced:
            raise NotSyncedError(scope)
        objects = informer.in_namespace(scope.namespace)
        if scope.name:
            return {scope.name: objects[scope.name].version} if scope.name in objects else {}
        subscription = self._subscriptions[scope]
        if subscription.selected is None:
            subscription.selected = {n for n, s in objects.items() if scope.selects(s.labels or {})}
        return {name: objects[name].version for name in subscription.selected}

    def require_current(self, scope: Scope) -> None:
        """Raises as `versions` does, and ApiUnavailableError while the scope's watch is failing."""
        informer = self._informers.get(self._assignments.get(scope, scope))
        if informer and informer.problem and not informer.error_code:
            raise ApiUnavailableError(informer.problem)
        self.versions(scope)

    async def read(self, scope: Scope, accept: str = JSON) -> dict[str, Object]:
        versions = self.versions(scope)
        bodies = self._subscriptions[scope].bodies
        for name in bodies.keys() - versions.keys():
            del bodies[name]
        found = {}
        for name, version in sorted(versions.items()):
            if (body := bodies.get(name)) and version in body.versions:
                found[name] = msgspec.json.decode(body.data)
            elif data := await self._client.find(
                scope.resource.path(scope.namespace, name), accept
            ):
                found[name] = self._store(scope, name, data, version)
        return found

    def record_write(self, scope: Scope, name: str, seen: Object, answer: bytes) -> Object:
        """Caches the response to a write, which saves a GET when its watch event arrives."""
        return self._store(scope, name, answer, seen["metadata"]["resourceVersion"])

    def _store(self, scope: Scope, name: str, data: bytes, watch_version: str) -> Object:
        found: Object = msgspec.json.decode(data)
        found["metadata"].pop("managedFields", None)
        versions = found["metadata"]["resourceVersion"], watch_version
        self._subscriptions[scope].bodies[name] = _Body(versions, msgspec.json.encode(found))
        return found

    async def run(self) -> None:
        running: dict[Scope, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._wait_for_change()
                self._assign()
                for watched in running.keys() - self._served.keys():
                    running.pop(watched).cancel()
                    del self._informers[watched]
                for watched in self._served.keys() - running.keys():
                    self._informers[watched] = Informer(
                        self._client,
                        watched,
                        self._limits.watch_seconds,
                        functools.partial(self._on_change, watched),
                        functools.partial(self._on_state, watched),
                    )
                    running[watched] = tasks.create_task(self._informers[watched].run())

    async def _wait_for_change(self) -> None:
        starved = self._forbidden and len(self._assignments) < len(self._subscriptions)
        try:
            async with asyncio.timeout(_RETRY_FORBIDDEN_SECONDS if starved else None):
                await self._outdated.wait()
        except TimeoutError:
            self._forbidden.clear()  # RBAC may allow the wider watch by now
        await asyncio.sleep(_DEBOUNCE_SECONDS)
        self._outdated.clear()

    def _assign(self) -> None:
        previous = self._assignments
        if self._forbidden:
            kinds = {scope.resource for scope in self._subscriptions}
            self._forbidden = {scope for scope in self._forbidden if scope.resource in kinds}
        self._assignments = scopes.coalesce(
            self._subscriptions,
            previous,
            self._forbidden,
            self._limits.max_watches,
            self._limits.cluster_wide,
        )
        self._served, self._selectors = {}, {}
        for scope, subscription in self._subscriptions.items():
            watched = self._assignments.get(scope)
            moved_to_open_informer = watched != previous.get(scope) and watched in self._informers
            if watched != previous.get(scope) and not scope.name:
                subscription.selected = None if moved_to_open_informer else set()
            if moved_to_open_informer or subscription.over_limit != (watched is None):
                subscription.over_limit = watched is None
                self._notify(scope)
            if watched is not None:
                self._served.setdefault(watched, []).append(scope)
                if not scope.name:
                    place = watched, scope.namespace, scope.required_label
                    self._selectors.setdefault(place, []).append(scope)

    def _on_change(
        self,
        watched: Scope,
        namespace: str,
        name: str,
        before: CachedObject | None,
        after: CachedObject | None,
    ) -> None:
        if self._assignments.get(named := Scope(watched.resource, namespace, name)) == watched:
            self._notify(named)
        versions = [cached.labels or {} for cached in (before, after) if cached]
        for label in {None, *(label for labels in versions for label in labels.items())}:
            for scope in self._selectors.get((watched, namespace, label), ()):
                if any(map(scope.selects, versions)):
                    self._select(scope, name, after)

    def _select(self, scope: Scope, name: str, cached: CachedObject | None) -> None:
        subscription = self._subscriptions.get(scope)
        if subscription and subscription.selected is not None:
            subscription.selected.discard(name)
            if cached and scope.selects(cached.labels or {}):
                subscription.selected.add(name)
        self._notify(scope)

    def _on_state(self, watched: Scope) -> None:
        if self._informers[watched].error_code == 403 and self._served[watched] != [watched]:
            self._forbidden.add(watched)
            self._outdated.set()
        for scope in self._served[watched]:
            self._notify(scope)

    def _holders(self, scope: Scope) -> Collection[Holder]:
        return subscription.holders if (subscription := self._subscriptions.get(scope)) else ()

    def _notify(self, scope: Scope) -> None:
        for holder in self._holders(scope):
            self._enqueue(holder)
