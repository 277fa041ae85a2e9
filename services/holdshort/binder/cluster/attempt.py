"""One attempt to make a cluster agree with one binding. It reads all before it writes anything."""

import base64
import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import msgspec

from holdshort.binder.cluster.api import Api, DeniedError
from holdshort.binder.cluster.cache import Cache
from holdshort.binder.cluster.discovery import Discovery
from holdshort.binder.cluster.reader import SECRETS, Reader
from holdshort.binder.core import outcome, status, templates
from holdshort.binder.core.address import address_of, no_address
from holdshort.binder.core.objects import Object, dig, on_demand
from holdshort.binder.core.outcome import BindingError, not_found
from holdshort.binder.core.projection import Projection, Source, project, resolve
from holdshort.binder.core.rules import Rules
from holdshort.binder.core.scopes import Resource, Scope, requirements
from holdshort.binder.core.status import Footprint
from holdshort.binder.core.templates import Mount
from holdshort.binder.results import Result
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.binding import (
    RESTART_ON_CHANGE,
    Reference,
    ServiceBinding,
    WorkloadPaths,
    Workloads,
)
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.contracts.records import BindingAddress

# What a binding's address carries in place of a revision, which only the bus gives out.
NO_REVISION = 0


class OvertakenError(Exception):
    """Someone else wrote first. That is no fault: the next attempt sees their version."""


@dataclass(frozen=True)
class Context:
    client: Api
    cache: Cache
    discovery: Discovery
    rules: Rules
    mapping: Callable[[Key, Resource], Object | None]


@dataclass
class Memory:
    """What outlives an attempt."""

    # In case the binding is replaced without its annotation.
    footprint: Footprint = field(default_factory=Footprint)
    superseded: tuple[str, ...] = ()  # versions of the binding that our own writes have left behind
    retries: int = 0
    mapping: str = ""


