"""Reconciles one ServiceBinding in Kubernetes. It reads everything before it writes anything."""

import asyncio
import base64
import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec

from holdshort.binder.core import (
    layout,
    operator_status,
    problems,
    status,
    stored,
    takeover,
    templates,
    workloads,
)
from holdshort.binder.core.address import address_of, errors_for_routes
from holdshort.binder.core.binding import Binding, lower
from holdshort.binder.core.hooks import Target
from holdshort.binder.core.objects import on_demand
from holdshort.binder.core.policy import BindingPolicy
from holdshort.binder.core.problems import BindingError
from holdshort.binder.core.projection import BindingData, Projection
from holdshort.binder.core.status import Inventory, Selection
from holdshort.binder.core.templates import Mount
from holdshort.binder.kubernetes.failures import Failures, trying_to
from holdshort.binder.kubernetes.pruning import Pruner
from holdshort.binder.kubernetes.reader import SECRETS, DependencyReader
from holdshort.binder.results import BindingResult
from holdshort.contracts.health import Readiness
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.binding import (
    RESTART_ON_CHANGE,
    WorkloadPaths,
    Workloads,
)
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.contracts.records import BindingAddress
from holdshort.kube.cache import InformerCache
from holdshort.kube.client import KubeClient
from holdshort.kube.discovery import Discovery
from holdshort.kube.errors import StatusError
from holdshort.kube.objects import Object
from holdshort.kube.scopes import ApiResource, Scope, requirements

# Only the bus assigns revisions, so the address of a binding in Kubernetes carries this one.
NO_REVISION = 0


@dataclass(frozen=True)
class ReconcileContext:
    client: KubeClient
    cache: InformerCache[Key]
    discovery: Discovery
    policy: BindingPolicy
    mapping: Callable[[ApiResource], Object | None]
    has_webhook: bool


@dataclass
class BindingState:
    """What the controller remembers of a binding between reconciliations."""

    # The inventory is kept here too, because a PUT of the binding drops its annotation.
    inventory: Inventory = field(default_factory=Inventory)
    superseded: tuple[str, ...] = ()  # resourceVersions that our own writes have replaced
    retries: int = 0
    mapping: str = ""
    target: Target | None = None
    is_reconciled: bool = False


