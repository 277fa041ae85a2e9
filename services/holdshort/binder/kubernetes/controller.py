"""The ServiceBinding controller: informers on bindings and mappings feed a work queue."""

import asyncio
import functools
import itertools
import logging
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from holdshort.binder.core.hooks import Target
from holdshort.binder.core.policy import BindingPolicy
from holdshort.binder.kubernetes.failures import ConflictError
from holdshort.binder.kubernetes.reconciliation import (
    NO_REVISION,
    BindingState,
    ReconcileContext,
    Reconciliation,
)
from holdshort.binder.results import BindingResult, Platform, ResultPublisher
from holdshort.binder.settings import Settings
from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import Kind
from holdshort.contracts.kinds.binding import SERVICE_BINDING, WORKLOAD_MAPPING
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.kinds.operator_binding import OPERATOR_BINDING
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.contracts.records import BindingAddress, OpenWatch
from holdshort.kube.cache import InformerCache, WatchLimits
from holdshort.kube.client import KubeClient
from holdshort.kube.credentials import KubeCredentials
from holdshort.kube.discovery import Discovery
from holdshort.kube.errors import ApiUnavailableError, NotSyncedError, StatusError
from holdshort.kube.informer import Informer, OnChange
from holdshort.kube.objects import Object
from holdshort.kube.scopes import ApiResource, Scope
from holdshort.runtime.queues import FairQueue, back_off
from holdshort.runtime.reporter import Reporter

log = logging.getLogger(__name__)

# After this the binder is ready, with a warning: an unreachable cluster must not hold up the bus.
_STARTUP_SECONDS = 3
_WORKERS = 8
_WORKERS_FOR_A_NAMESPACE = 6
_KINDS = (SERVICE_BINDING, OPERATOR_BINDING)


