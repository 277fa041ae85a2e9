"""Serves the bindings that are published on the bus, by writing folders."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from holdshort.binder.core import outcome
from holdshort.binder.core.address import address_of, no_address
from holdshort.binder.core.objects import Definition, Object, Wanted, on_demand
from holdshort.binder.core.outcome import BindingError, not_found
from holdshort.binder.core.projection import Source, project, resolve
from holdshort.binder.core.rules import Rules
from holdshort.binder.folders import Folders, Owner, Place
from holdshort.binder.results import Result, Results, World
from holdshort.binder.shelves import Shelves
from holdshort.contracts import tables
from holdshort.contracts.health import Dependency, Role
from holdshort.contracts.keys import MAX_KEY_LENGTH, Key
from holdshort.contracts.kinds import catalog
from holdshort.contracts.kinds.base import Lenient, Metadata
from holdshort.contracts.kinds.binding import SERVICE_BINDING, ServiceBinding, Workloads
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.contracts.records import BindingAddress, OpenWatch
from holdshort.runtime.queues import KeyQueue, back_off
from holdshort.runtime.service import Runtime
from holdshort.runtime.watches import KindIn, Target, Watches

# A worker waits while a new watch is read, so there are enough to share the round trips.
_WORKERS = 16


class _Workload(Lenient, frozen=True):
    """Only its metadata matters, and a document in Kuma's universal form has none."""

    metadata: Metadata = Metadata()


@dataclass
class _Look:
    """What one look at a binding has found so far."""

    key: Key
    binding: ServiceBinding
    revision: int
    sources: list[Key] = field(default_factory=list)
    workloads: list[Target] = field(default_factory=list)
    faults: list[BindingError] = field(default_factory=list)
    address: BindingAddress | None = None
    bound: bool = False