class Attempt:
    def __init__(
        self, context: Context, key: Key, bindings: Resource, binding: Object, memory: Memory
    ) -> None:
        self.reader = Reader(key, context.cache, context.discovery)
        self._context = context
        self._client = context.client
        self._key = key
        self._path = bindings.path(key.namespace, key.name)
        self._binding = binding
        self._memory = memory
        self._faults: list[BindingError] = []
        self._service: BindingError | bool = False
        self._secret: str | None = None
        self._address: BindingAddress | None = None
        self._bound = False
        memory.footprint |= Footprint.of(binding)

    async def run(self, last_address: BindingAddress | None) -> Result | None:
        """None once a deleted binding has left nothing behind."""
        following = True
        with self._noting_faults():
            if "deletionTimestamp" in self._binding["metadata"]:
                await self._record(await self._withdraw(Footprint()))
                if not self._faults:
                    return None
            else:
                binding = status.parse(self._binding)
                self._context.rules.check(binding)
                following = self._context.rules.follows(binding)
                # An address is kept only on the bus. If it is lost, a route needs it found again.
                is_lost = binding.spec.workload.is_route and last_address is None
                if not following and not is_lost and status.was_bound_once(self._binding):
                    await self._record(self._memory.footprint)  # a replace drops the finalizer
                    return Result(outcome.readiness((), bound=True, following=False), last_address)
                await self._bind(binding)

        readiness = outcome.readiness(self._faults, bound=self._bound, following=following)
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        wanted = status.status_of(self._binding, readiness, self._service, self._secret, now)
        try:
            if patch := templates.merge_patch(self._binding.get("status") or {}, wanted):
                await self._patch_binding({"status": patch}, "/status")
        except BindingError as fault:
            readiness = outcome.readiness([*self._faults, fault], bound=False, following=True)
        if readiness.reason == BinderReason.BOUND_ONCE:
            self.reader.used.clear()
        return Result(readiness, self._address)

    async def _bind(self, binding: ServiceBinding) -> None:
        spec = binding.spec
        source = await self._resolve(spec.service)
        if spec.workload.is_route:
            self._bound = True
            self._faults += [no_address()] if source and not self._address else []
            await self._record(await self._withdraw(Footprint()))
            return

        resource = await self.reader.resource(spec.workload.api_version, spec.workload.kind)
        scope, workloads = await self._find_workloads(resource, spec.workload)
        named = frozenset(map(spec.workload.named, workloads))
        if source:
            with self._noting_faults():
                mapping = self._context.mapping(self._key, resource)
                paths = status.paths_for(mapping, resource.api_version)
                mount = await self._prepare(binding, project(binding, source), named)
                for name, workload in workloads.items():
                    with self._noting_faults():
                        await self._project(scope, name, workload, mount, paths)
        # Workloads that still mount a Secret of ours keep it until all of them have moved on.
        keeps_secret = bool(self._faults) or (source is not None and source.secret is None)
        await self._record(await self._withdraw(Footprint(named, keeps_secret)))

    async def _resolve(self, service: Reference) -> Source | None:
        try:
            decide = functools.partial(resolve, service, self._context.rules)
            source = await on_demand(decide, self.reader.get)
        except BindingError as fault:
            self._faults.append(fault)
            self._service = fault
            return None
        self._service, self._secret = True, source.secret
        self._address = address_of(source.entries, NO_REVISION)
        return source

    async def _find_workloads(
        self, resource: Resource, wanted: Workloads
    ) -> tuple[Scope, dict[str, Object]]:
        labels = requirements(wanted.selector) if wanted.selector else ()
        scope = Scope(resource, self._key.namespace, wanted.name or "", labels)
        found = await self.reader.read(scope)
        if wanted.name and not found:
            absent = wanted.named(wanted.name)
            self._faults.append(not_found(BinderReason.WORKLOAD_NOT_FOUND, absent))
        return scope, found

    async def _prepare(
        self, binding: ServiceBinding, projection: Projection, named: frozenset[Reference]
    ) -> Mount:
        """Writes down what may be changed next, and stores what annotations have gathered."""
        source = projection.source
        secret, uid = source.secret or templates.own_name(self._key.name), source.secret_uid
        scope = Scope(SECRETS, self._key.namespace, secret)
        stored = None if source.secret else (await self.reader.read(scope)).get(secret)
        await self._record(self._memory.footprint | Footprint(named, source.secret is None))
        if source.secret is None:
            uid = (await self._store_secret(scope, stored, source))["metadata"]["uid"]
            self._secret = secret
        digest = templates.digest(projection, uid) if binding.asks(RESTART_ON_CHANGE) else ""
        return Mount(projection, secret, binding.spec.workload.containers, digest)

    async def _store_secret(self, scope: Scope, stored: Object | None, source: Source) -> Object:
        data = {key: base64.b64encode(value).decode() for key, value in source.entries.items()}
        owner = {name: self._binding[name] for name in ("apiVersion", "kind")}
        owner |= {name: self._binding["metadata"][name] for name in ("name", "uid")}
        metadata = {"name": scope.name, "ownerReferences": [owner]}
        if stored is None:
            with self._writing("create", f"Secret {scope.name}"):
                body = {"metadata": metadata, "data": data}
                made = await self._client.write("POST", SECRETS.path(scope.namespace), body)
            return msgspec.json.decode(made, type=Object)
        if not self._owns(stored):
            message = f"Secret {scope.name} is in the way, and is not this binding's; delete it"
            raise BindingError(BinderReason.CONFLICT, message)
        wanted = stored | {"metadata": stored["metadata"] | metadata, "data": data or None}
        return await self._update(scope, scope.name, stored, wanted)

    async def _project(
        self, scope: Scope, name: str, workload: Object, mount: Mount, paths: WorkloadPaths
    ) -> None:
        def bound(found: Object) -> Object:
            try:
                return templates.bind(found, self._key.name, mount, paths)
            except BindingError as fault:
                raise BindingError(fault.reason, f"{scope.resource.kind} {name} {fault}") from None

        if (wanted := bound(workload)) != workload:
            written = await self._update(scope, name, workload, wanted)
            if bound(written) != written:
                message = (
                    f"the API server did not keep what was added to {scope.resource.kind} {name}; "
                    "check its schema and its mapping"
                )
                raise BindingError(BinderReason.WORKLOAD_NOT_BINDABLE, message)
        self._bound = True

    async def _update(self, scope: Scope, name: str, seen: Object, wanted: Object) -> Object:
        if not (patch := templates.merge_patch(seen, wanted)):
            return seen
        with self._writing("patch", f"{scope.resource.kind} {name}"):
            path = scope.resource.path(scope.namespace, name)
            answer = await self._client.patch(path, seen, patch)
        return self._context.cache.wrote(scope, name, seen, answer)

    async def _withdraw(self, kept: Footprint) -> Footprint:
        """Undoes what lies outside `kept`, and returns what is left of the footprint."""
        before = self._memory.footprint
        left = set(before.workloads)
        staying = {_identity(workload): workload for workload in kept.workloads}
        for workload in sorted(before.workloads - kept.workloads):
            with self._noting_faults(), self._writing("unbind", str(workload)):
                if renamed := staying.get(_identity(workload)):
                    left.add(renamed)
                else:
                    await self._unbind(workload)
                left.remove(workload)
        secret = before.secret
        if secret and not kept.secret and left <= kept.workloads:
            name = templates.own_name(self._key.name)
            with self._noting_faults(), self._writing("delete", f"Secret {name}"):
                await self._delete_secret(SECRETS.path(self._key.namespace, name))
                secret = False
        return Footprint(frozenset(left), secret)

    async def _unbind(self, workload: Reference) -> None:
        resource = await self._context.discovery.find(workload.api_version, workload.kind)
        if resource is None or not resource.namespaced:
            return
        path = resource.path(self._key.namespace, workload.name)
        if found := await self._client.find(path):
            seen = msgspec.json.decode(found)
            unbound = templates.bind(seen, self._key.name, None, WorkloadPaths("*"))
            if patch := templates.merge_patch(seen, unbound):
                await self._client.patch(path, seen, patch)

    async def _delete_secret(self, path: str) -> None:
        if (found := await self._client.find(path)) and self._owns(
            secret := msgspec.json.decode(found)
        ):
            guard = {"preconditions": {"uid": secret["metadata"]["uid"]}}
            await self._client.write("DELETE", path, guard)

    def _owns(self, secret: Object) -> bool:
        return any(
            (owner["kind"], owner["name"]) == (self._binding["kind"], self._key.name)
            for owner in dig(secret, "metadata", "ownerReferences") or ()
        )

    async def _record(self, footprint: Footprint) -> None:
        if patch := footprint.metadata_patch(self._binding):
            await self._patch_binding({"metadata": patch})
        self._memory.footprint = footprint

    async def _patch_binding(self, patch: Object, part: str = "") -> None:
        with self._writing("patch", "the binding"):
            answer = await self._client.patch(self._path + part, self._binding, patch)
        before = self._binding["metadata"]["resourceVersion"]
        self._binding = msgspec.json.decode(answer)
        if self._binding["metadata"]["resourceVersion"] != before:
            self._memory.superseded += (before,)

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except BindingError as fault:
            self._faults.append(fault)

    @contextlib.contextmanager
    def _writing(self, verb: str, what: str) -> Iterator[None]:
        try:
            yield
        except DeniedError as error:
            if error.code in (404, 409):
                raise OvertakenError from None
            if error.code == 403:
                self.reader.must_retry = True
                message = f"the binder may not {verb} {what}; check its roles and admission rules"
                raise BindingError(BinderReason.FORBIDDEN, message) from None
            message = f"the API server refused to {verb} {what}, with {error}"
            raise BindingError(BinderReason.WRITE_FAILED, message) from None


def _identity(workload: Reference) -> tuple[str, str, str]:
    """The same in every version of its kind."""
    return workload.api_version.rpartition("/")[0], workload.kind, workload.name