class KubernetesBinder:
    def __init__(
        self,
        credentials: KubeCredentials,
        settings: Settings,
        policy: BindingPolicy,
        results: ResultPublisher,
        health: Reporter,
    ) -> None:
        self.targets: Counter[Target] = Counter()  # with the number of bindings that need each
        self.targets_changed = asyncio.Event()
        self._settings = settings
        self._results = results
        self._health = health
        self._queue = FairQueue(
            "cluster-bindings",
            self._reconcile,
            attrgetter("namespace"),
            _WORKERS,
            _WORKERS_FOR_A_NAMESPACE,
        )
        self._client = KubeClient(
            credentials,
            user_agent="holdshort-binder",
            max_requests=_WORKERS,
            metric="holdshort.binder.api.requests",
        )
        cluster_wide = settings.cluster_wide_watches and not settings.namespaces
        limits = WatchLimits(settings.max_watches, cluster_wide, settings.watch_seconds)
        self._cache: InformerCache[Key] = InformerCache(self._client, limits, self._queue.add)
        self._discovery = Discovery(self._client)
        self._context = ReconcileContext(
            self._client, self._cache, self._discovery, policy, self.mapping, bool(settings.webhook)
        )
        # By the token of each kind that the cluster has, and by namespace or under "" for all.
        self._bindings: dict[str, dict[str, Informer]] = {}
        self._mappings: Informer | None = None
        self._states: dict[Key, BindingState] = {}
        self._problem: str | None = None
        self._starting = True
        self._report()

    def restore_addresses(self) -> None:
        """Keeps an earlier run's addresses in service until each binding has been reconciled."""
        for key, address in self._results.stored_addresses.items():
            if address.revision == NO_REVISION:
                self._on_binding(SERVICE_BINDING, key.namespace, key.name)
                self._put_resolving(key, address)

    def binding_informers(self, namespace: str) -> list[Informer]:
        """One for each kind of binding that the cluster has."""
        found = (one.get(namespace) or one.get("") for one in self._bindings.values())
        return list(filter(None, found))

    def any_binding_path(self) -> str | None:
        """The path of a binding, chosen at random, that needs the webhook."""
        if not (keys := [key for key, state in self._states.items() if state.target]):
            return None
        key = random.choice(keys)
        informer = next(iter(self._bindings[key.kind].values()))
        return informer.scope.resource.path(key.namespace, key.name)

    def undecided_namespaces(self) -> Collection[str] | None:
        """Those with a binding that has not been reconciled. None stands for all of them."""
        if not self._bindings or not all(one.synced for one in self._informers_of(SERVICE_BINDING)):
            return None
        return {key.namespace for key, state in self._states.items() if not state.is_reconciled}

    def mapping(self, workloads: ApiResource) -> Object | None:
        if self._mappings is None:  # the cluster has only the operator's kind
            return None
        if not (self._mappings.synced or self._mappings.error_code == 404):
            raise NotSyncedError(WORKLOAD_MAPPING.name)
        cached = self._mappings.in_namespace("").get(workloads.full_name)
        return msgspec.json.decode(cached.body, type=Object) if cached else None

    def open_watches(self, others: Iterable[Informer]) -> Iterator[OpenWatch]:
        permanent = (*self._own_informers(), *others)
        own: Iterator[tuple[Informer, set[Key]]] = ((one, set()) for one in permanent)
        for informer, holders in itertools.chain(own, self._cache.informers()):
            scope = informer.scope
            is_operators = informer in self._informers_of(OPERATOR_BINDING)
            yield OpenWatch(
                Platform.KUBERNETES,
                display_name(OPERATOR_BINDING.token) if is_operators else scope.resource.kind,
                scope.namespace or "*",
                scope.name or scope.label_selector or "*",
                tuple(sorted(holder.path for holder in holders)),
                informer.problem or ("open" if informer.synced else "opening"),
            )

    async def run(self, turn: Callable[[], Awaitable[None]]) -> None:
        """A standby runs its informers too, but reconciles nothing until it is elected leader."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._end_startup())
                tasks.create_task(self._cache.run())
                tasks.create_task(self._queue.run(turn))
                await self._find_kinds(tasks)
        finally:
            await self._client.close()

    async def _end_startup(self) -> None:
        await asyncio.sleep(_STARTUP_SECONDS)
        self._starting = False
        self._report()

    async def _find_kinds(self, tasks: asyncio.TaskGroup) -> None:
        """Asks until the cluster has the specification's kind. The operator's is not waited for."""
        for failures in itertools.count(1):
            try:
                for kind in _KINDS:
                    if kind.token not in self._bindings and (found := await self._find(kind)):
                        for informer in self._add_informers(kind, found):
                            tasks.create_task(informer.run())
                absent = "the cluster has no ServiceBinding kind; apply deploy/kubernetes"
                self._problem = None if self._bindings else absent
            except ApiUnavailableError as error:
                self._problem = str(error)
            except (StatusError, msgspec.DecodeError) as error:
                self._problem = f"the API server does not describe {kind.group}: {error}"
            self._report()
            if self._problem is None and SERVICE_BINDING.token in self._bindings:
                return
            await asyncio.sleep(back_off(failures, first=0.25, longest=15))

    async def _find(self, kind: Kind) -> ApiResource | None:
        """In the newest version that the cluster serves."""
        for version in kind.versions:
            if found := await self._discovery.find(f"{kind.group}/{version}", kind.name):
                return found
        return None

    def _add_informers(self, kind: Kind, bindings: ApiResource) -> list[Informer]:
        on_change = functools.partial(self._on_binding, kind)
        self._bindings[kind.token] = {
            namespace: self._informer(Scope(bindings, namespace), on_change)
            for namespace in self._settings.namespaces or ("",)
        }
        added = list(self._informers_of(kind))
        if kind is SERVICE_BINDING:
            name = WORKLOAD_MAPPING.name
            mappings = ApiResource(bindings.api_version, name, f"{name.lower()}s", False)
            self._mappings = self._informer(Scope(mappings), self._on_mapping)
            added.append(self._mappings)
        return added

    def _informer(self, scope: Scope, on_change: OnChange) -> Informer:
        seconds = self._settings.watch_seconds
        return Informer(self._client, scope, seconds, on_change, self._on_state, full_objects=True)

    def _own_informers(self) -> list[Informer]:
        bindings = (one for kind in _KINDS for one in self._informers_of(kind))
        return [*bindings, *filter(None, [self._mappings])]

    def _informers_of(self, kind: Kind) -> Collection[Informer]:
        return self._bindings.get(kind.token, {}).values()

    def _on_binding(self, kind: Kind, namespace: str, name: str, *_: object) -> None:
        key = kind.key(namespace, name)
        self._states.setdefault(key, BindingState())
        self._queue.add(key)

    def _on_mapping(self, namespace: str, name: str, *_: object) -> None:
        self._queue.add_all(key for key, state in self._states.items() if state.mapping == name)

    def _on_state(self) -> None:
        self._report()
        self._queue.add_all(self._states)

    def _report(self) -> None:
        # A cluster need not have the mapping kind, nor the operator's.
        optional = [self._mappings, *self._informers_of(OPERATOR_BINDING)]
        informers = [
            s for s in self._own_informers() if not (s in optional and s.error_code == 404)
        ]
        problems = filter(None, [self._problem, *(informer.problem for informer in informers)])
        reason = BinderReason.CLUSTER_UNAVAILABLE
        if problem := next(problems, None):
            self._health.set(self, State.WARN, reason, problem)
        elif informers and all(informer.synced for informer in informers):
            self._health.clear(self)
        else:
            state = State.NOT_READY if self._starting else State.WARN
            self._health.set(self, state, reason, "reading the cluster's bindings")

    async def _reconcile(self, key: Key) -> None:
        informers = self._bindings.get(key.kind, {})
        informer = informers.get(key.namespace) or informers.get("")
        if not informers or (informer and not informer.synced):
            return  # it is enqueued again once its kind has been found and listed
        cached = informer.in_namespace(key.namespace).get(key.name) if informer else None
        if informer is None or cached is None:
            self._set_target(self._states.pop(key, BindingState()), None)
            self._cache.retain(key, ())
            self._results.drop(Platform.KUBERNETES, key)
            return
        state = self._states.setdefault(key, BindingState())
        if cached.version in state.superseded:
            return  # the informer is stale, and the event for our own write is on its way
        state.superseded = ()

        binding = msgspec.json.decode(cached.body)
        reconciliation = Reconciliation(self._context, key, informer.scope.resource, binding, state)
        last = self._results.get(Platform.KUBERNETES, key)
        retry = functools.partial(self._retry, key, state)
        try:
            result = await reconciliation.run(last.address if last else None)
        except (NotSyncedError, ConflictError, ApiUnavailableError) as delay:
            if isinstance(delay, ApiUnavailableError):  # the outage may last, so say so
                self._put_resolving(key, last.address if last else None, f"trying again: {delay}")
            elif last is None:
                self._put_resolving(key, None)
            if not isinstance(delay, NotSyncedError):
                log.debug("%s: will try again: %r", key, delay)
                retry(getattr(delay, "retry_after", 0))
            return

        self._set_target(state, reconciliation.target)
        self._cache.retain(key, reconciliation.reader.used)
        if result is None:
            self._results.drop(Platform.KUBERNETES, key)
        else:
            self._put(key, result.readiness, result.address)
        if reconciliation.must_retry:
            retry()
        else:
            state.retries = 0

    def _set_target(self, state: BindingState, target: Target | None) -> None:
        before, state.target, state.is_reconciled = state.target, target, True
        if target and target not in self.targets:
            self.targets_changed.set()
        if target:
            self.targets[target] += 1
        if before:
            self.targets[before] -= 1
            if not self.targets[before]:
                del self.targets[before]

    def _retry(self, key: Key, state: BindingState, retry_after: float = 0) -> None:
        state.retries += 1
        self._queue.add_later(
            key, max(retry_after, back_off(state.retries, first=0.25, longest=30))
        )

    def _put_resolving(self, key: Key, address: BindingAddress | None, why: str = "") -> None:
        message = why or "waiting for the API server to show what the binding names"
        self._put(key, Readiness(State.NOT_READY, BinderReason.RESOLVING, message), address)

    def _put(self, key: Key, readiness: Readiness, address: BindingAddress | None) -> None:
        named = replace(readiness, kind=SERVICE_BINDING.name)
        self._results.put(Platform.KUBERNETES, key, BindingResult(named, address))