class BusBinder:
    def __init__(self, runtime: Runtime, rules: Rules, folders: Folders, results: Results) -> None:
        self._rules = rules
        self._results = results
        self._queue = runtime.queue(KeyQueue("bindings", self._reconcile, _WORKERS))
        wake = self._queue.add
        self.shelves = Shelves(runtime, folders, wake)
        table = tables.accepted(ServiceBinding).under(SERVICE_BINDING.token)
        self._bindings = runtime.view(table, wake)
        self._sources = Watches(runtime, Raw, wake)
        self._workloads = Watches(runtime, _Workload, wake)
        self._disk_failures: dict[Key, int] = {}

    def open_watches(self) -> Iterator[OpenWatch]:
        for watches in (self._sources.holders(), self._workloads.holders()):
            for target, holders in watches.items():
                yield OpenWatch(
                    World.BUS,
                    catalog.display_name(target.kind),
                    target.namespace,
                    target.name if isinstance(target, Key) else "*",
                    tuple(sorted(holder.path for holder in holders)),
                )

    async def _reconcile(self, key: Key) -> None:
        if (record := self._bindings.get(key)) is None:
            self._sources.release(key)
            self._workloads.release(key)
            self._disk_failures.pop(key, None)
            await self.shelves.keep_only(key, ())
            self._results.drop(World.BUS, key)
            return

        look = _Look(key, record.document, record.revision)
        following = self._rules.follows(look.binding)
        try:
            self._rules.check(look.binding)
            if following or not self._recall(look):
                await self._bind(look)
        except BindingError as fault:
            look.faults.append(fault)

        if not following and look.bound and not look.faults:
            look.sources, look.workloads = [], []
        self._sources.hold(key, look.sources)
        self._workloads.hold(key, look.workloads)
        self._report(look, following)

    def _recall(self, look: _Look) -> bool:
        """Whether this revision was bound before, in this run or an earlier one."""
        known = self._results.get(World.BUS, look.key)
        address = known.address if known else self._results.stored_addresses.get(look.key)
        if address and address.revision == look.revision:
            look.address = address
        if look.binding.spec.workload.is_route:
            look.bound = look.address is not None
        else:
            look.bound = self.shelves.is_complete(look.key, look.revision)
        return look.bound

    async def _bind(self, look: _Look) -> None:
        spec = look.binding.spec
        source = look.address = None
        try:
            decide = functools.partial(resolve, spec.service, self._rules)
            source = await on_demand(decide, functools.partial(self._read, look))
            look.address = address_of(source.entries, look.revision)
        except BindingError as fault:
            look.faults.append(fault)

        names = [] if spec.workload.is_route else await self._find_workloads(look, spec.workload)
        places = {Place(look.key.namespace, name, look.binding.folder) for name in names}
        if source and spec.workload.is_route:
            look.bound = True
            look.faults += [] if look.address else [no_address()]
        elif source:
            await self._write(look, source, places)
        if look.faults:
            # A binding that fails leaves its workloads as they are, under an older name too.
            places |= {p for p in self.shelves.held_by(look.key) if p.workload in names}
        await self.shelves.keep_only(look.key, places)

    async def _write(self, look: _Look, source: Source, places: set[Place]) -> None:
        try:
            projection = project(look.binding, source)
        except BindingError as fault:
            look.faults.append(fault)
            return
        owner = Owner(look.key.name, look.revision, len(places))
        for place in sorted(places):
            try:
                await self.shelves.write(look.key, place, owner, projection)
                look.bound = True
            except BindingError as fault:
                look.faults.append(fault)

    async def _read(self, look: _Look, wanted: Wanted) -> Object | None:
        if isinstance(wanted, Definition):
            return None
        key = _key(wanted.api_version, wanted.kind, look.key.namespace, wanted.name)
        look.sources.append(key)
        self._sources.hold(look.key, self._sources.held_by(look.key) | {key})
        await self._sources.loaded(key)
        record = self._sources.get(key)
        return msgspec.json.decode(record.document, type=Object) if record else None

    async def _find_workloads(self, look: _Look, wanted: Workloads) -> set[str]:
        key = _key(wanted.api_version, wanted.kind, look.key.namespace, wanted.name or "_")
        target = key if wanted.name else KindIn(key.kind, key.namespace)
        look.workloads.append(target)
        self._workloads.hold(look.key, look.workloads)
        await self._workloads.loaded(target)
        found = self._workloads.records(target)
        if wanted.name and not found:
            look.faults.append(
                not_found(BinderReason.WORKLOAD_NOT_FOUND, wanted.named(wanted.name))
            )
        return {
            workload.name
            for workload, record in found.items()
            if wanted.selector is None or wanted.selector.selects(record.document.metadata.labels)
        }

    def _report(self, look: _Look, following: bool) -> None:
        namespace = look.key.namespace
        missing = {
            _key(absent.api_version, absent.kind, namespace, absent.name)
            for fault in look.faults
            if (absent := fault.missing)
        }
        named = [*look.sources, *(key for key in look.workloads if isinstance(key, Key))]
        readiness = replace(
            outcome.readiness(look.faults, bound=look.bound, following=following),
            revision=look.revision,
            active_revision=None if look.faults else look.revision,
            depends_on=tuple(
                Dependency.on(key, Role.WAITS if key in missing else Role.USES) for key in named
            ),
        )
        self._results.put(World.BUS, look.key, Result(readiness, look.address))

        # No event tells of a disk that has room again.
        failures = self._disk_failures.pop(look.key, 0)
        if any(fault.reason is BinderReason.WRITE_FAILED for fault in look.faults):
            self._disk_failures[look.key] = failures + 1
            self._queue.add_later(look.key, back_off(failures + 1, first=1))


def _key(api_version: str, kind_name: str, namespace: str, name: str) -> Key:
    kind = catalog.find(api_version, kind_name)
    if kind is None:
        message = f"{api_version} has no kind {kind_name}; check the binding's spelling"
        raise BindingError(BinderReason.INVALID, message)
    if not kind.namespaced:
        message = f"a {kind_name} has no namespace, and a binding stays in its own"
        raise BindingError(BinderReason.NOT_ALLOWED, message)
    key = kind.key(namespace, name)
    if len(str(key)) > MAX_KEY_LENGTH:
        raise BindingError(BinderReason.INVALID, f"no {kind_name} can have so long a name")
    return key
