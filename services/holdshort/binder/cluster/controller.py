"""Follows a cluster's bindings and mappings, and gives each binding its attempts."""

import asyncio
import functools
import itertools
import logging
from collections.abc import Awaitable, Callable, Iterator

import msgspec
from msgspec.structs import replace

from holdshort.binder.cluster.api import REQUESTS_AT_ONCE, Api, DeniedError, UnavailableError
from holdshort.binder.cluster.attempt import NO_REVISION, Attempt, Context, Memory, OvertakenError
from holdshort.binder.cluster.cache import Cache
from holdshort.binder.cluster.credentials import Credentials
from holdshort.binder.cluster.discovery import Discovery
from holdshort.binder.cluster.stream import OnChange, Stream
from holdshort.binder.core.objects import Object
from holdshort.binder.core.rules import Rules
from holdshort.binder.core.scopes import Resource, Scope
from holdshort.binder.results import Result, Results, World
from holdshort.binder.settings import Settings
from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.binding import GROUP, SERVICE_BINDING, VERSIONS, WORKLOAD_MAPPING
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.contracts.records import BindingAddress, OpenWatch
from holdshort.runtime.queues import KeyQueue, back_off
from holdshort.runtime.reporter import Reporter
from holdshort.runtime.watches import NotLoadedError

log = logging.getLogger(__name__)

# After this the binder is ready, with a warning: a cluster that is away must not hold up the bus.
_FIRST_CONTACT_SECONDS = 3


