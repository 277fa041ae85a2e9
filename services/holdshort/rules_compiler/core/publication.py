"""Computes the merged confs that xds needs from the policy index, for the proxies it serves.

Records are per class, never per proxy, and only for destinations that a proxy of the class can
reach: every Service for a Gateway, and its outbounds for a Dataplane.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from holdshort.contracts import records
from holdshort.contracts.keys import CLUSTER_SCOPE, Key
from holdshort.contracts.kinds.core import SERVICE
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.kinds.kuma.checks import MESH
from holdshort.contracts.kinds.kuma.confs import CONFS
from holdshort.contracts.records import MergedConf
from holdshort.contracts.tables import ALL_PORTS, RulesKey
from holdshort.rules_compiler.core.index import Groups
from holdshort.rules_compiler.core.policy_index import Changes, PolicyIndex, ProxyClass
from holdshort.rules_compiler.core.selectors import DestinationSelector, ProxySelector

# What a Gateway wants, in place of a list of destinations.
_EVERY_SERVICE = SERVICE.key("*", "*")
_RECORD_OVERHEAD_BYTES = 128  # in the stream, besides its key


@dataclass
class WriteBatch:
    """To be stored in this order, so that no proxy is ever in a class without its rules."""

    rules: dict[RulesKey, MergedConf] = field(default_factory=dict)
    classes: dict[Key, records.ProxyClass | None] = field(default_factory=dict)
    obsolete: set[RulesKey] = field(default_factory=set)


class _Published(NamedTuple):
    """The records of one class for one destination."""

    ports: tuple[str, ...] = ()
    size: int = 0


@dataclass(eq=False)
class _Class:
    name: str
    mesh: str
    selectors: ProxyClass
    wants: Counter[Key] = field(default_factory=Counter)  # how many of its proxies need each
    published: dict[Key, _Published] = field(default_factory=dict)
    sizes: Counter[str] = field(default_factory=Counter)  # bytes, by the destinations' namespace

    @property
    def mesh_key(self) -> Key:
        return MESH.key(CLUSTER_SCOPE, self.mesh)

    def needs(self, destination: Key) -> bool:
        is_service = destination.kind == SERVICE.token
        return destination in self.wants or (is_service and _EVERY_SERVICE in self.wants)


class _Membership(NamedTuple):
    proxy_class: _Class
    wants: tuple[Key, ...]


class Publication:
    def __init__(self, index: PolicyIndex) -> None:
        self.stored_bytes = 0
        self._index = index
        self._memberships: dict[Key, _Membership] = {}
        self._classes: dict[tuple[str, ProxyClass], _Class] = {}
        self._by_name: dict[str, _Class] = {}
        self._wanted_by: Groups[Key, _Class] = Groups()
        self._stale: Groups[_Class, Key] = Groups()

    def selectors_of(self, class_name: str) -> ProxyClass | None:
        found = self._by_name.get(class_name)
        return found.selectors if found else None

    def shares(self, selectors: Mapping[str, Iterable[ProxySelector]]) -> Counter[str]:
        """The bytes that each namespace, given with its policies' selectors, has a part in: all
        of a class that it sets apart, and of any other the records for its own Services."""
        holders: Groups[ProxySelector, str] = Groups()
        for namespace, held in selectors.items():
            for selector in held:
                if selector.namespace is not None or selector.kind != MESH.name:
                    holders.add(selector, namespace)
        shares: Counter[str] = Counter()
        for proxy_class in self._classes.values():
            owners = {one for selector in proxy_class.selectors for one in holders.of(selector)}
            whole = dict.fromkeys(owners, proxy_class.sizes.total())
            shares.update({**proxy_class.sizes, **whole})
        return shares

    def update(
        self, changes: Changes, served: Mapping[Key, int], plan: WriteBatch, most_bytes: int
    ) -> bool:
        """Adds to `plan`. `served` has the revision of each proxy that needs rules. One that has
        come or gone since the last call must be among the changed proxies.

        Returns False if it stopped at a growth of `most_bytes`. The next call then goes on.
        """
        for key in changes.proxies:
            self._assign_class(key, served.get(key), plan)
        self._mark_stale(changes)
        for proxy_class in [one for one in self._stale if not one.wants]:
            self._refresh(proxy_class, self._stale.pop(proxy_class), plan)
            del self._classes[proxy_class.mesh, proxy_class.selectors]
            del self._by_name[proxy_class.name]
        limit = self.stored_bytes + most_bytes
        while self._stale and self.stored_bytes <= limit:
            self._refresh(*self._stale.popitem(), plan)
        return not self._stale

    def _assign_class(self, key: Key, revision: int | None, plan: WriteBatch) -> None:
        old, proxy = self._memberships.pop(key, None), self._index.proxies.members.get(key)
        if proxy is not None and revision is not None:
            proxy_class = self._class(proxy.mesh, self._index.proxies.classes[key])
            reached = (outbound.key for outbound in proxy.outbounds)
            wants: Iterable[Key] = (_EVERY_SERVICE,) if key.kind == GATEWAY.token else reached
            if not proxy_class.selectors:  # no policy selects it, so it has no records
                wants = ()
            self._memberships[key] = _Membership(proxy_class, (proxy_class.mesh_key, *wants))
            self._count(self._memberships[key], +1)
            plan.classes[key] = records.ProxyClass(proxy_class.name, proxy.mesh, revision)
        elif old:
            plan.classes[key] = None
        if old:
            self._count(old, -1)

    def _class(self, mesh: str, selectors: ProxyClass) -> _Class:
        if (mesh, selectors) not in self._classes:
            # Named for its content, so that a restart changes nothing. The reprs hold the names
            # of the selectors' types, so renaming one rewrites the affected records once.
            content = msgspec.json.encode([mesh, *sorted(map(repr, selectors))])
            made = _Class(hashlib.sha256(content).hexdigest()[:20], mesh, selectors)
            self._classes[mesh, selectors] = self._by_name[made.name] = made
        return self._classes[mesh, selectors]

    def _count(self, membership: _Membership, step: int) -> None:
        proxy_class, wants = membership.proxy_class, membership.proxy_class.wants
        for destination in membership.wants:
            wants[destination] += step
            if not wants[destination]:
                del wants[destination]
                self._wanted_by.discard(destination, proxy_class)
                self._stale.add(proxy_class, destination)
            elif wants[destination] == step:
                self._wanted_by.add(destination, proxy_class)
                self._stale.add(proxy_class, destination)

    def _mark_stale(self, changes: Changes) -> None:
        for destination in changes.destinations:
            for key, proxy_class in self._watchers(destination):
                self._stale.add(proxy_class, key)
        for proxies, destinations in changes.cells:
            mesh = [MESH.key(CLUSTER_SCOPE, destinations.mesh)]
            targets = self._index.destinations.selected_by(destinations)
            for destination in mesh if destinations.kind == MESH.name else targets:
                for key, proxy_class in self._watchers(destination):
                    if proxies in proxy_class.selectors:
                        self._stale.add(proxy_class, key)

    def _watchers(self, destination: Key) -> Iterable[tuple[Key, _Class]]:
        """The classes that need a destination, or another of the same identity."""
        member = self._index.destinations.members.get(destination)
        for key in self._index.find(member.identity) if member else [destination]:
            gateways = self._wanted_by.of(_EVERY_SERVICE) if key.kind == SERVICE.token else ()
            for proxy_class in (*self._wanted_by.of(key), *gateways):
                yield key, proxy_class

    def _refresh(self, proxy_class: _Class, destinations: set[Key], plan: WriteBatch) -> None:
        if destinations & {proxy_class.mesh_key, _EVERY_SERVICE}:
            destinations |= proxy_class.wants.keys() | proxy_class.published.keys()
            if _EVERY_SERVICE in proxy_class.wants:
                destinations.update(filter(proxy_class.needs, self._index.selected_destinations()))
        mesh_wide = self._rules(proxy_class, ())
        for destination in destinations:
            ports = self._by_port(proxy_class, destination, mesh_wide)
            before, size = proxy_class.published.pop(destination, _Published()), 0
            for port in before.ports:
                if port not in ports:
                    plan.obsolete.add(key := RulesKey(proxy_class.name, port, destination))
                    plan.rules.pop(key, None)
            for port, rules in ports.items():
                plan.obsolete.discard(key := RulesKey(proxy_class.name, port, destination))
                plan.rules[key] = rules
                size += _RECORD_OVERHEAD_BYTES + len(str(key)) + len(msgspec.json.encode(rules))
            if ports:
                proxy_class.published[destination] = _Published(tuple(ports), size)
            if growth := size - before.size:
                self.stored_bytes += growth
                proxy_class.sizes[destination.namespace] += growth

    def _by_port(
        self, proxy_class: _Class, key: Key, mesh_wide: MergedConf
    ) -> dict[str, MergedConf]:
        """Only what differs from the answer that a reader would fall back to."""
        if not proxy_class.needs(key):
            return {}
        if key == proxy_class.mesh_key:
            return {ALL_PORTS: mesh_wide} if mesh_wide.confs else {}
        destination = self._index.destinations.members.get(key)
        if destination is None:
            return {}
        selectors = self._index.aimed_at(destination.identity)
        whole = self._rules(proxy_class, selectors) if selectors else mesh_wide
        by_port = {} if whole == mesh_wide else {ALL_PORTS: whole}
        for _, section in destination.ports:
            narrower = self._index.aimed_at(destination.identity, section)
            if narrower != selectors and (rules := self._rules(proxy_class, narrower)) != whole:
                by_port[section] = rules
        return by_port

    def _rules(self, proxy_class: _Class, selectors: Iterable[DestinationSelector]) -> MergedConf:
        confs: dict[str, Any] = {}
        for kind in CONFS:
            if entries := self._index.lookup(
                kind, proxy_class.selectors, proxy_class.mesh, selectors
            ):
                confs[kind] = self._index.merge(entries)
        return MergedConf(confs)
