"""Reference-counted watches on a cluster.

Every watch carries metadata alone. An object's body is fetched when a binding reads it, and again
only when its version has changed, so a widened watch never brings in a stranger's Secret.
"""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import msgspec

from holdshort.binder.cluster import api
from holdshort.binder.cluster.api import Api, DeniedError
from holdshort.binder.cluster.stream import Stamp, Stream
from holdshort.binder.core import scopes
from holdshort.binder.core.objects import Object
from holdshort.binder.core.outcome import BindingError
from holdshort.binder.core.scopes import Scope
from holdshort.binder.settings import Settings
from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.runtime.watches import NotLoadedError

_GATHER_SECONDS = 0.02  # many bindings at once are planned for together
_FORGIVE_SECONDS = 60


class _Body(NamedTuple):
    versions: tuple[str, str]  # its own, and the watch's when it was asked for
    data: bytes


class _Interest:
    def __init__(self) -> None:
        self.holders: set[Key] = set()
        self.bodies: dict[str, _Body] = {}
        self.over_budget = False


class Cache:
    def __init__(self, client: Api, settings: Settings, wake: Callable[[Key], object]) -> None:
        self._client = client
        self._settings = settings
        self._wake = wake
        self._interests: dict[Scope, _Interest] = {}
        self._held: defaultdict[Key, set[Scope]] = defaultdict(set)
        self._routes: dict[Scope, Scope] = {}
        self._served: dict[Scope, list[Scope]] = {}
        self._selectors: dict[tuple[Scope, str], list[Scope]] = {}  # by stream and namespace
        self._streams: dict[Scope, Stream] = {}
        self._refused: set[Scope] = set()
        self._outdated = asyncio.Event()

    def hold(self, holder: Key, scope: Scope) -> None:
        if scope not in self._interests:
            self._interests[scope] = _Interest()
            self._outdated.set()
        self._interests[scope].holders.add(holder)
        self._held[holder].add(scope)

    def keep_only(self, holder: Key, kept: Collection[Scope]) -> None:
        for scope in self._held[holder].difference(kept):
            self._held[holder].remove(scope)
            self._interests[scope].holders.remove(holder)
            if not self._interests[scope].holders:
                del self._interests[scope]
                self._outdated.set()
        if not self._held[holder]:
            del self._held[holder]

    def streams(self) -> Iterator[tuple[Stream, set[Key]]]:
        """Each connection, and the bindings that hold it."""
        for route, stream in self._streams.items():
            yield stream, {key for scope in self._served[route] for key in self._holders(scope)}

    def versions(self, scope: Scope) -> dict[str, str]:
        """The objects in a held scope, by name. Raises NotLoadedError until that is known."""
        if self._interests[scope].over_budget:
            message = "the binder has all the watches that it may have; raise --max-watches"
            raise BindingError(
                BinderReason.TOO_MANY_WATCHES, f"{message} or set --cluster-wide-watches"
            )
        stream = self._streams.get(self._routes.get(scope, scope))
        if stream and stream.denial and not (stream.denial == 403 and stream.scope != scope):
            raise DeniedError(stream.denial)
        if stream is None or not stream.loaded:
            raise NotLoadedError(scope)
        stamps = stream.within(scope.namespace)
        if scope.name:
            return {scope.name: stamps[scope.name].version} if scope.name in stamps else {}
        return {name: s.version for name, s in stamps.items() if scope.selects(s.labels or {})}

    async def read(self, scope: Scope, accept: str = api.JSON) -> dict[str, Object]:
        versions = self.versions(scope)
        bodies = self._interests[scope].bodies
        for name in bodies.keys() - versions.keys():
            del bodies[name]
        found = {}
        for name, version in sorted(versions.items()):
            if (body := bodies.get(name)) and version in body.versions:
                found[name] = msgspec.json.decode(body.data)
            elif data := await self._client.find(
                scope.resource.path(scope.namespace, name), accept
            ):
                found[name] = self._keep(scope, name, data, version)
        return found

    def wrote(self, scope: Scope, name: str, seen: Object, answer: bytes) -> Object:
        """Keeps the server's answer to our write, which saves a read when the watch tells of it."""
        return self._keep(scope, name, answer, seen["metadata"]["resourceVersion"])

    def _keep(self, scope: Scope, name: str, data: bytes, stands_for: str) -> Object:
        found: Object = msgspec.json.decode(data)
        found["metadata"].pop("managedFields", None)
        versions = found["metadata"]["resourceVersion"], stands_for
        self._interests[scope].bodies[name] = _Body(versions, msgspec.json.encode(found))
        return found

    async def run(self) -> None:
        running: dict[Scope, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._wait_for_change()
                self._plan()
                for route in running.keys() - self._served.keys():
                    running.pop(route).cancel()
                    del self._streams[route]
                for route in self._served.keys() - running.keys():
                    self._streams[route] = Stream(
                        self._client,
                        route,
                        self._settings.watch_seconds,
                        functools.partial(self._on_change, route),
                        functools.partial(self._on_state, route),
                    )
                    running[route] = tasks.create_task(self._streams[route].run())

    async def _wait_for_change(self) -> None:
        starved = self._refused and len(self._routes) < len(self._interests)
        try:
            async with asyncio.timeout(_FORGIVE_SECONDS if starved else None):
                await self._outdated.wait()
        except TimeoutError:
            self._refused.clear()  # the right to a wide watch may have been granted since
        await asyncio.sleep(_GATHER_SECONDS)
        self._outdated.clear()

    def _plan(self) -> None:
        settings, previous = self._settings, self._routes
        if self._refused:
            kinds = {scope.resource for scope in self._interests}
            self._refused = {scope for scope in self._refused if scope.resource in kinds}
        self._routes = scopes.plan(
            self._interests,
            previous,
            self._refused,
            settings.max_watches,
            settings.cluster_wide_watches and not settings.namespaces,
        )
        self._served, self._selectors = {}, {}
        for scope, interest in self._interests.items():
            route = self._routes.get(scope)
            moved_to_open_stream = route != previous.get(scope) and route in self._streams
            if moved_to_open_stream or interest.over_budget != (route is None):
                interest.over_budget = route is None
                self._tell(scope)
            if route is not None:
                self._served.setdefault(route, []).append(scope)
                if not scope.name:
                    self._selectors.setdefault((route, scope.namespace), []).append(scope)

    def _on_change(
        self, route: Scope, namespace: str, name: str, before: Stamp | None, after: Stamp | None
    ) -> None:
        if self._routes.get(named := Scope(route.resource, namespace, name)) == route:
            self._tell(named)
        for scope in self._selectors.get((route, namespace), ()):
            if any(stamp and scope.selects(stamp.labels or {}) for stamp in (before, after)):
                self._tell(scope)

    def _on_state(self, route: Scope) -> None:
        if self._streams[route].denial == 403 and self._served[route] != [route]:
            self._refused.add(route)
            self._outdated.set()
        for scope in self._served[route]:
            self._tell(scope)

    def _holders(self, scope: Scope) -> Collection[Key]:
        return interest.holders if (interest := self._interests.get(scope)) else ()

    def _tell(self, scope: Scope) -> None:
        for holder in self._holders(scope):
            self._wake(holder)