class ClusterBinder:
    def __init__(
        self,
        credentials: Credentials,
        settings: Settings,
        rules: Rules,
        results: Results,
        health: Reporter,
    ) -> None:
        self._settings = settings
        self._results = results
        self._health = health
        self._queue = KeyQueue("cluster-bindings", self._reconcile, REQUESTS_AT_ONCE)
        self._client = Api(credentials)
        self._cache = Cache(self._client, settings, self._queue.add)
        self._discovery = Discovery(self._client)
        self._context = Context(self._client, self._cache, self._discovery, rules, self._mapping)
        self._bindings: dict[str, Stream] = {}  # by namespace, or under "" for all
        self._mappings: Stream | None = None
        self._memories: dict[Key, Memory] = {}
        self._trouble: str | None = None
        self._patient = True
        self._report()

    def carry_over(self) -> None:
        """Keeps an earlier run's addresses in service until each binding has been looked at."""
        for key, address in self._results.stored_addresses.items():
            if address.revision == NO_REVISION:
                self._on_binding(key.namespace, key.name)
                self._put_resolving(key, address)

    def open_watches(self) -> Iterator[OpenWatch]:
        standing: Iterator[tuple[Stream, set[Key]]] = ((s, set()) for s in self._standing())
        for stream, holders in itertools.chain(standing, self._cache.streams()):
            scope = stream.scope
            yield OpenWatch(
                World.CLUSTER,
                scope.resource.kind,
                scope.namespace or "*",
                scope.name or scope.label_selector or "*",
                tuple(sorted(holder.path for holder in holders)),
                stream.trouble or ("open" if stream.loaded else "opening"),
            )

    async def run(self, turn: Callable[[], Awaitable[None]]) -> None:
        """A standby follows the bindings too, and looks at none until its turn."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._lose_patience())
                bindings = await self._find_bindings()
                for namespace in self._settings.namespaces or ("",):
                    self._bindings[namespace] = self._stand(
                        Scope(bindings, namespace), self._on_binding
                    )
                kind = WORKLOAD_MAPPING.name
                mappings = Resource(bindings.api_version, kind, f"{kind.lower()}s", False)
                self._mappings = self._stand(Scope(mappings), self._on_mapping)
                self._trouble = None
                for stream in self._standing():
                    tasks.create_task(stream.run())
                tasks.create_task(self._cache.run())
                tasks.create_task(self._queue.run(turn))
        finally:
            await self._client.close()

    async def _lose_patience(self) -> None:
        await asyncio.sleep(_FIRST_CONTACT_SECONDS)
        self._patient = False
        self._report()

    async def _find_bindings(self) -> Resource:
        """Waits for the definition of ServiceBinding, and takes the newest version that it has."""
        failures = 0
        while True:
            try:
                for version in VERSIONS:
                    api_version = f"{GROUP}/{version}"
                    if found := await self._discovery.find(api_version, SERVICE_BINDING.name):
                        return found
                self._trouble = "the cluster has no ServiceBinding kind; apply deploy/kubernetes"
            except UnavailableError as error:
                self._trouble = str(error)
            except (DeniedError, msgspec.DecodeError) as error:
                self._trouble = f"the API server does not describe {GROUP}: {error}"
            self._report()
            failures += 1
            await asyncio.sleep(back_off(failures, first=0.25, longest=15))

    def _stand(self, scope: Scope, on_change: OnChange) -> Stream:
        seconds = self._settings.watch_seconds
        return Stream(self._client, scope, seconds, on_change, self._on_state, whole=True)

    def _standing(self) -> list[Stream]:
        return [*self._bindings.values(), *filter(None, [self._mappings])]

    def _on_binding(self, namespace: str, name: str, *_: object) -> None:
        key = SERVICE_BINDING.key(namespace, name)
        self._memories.setdefault(key, Memory())
        self._queue.add(key)

    def _on_mapping(self, namespace: str, name: str, *_: object) -> None:
        self._queue.add_all(key for key, seen in self._memories.items() if seen.mapping == name)

    def _on_state(self) -> None:
        self._report()
        self._queue.add_all(self._memories)

    def _report(self) -> None:
        # A cluster without the mapping kind has no mappings, which is no trouble.
        streams = [s for s in self._standing() if not (s is self._mappings and s.denial == 404)]
        troubles = filter(None, [self._trouble, *(stream.trouble for stream in streams)])
        reason = BinderReason.CLUSTER_UNAVAILABLE
        if trouble := next(troubles, None):
            self._health.set(self, State.WARN, reason, trouble)
        elif streams and all(stream.loaded for stream in streams):
            self._health.clear(self)
        else:
            state = State.NOT_READY if self._patient else State.WARN
            self._health.set(self, state, reason, "reading the cluster's bindings")

    def _mapping(self, key: Key, workloads: Resource) -> Object | None:
        self._memories[key].mapping = workloads.full_name
        if self._mappings is None or not (self._mappings.loaded or self._mappings.denial == 404):
            raise NotLoadedError(WORKLOAD_MAPPING.name)
        stamp = self._mappings.within("").get(workloads.full_name)
        return msgspec.json.decode(stamp.body, type=Object) if stamp else None

    async def _reconcile(self, key: Key) -> None:
        stream = self._bindings.get(key.namespace) or self._bindings.get("")
        if stream and not stream.loaded:
            return
        stamp = stream.within(key.namespace).get(key.name) if stream else None
        if stream is None or stamp is None:
            self._memories.pop(key, None)
            self._cache.keep_only(key, ())
            self._results.drop(World.CLUSTER, key)
            return
        memory = self._memories.setdefault(key, Memory())
        if stamp.version in memory.superseded:
            return  # the watch is about to bring our own write
        memory.superseded = ()

        binding = msgspec.json.decode(stamp.body)
        attempt = Attempt(self._context, key, stream.scope.resource, binding, memory)
        last = self._results.get(World.CLUSTER, key)
        retry = functools.partial(self._retry, key, memory)
        try:
            result = await attempt.run(last.address if last else None)
        except (NotLoadedError, OvertakenError, UnavailableError) as delay:
            if isinstance(delay, UnavailableError):  # something is left undone, perhaps for long
                self._put_resolving(key, last.address if last else None, f"trying again: {delay}")
            elif last is None:
                self._put_resolving(key, None)
            if not isinstance(delay, NotLoadedError):
                log.debug("%s: will try again: %r", key, delay)
                retry(getattr(delay, "retry_after", 0))
            return

        self._cache.keep_only(key, attempt.reader.used)
        if result is None:
            self._results.drop(World.CLUSTER, key)
        else:
            self._put(key, result.readiness, result.address)
        if attempt.reader.must_retry:
            retry()
        else:
            memory.retries = 0

    def _retry(self, key: Key, memory: Memory, least: float = 0) -> None:
        memory.retries += 1
        self._queue.add_later(key, max(least, back_off(memory.retries, first=0.25, longest=30)))

    def _put_resolving(self, key: Key, address: BindingAddress | None, why: str = "") -> None:
        message = why or "waiting for the API server to show what the binding names"
        self._put(key, Readiness(State.NOT_READY, BinderReason.RESOLVING, message), address)

    def _put(self, key: Key, readiness: Readiness, address: BindingAddress | None) -> None:
        named = replace(readiness, kind=SERVICE_BINDING.name)
        self._results.put(World.CLUSTER, key, Result(named, address))