class Reconciliation:
    def __init__(
        self,
        context: ReconcileContext,
        key: Key,
        bindings: ApiResource,
        binding: Object,
        state: BindingState,
    ) -> None:
        self.reader = DependencyReader(key, context.cache, context.discovery)
        self.target: Target | None = None  # what the webhook must be called for
        self._context = context
        self._client = context.client
        self._key = key
        self._is_operators = stored.is_operators(binding)
        self._id = stored.id_of(binding)
        self._path = bindings.path(key.namespace, key.name)
        self._binding = binding
        self._state = state
        self._errors = Failures()
        self._service: BindingError | bool = False
        self._secret: str | None = None
        self._address: BindingAddress | None = None
        self._bound = False
        state.inventory |= Inventory.of(binding)

    @property
    def must_retry(self) -> bool:
        """Whether the binding waits for something that causes no watch event."""
        forbidden = any(error.reason == BinderReason.FORBIDDEN for error in self._errors)
        return forbidden or self.reader.must_retry

    async def run(self, last_address: BindingAddress | None) -> BindingResult | None:
        """Returns None once a deleted binding has been finalized."""
        following = True
        with self._errors.collecting():
            if "deletionTimestamp" in self._binding["metadata"]:
                await self._prune(Inventory())
                if not self._errors:
                    return None
            elif self._is_operators and (held := takeover.still_held(self._binding)):
                return BindingResult(problems.readiness([held], bound=False, following=True), None)
            else:
                binding = stored.document_of(self._binding)
                self._context.policy.check(binding)
                following = self._context.policy.follows(binding)
                # An address is kept only on the bus. If it is lost, it must be resolved again.
                is_lost = binding.is_for_route and bool(errors_for_routes(last_address))
                if not following and not is_lost and status.was_bound_once(self._binding):
                    await self._save_inventory(self._state.inventory)  # a PUT drops the finalizer
                    self.target = await self._earlier_target()
                    return BindingResult(
                        problems.readiness((), bound=True, following=False), last_address
                    )
                lowered = await lower(binding, self._context.policy, self.reader.kind_of)
                await self._bind(lowered, binding.asks(RESTART_ON_CHANGE))

        readiness = problems.readiness(self._errors, bound=self._bound, following=following)
        wanted = self._status(readiness)
        try:
            if patch := templates.merge_patch(self._binding.get("status") or {}, wanted):
                await self._patch_binding({"status": patch}, "/status")
        except BindingError as error:
            self._errors.append(error)
            readiness = problems.readiness(self._errors, bound=False, following=True)
        if readiness.reason == BinderReason.BOUND_ONCE:
            self.reader.used.clear()
            self.target = None
        self.target = self.target or await self._earlier_target()
        return BindingResult(readiness, self._address)

    async def _earlier_target(self) -> Target | None:
        """The kind that it has bound, so that the webhook can put back what a PUT drops."""
        if self._context.has_webhook and (
            one := min(self._state.inventory.workloads, default=None)
        ):
            with contextlib.suppress(StatusError):
                if found := await self._context.discovery.find(one.api_version, one.kind):
                    return Target(found.api_version, found.plural, self._key.namespace)
        return None

    def _status(self, readiness: Readiness) -> Object:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        if self._is_operators:
            collected = self._service is True
            return operator_status.status_of(
                self._binding, readiness, self._errors, collected, self._secret, now
            )
        return status.status_of(self._binding, readiness, self._service, self._secret, now)

    async def _bind(self, binding: Binding, restarts: bool) -> None:
        wanted = binding.workload
        data = await self._resolve(binding)
        if wanted.is_route:
            self._bound = True
            self._errors += errors_for_routes(self._address) if data else []
            await self._prune(Inventory())
            return

        resource = await self.reader.resource(wanted.api_version, wanted.kind)
        self.target = Target(resource.api_version, resource.plural, self._key.namespace)
        self._state.mapping = resource.full_name
        scope, found = await self._find_workloads(resource, binding)
        if workloads.is_immutable(resource.api_version, resource.plural):
            apply, kept, restarts = self._verify, Inventory(), False
        else:
            apply, kept = self._project, self._claim(wanted, scope, found)
        if self._context.has_webhook:
            await self._save_inventory(self._state.inventory | kept)
        if data:
            with self._errors.collecting():
                paths = status.paths_for(self._context.mapping(resource), resource)
                projection = binding.project(data)
                mount = await self._prepare(binding, projection, kept, restarts)
                for name, workload in found.items():
                    with self._errors.collecting():
                        await apply(scope, name, workload, mount, paths)
        # Workloads that still mount a Secret of ours keep it until all of them have moved on.
        keeps_secret = bool(self._errors) or (data is not None and data.secret is None)
        await self._prune(kept | Inventory(secret=keeps_secret))

    def _claim(self, wanted: Workloads, scope: Scope, found: Iterable[str]) -> Inventory:
        """The workloads that exist, and those that the webhook may bind at any moment."""
        claimed = Inventory(frozenset(map(wanted.named, found)))
        if not self._context.has_webhook:
            return claimed
        if wanted.name:
            return Inventory(frozenset([wanted.named(wanted.name)]))
        selection = Selection(wanted.api_version, wanted.kind, scope.label_selector)
        return claimed | Inventory(selections=frozenset([selection]))

    async def _resolve(self, binding: Binding) -> BindingData | None:
        try:
            data = await on_demand(binding.resolve, self.reader.get)
        except BindingError as error:
            self._errors.append(error)
            self._service = error
            return None
        self._service, self._secret = True, data.secret
        if binding.gives_address:
            self._address = address_of(data.entries, NO_REVISION)
        return data

    async def _find_workloads(
        self, resource: ApiResource, binding: Binding
    ) -> tuple[Scope, dict[str, Object]]:
        wanted = binding.workload
        labels = requirements(wanted.selector) if wanted.selector else ()
        scope = Scope(resource, self._key.namespace, wanted.name or "", labels)
        found = await self.reader.read(scope)
        if not found:
            self._errors += binding.errors_without_workloads()
        return scope, found

    async def _prepare(
        self, binding: Binding, projection: Projection, kept: Inventory, restarts: bool
    ) -> Mount:
        """Extends the inventory before any change, and stores collected entries in a Secret."""
        data = projection.data
        secret, uid = data.secret or layout.own_name(self._id), data.secret_uid
        scope = Scope(SECRETS, self._key.namespace, secret)
        existing = None if data.secret else (await self.reader.read(scope)).get(secret)
        await self._save_inventory(self._state.inventory | kept | Inventory(secret=not data.secret))
        if data.secret is None:
            uid = (await self._store_secret(scope, existing, data))["metadata"]["uid"]
            self._secret = secret
        digest = templates.digest(projection, uid) if restarts else ""
        return Mount(projection, secret, binding.workload.containers, digest)

    async def _store_secret(
        self, scope: Scope, existing: Object | None, data: BindingData
    ) -> Object:
        encoded = {key: base64.b64encode(value).decode() for key, value in data.entries.items()}
        owner = {name: self._binding[name] for name in ("apiVersion", "kind")}
        owner |= {name: self._binding["metadata"][name] for name in ("name", "uid")}
        metadata = {"name": scope.name, "ownerReferences": [owner]}
        if existing is None:
            with trying_to("create", f"Secret {scope.name}"):
                body = {"metadata": metadata, "data": encoded}
                made = await self._client.write("POST", SECRETS.path(scope.namespace), body)
            return msgspec.json.decode(made, type=Object)
        if not stored.owns(self._binding, existing):
            message = f"Secret {scope.name} is in the way, and is not this binding's; delete it"
            raise BindingError(BinderReason.CONFLICT, message)
        wanted = existing | {"metadata": existing["metadata"] | metadata, "data": encoded or None}
        return await self._update(scope, scope.name, existing, wanted)

    async def _project(
        self, scope: Scope, name: str, workload: Object, mount: Mount, paths: WorkloadPaths
    ) -> None:
        own = workload
        if self._is_operators:
            own = takeover.without_injection(workload, self._binding, mount.projection.folder)
        if (wanted := stored.bind(self._id, own, mount, paths)) != workload:
            written = await self._update(scope, name, workload, wanted)
            if stored.bind(self._id, written, mount, paths) != written:
                message = (
                    f"the API server did not keep what was added to {scope.resource.kind} {name}; "
                    "check its schema and its mapping"
                )
                raise BindingError(BinderReason.WORKLOAD_NOT_BINDABLE, message)
        self._bound = True

    async def _verify(
        self, scope: Scope, name: str, workload: Object, mount: Mount, paths: WorkloadPaths
    ) -> None:
        """Checks that a Job or a Pod was created with the projection."""
        await asyncio.sleep(0)  # a selector may match thousands of pods
        was_bound = self._id in layout.applied_to(workload).bindings
        created = workload["metadata"]["creationTimestamp"]
        was_due = scope.name or created >= self._binding["metadata"]["creationTimestamp"]
        if workloads.has_finished(workload) and (was_bound or not was_due):
            self._bound |= was_bound
        elif stored.bind(self._id, workload, mount, paths) == workload:
            self._bound = True
        else:
            how = "with another projection" if was_bound else "unbound"
            first = "" if self._context.has_webhook else "give the binder --webhook, and "
            message = (
                f"{scope.resource.kind} {name} was created {how} and cannot change; "
                f"{first}delete it or create it again"
            )
            raise BindingError(BinderReason.WORKLOAD_IMMUTABLE, message)

    async def _update(self, scope: Scope, name: str, seen: Object, wanted: Object) -> Object:
        if not (patch := templates.merge_patch(seen, wanted)):
            return seen
        with trying_to("patch", f"{scope.resource.kind} {name}"):
            path = scope.resource.path(scope.namespace, name)
            answer = await self._client.patch(path, seen, patch)
        return self._context.cache.record_write(scope, name, seen, answer)

    async def _prune(self, kept: Inventory) -> None:
        pruner = Pruner(self._client, self._context.discovery, self._binding, self._errors)
        await self._save_inventory(await pruner.prune(self._state.inventory, kept))

    async def _save_inventory(self, inventory: Inventory) -> None:
        if patch := inventory.metadata_patch(self._binding):
            await self._patch_binding({"metadata": patch})
        self._state.inventory = inventory

    async def _patch_binding(self, patch: Object, part: str = "") -> None:
        with trying_to("patch", "the binding"):
            answer = await self._client.patch(self._path + part, self._binding, patch)
        before = self._binding["metadata"]["resourceVersion"]
        self._binding = msgspec.json.decode(answer)
        if self._binding["metadata"]["resourceVersion"] != before:
            self._state.superseded += (before,)
