"""The bundle controller: reconciles which bundles are loaded, and reports their readiness."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Hashable

from msgspec.structs import replace

from holdshort.contracts import tables
from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.bundle import POLICY_BUNDLE, PolicyBundle
from holdshort.contracts.kinds.core import Secret
from holdshort.contracts.records import Accepted, Checkpoint, Coverage, Serving
from holdshort.contracts.route_tables import ACCEPTED_ROUTES, SERVING_ROUTES
from holdshort.contracts.routes import Route
from holdshort.loader.bundle import Bundle
from holdshort.loader.cache import BundleCache
from holdshort.loader.context import BundleContext
from holdshort.loader.core import status
from holdshort.loader.core.departures import Departures, Guards
from holdshort.loader.core.source import BundleSource
from holdshort.loader.core.usage import Usage
from holdshort.loader.fetcher import Fetcher
from holdshort.loader.launcher import OpaLauncher
from holdshort.loader.replicas import ReplicaCoordinator
from holdshort.loader.settings import Settings
from holdshort.runtime.feed import Change
from holdshort.runtime.queues import KeyQueue
from holdshort.runtime.service import Runtime
from holdshort.runtime.settings import Address
from holdshort.runtime.watches import NotLoadedError, Watches


class Registry:
    """A reconcile waits for neither the source nor OPA, so no bundle can hold up another."""

    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        cache: BundleCache,
        launcher: OpaLauncher,
        address: Address,
    ) -> None:
        self.bundles: dict[Key, Bundle] = {}
        self._runtime = runtime
        self._coverage = Coverage(settings.namespaces)
        self._uncovered: set[Key] = set()  # the bundles of namespaces that it does not cover
        self._template = settings.template()
        self._grace_seconds = settings.grace_seconds
        self._usage = Usage()
        self._departures = Departures()
        self._is_committing = False
        self._deferred: set[Key] = set()  # their newest revision has to wait
        self._unused_since: dict[Key, float] = {}
        self._states: dict[Key, State] = {}
        self._pending: set[Key] = set()
        self._none_pending = asyncio.Event()

        self._queue = queue = runtime.queue(KeyQueue("bundles", self._reconcile))
        fetcher = Fetcher(settings, launcher.private_folder)
        self._context = BundleContext(fetcher, cache, launcher, runtime.spawn, queue.add)
        self._secrets: Watches[Secret, Key] = Watches(runtime, Secret, queue.add)
        self.replicas = ReplicaCoordinator(
            runtime, address, self._coverage, queue.add, self._coverage_changed
        )
        documents = tables.accepted(PolicyBundle).under(POLICY_BUNDLE.token)
        self._documents = runtime.view(documents, queue.add)
        for routes in ACCEPTED_ROUTES:
            runtime.follow(routes, self._route_changed)
        runtime.follow(SERVING_ROUTES, self._serving_changed)
        runtime.follow(tables.CHECKPOINT, self._checkpoint_changed)

    def states(self) -> dict[str, float]:
        return dict(Counter(map(str, self._states.values())))

    def ages(self) -> dict[str, float]:
        """For each state, the age of the oldest bundle that runs."""
        oldest: dict[str, float] = {}
        for key, bundle in self.bundles.items():
            if (state := self._states.get(key)) and bundle.revision is not None:
                oldest[state.value] = max(oldest.get(state.value, 0), bundle.status().age)
        return oldest

    def prune_cache(self) -> None:
        self._context.cache.keep_only(self._states)

    async def settled(self) -> None:
        """Returns when each bundle in use has activated or failed for good."""
        while self._pending:
            self._none_pending.clear()
            await self._none_pending.wait()

    def is_for_a_peer(self, key: Key) -> bool:
        """Whether another loader can decide with the bundle, and this one cannot."""
        bundle = self.bundles.get(key)
        return not (bundle and bundle.opa) and bool(self.replicas.peers.serving(key))

    def _route_changed(self, change: Change[Key, Accepted[Route]]) -> None:
        guards = change.value.document.checked_matches() if change.value else frozenset()
        self._note_usage(("accepted", change.key), guards)
        self._queue.add_all(self._departures.accepted(change.key, guards))

    def _serving_changed(self, change: Change[Key, Serving[Route]]) -> None:
        guards = change.value.route.document.checked_matches() if change.value else frozenset()
        self._note_usage(("serving", change.key), guards)
        self._queue.add_all(self._departures.serving(change.key, guards))

    def _note_usage(self, user: Hashable, guards: Guards) -> None:
        self._queue.add_all(self._usage.update(user, frozenset(bundle for bundle, *_ in guards)))

    def _checkpoint_changed(self, change: Change[str, Checkpoint]) -> None:
        is_committing = bool(change.value and change.value.committing)
        if is_committing != self._is_committing:
            self._is_committing = is_committing
            self._queue.add_all(self._deferred)

    def _coverage_changed(self) -> None:
        self._queue.add_all(self._uncovered)

    async def _reconcile(self, key: Key) -> None:
        source = await self._source_to_run(key)
        wanted = source if source and (key in self._usage or source.spec.preload) else None
        self._uncovered.discard(key)
        if not self._coverage.includes(key.namespace):
            pause = math.inf
            self._leave_to_others(key, source, in_use=wanted is not None)
        elif wanted:
            self._unused_since.pop(key, None)
            pause = self._keep_loaded(key, wanted)
            current = self.bundles[key].status() if key in self.bundles else None
            self._report(key, status.readiness(current or status.BundleStatus(source=wanted)))
        else:
            pause = self._unload_after_grace(key, source)
            self._report(key, status.unused(source.revision) if source and source.created else None)

        bundle = self.bundles.get(key)
        draining = key in self._deferred and not self._is_committing
        self.replicas.advertise(key, bundle.revision if bundle and bundle.opa else None, draining)
        self.replicas.remove_orphans(key, wanted.created if wanted else None)
        if pause < math.inf:
            self._queue.add_later(key, pause)

    def _leave_to_others(self, key: Key, source: BundleSource | None, in_use: bool) -> None:
        """Reports on another namespace's bundle only if no loader covers it."""
        if source and (source.created or in_use):
            self._uncovered.add(key)
            if not self.replicas.peers.cover(key.namespace):
                self._runtime.set_readiness(
                    key, status.not_covered(key.namespace, source.revision, in_use)
                )
                return
        self._runtime.clear_readiness(key)

    async def _source_to_run(self, key: Key) -> BundleSource | None:
        """The newest, unless it would decide for a route that the same change moves elsewhere."""
        self._deferred.discard(key)
        if self._is_edited(key):
            await self._runtime.drained()
        if self._is_edited(key) and (self._is_committing or key in self._departures):
            self._deferred.add(key)
            return self.bundles[key].source
        return self._source_of(key)

    def _is_edited(self, key: Key) -> bool:
        bundle, record = self.bundles.get(key), self._documents.get(key)
        return bool(bundle and record and record.revision != bundle.source.revision)

    def _source_of(self, key: Key) -> BundleSource | None:
        if record := self._documents.get(key):
            return BundleSource.of(key, record)
        return self._template.source(key) if self._template else None

    def _keep_loaded(self, key: Key, source: BundleSource) -> float:
        if key in self.bundles and self.bundles[key].source.created != source.created:
            self.bundles.pop(key).close()  # another resource of the same name
        self._secrets.hold(key, source.secret_keys)
        try:
            records = {each: self._secrets.get(each) for each in source.secret_keys}
        except NotLoadedError:
            return math.inf  # the watch will call
        secrets = {each: record.document.values() for each, record in records.items() if record}
        source = replace(source, secrets=secrets)
        if key not in self.bundles:
            self.bundles[key] = Bundle(key, source, self._context)
        self.bundles[key].follow(source)
        return self.bundles[key].reconcile()

    def _unload_after_grace(self, key: Key, source: BundleSource | None) -> float:
        """An unused bundle stays current for a while, in case a route comes back for it."""
        if source and key in self.bundles and self.bundles[key].source.created == source.created:
            now = time.monotonic()
            if (left := self._unused_since.setdefault(key, now) + self._grace_seconds - now) > 0:
                return min(left, self._keep_loaded(key, source))
        self._unused_since.pop(key, None)
        self._secrets.release(key)
        if bundle := self.bundles.pop(key, None):
            bundle.close()
        return math.inf

    def _report(self, key: Key, readiness: Readiness | None) -> None:
        if readiness is None:
            self._runtime.clear_readiness(key)
        else:
            others = self.replicas.peers.serving(key)
            self._runtime.set_readiness(
                key, status.with_replicas(readiness, self._runtime.instance, others)
            )
        if readiness and readiness.tags:
            self._states[key] = readiness.state
        else:
            self._states.pop(key, None)
        if self._states.get(key) is State.NOT_READY:
            self._pending.add(key)
        else:
            self._pending.discard(key)
            if not self._pending:
                self._none_pending.set()
