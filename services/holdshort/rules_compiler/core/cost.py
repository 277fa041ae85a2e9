"""An estimate of the records and the work that a namespace's policies cause.

It follows from the namespace's own documents, so it is known before the work is done, and nothing
that another namespace applies can change it. A further policy never lowers it.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, Self

import msgspec
from msgspec import Struct

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds import kuma
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.kinds.kuma.confs import CONFS
from holdshort.contracts.records import Accepted
from holdshort.rules_compiler.core.index import Index
from holdshort.rules_compiler.core.resources import MeshResource, Policy, Proxy
from holdshort.rules_compiler.core.selectors import DestinationSelector, ProxySelector, features

# The fixed costs stand for what other namespaces have, which is not counted.
_CLASS_COST = 200
_MESH_ITEM_COST = 10
_LABELS_ITEM_COST = 50
_SELECTOR_COST = 5
_BROAD_FACTOR = 10  # for a selector that has to be tried on everything in the mesh
_SIZE_STEP = 1024
_COMPARISONS_FOR_ONE = 20


class Demand(Struct, frozen=True, gc=False):
    """One revision of a policy, with what its cost follows from."""

    revision: int
    created: int
    document: bytes
    type: str
    items: int
    reach: int  # the fixed costs of its items
    anchors: tuple[int, ...]  # of the items that select by labels, hashed
    largest: int  # the size of its largest conf that is sent to proxies
    proxies: ProxySelector

    @classmethod
    def of(cls, policy: Policy, record: Accepted[Any]) -> Self:
        reach, anchors, largest = 0, [], 0
        for item in policy.spec.to:
            selector = DestinationSelector.of(policy, item.target_ref)
            if selector.kind == "Mesh":
                reach += _MESH_ITEM_COST
            elif selector.identity or kuma.DISPLAY_NAME in dict(selector.labels):
                reach += 1
            else:
                reach += _LABELS_ITEM_COST * _breadth(selector)
            if selector.labels:
                anchors.append(hash(selector.anchor))
            if policy.kind in CONFS:
                largest = max(largest, len(msgspec.json.encode(item.default)))
        return cls(
            record.revision,
            record.created,
            bytes(memoryview(msgspec.json.encode(record.document))),  # a copy has no spare room
            policy.kind,
            len(policy.spec.to),
            reach,
            tuple(anchors),
            largest,
            ProxySelector.of(policy),
        )


class Cost:
    """Of one namespace."""

    def __init__(self) -> None:
        self.selectors: Counter[ProxySelector] = Counter()
        self._gateways: Index[Proxy, ProxySelector] = Index()
        self._features: Counter[int] = Counter()  # of its proxies and destinations, hashed
        self._reach: Counter[ProxySelector] = Counter()
        self._anchors: Counter[tuple[ProxySelector, int]] = Counter()
        self._sizes: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._picking: Counter[str] = Counter()  # items, by how their policy picks Dataplanes
        # These two depend on the members, and are counted again after those have changed.
        self._records: Counter[int] = Counter()  # of one class, by how many Gateways get them
        self._comparisons = 0
        self._is_stale = False

    @property
    def is_empty(self) -> bool:
        return not (self.selectors or self._features)

    @property
    def total(self) -> int:
        if not self.selectors:
            return 0
        self._recount()
        classes = max(1, self._gateways.class_count)
        records = _CLASS_COST * (classes - 1) + sum(
            count * min(classes, max(1, gateways)) for gateways, count in self._records.items()
        )
        size = 1 + sum(max(sizes, default=0) for sizes in self._sizes.values()) // _SIZE_STEP
        # Bare and named references together are ordered pair by pair.
        is_circular = self._picking["bare"] and self._picking["name"]
        ordering = self._picking.total() ** 2 if is_circular else 0
        return records * size + (self._comparisons + ordering) // _COMPARISONS_FOR_ONE

    def count(self, demand: Demand, step: int) -> None:
        self._recount()
        selector = demand.proxies
        if selector not in self.selectors:
            self._gateways.hold(selector)
            self._comparisons += self._comparisons_of(selector)
        _count(self.selectors, selector, step)
        _count(self._reach, selector, step * demand.reach)
        for anchor in demand.anchors:
            _count(self._anchors, (selector, anchor), step)
        records = demand.reach + sum(self._features[anchor] for anchor in demand.anchors)
        _count(self._records, self._gateways.population(selector), step * records)
        _count(self._sizes[demand.type], demand.largest // 64 * 64, step)
        if selector.kind == "Dataplane":
            way = "name" if selector.identity else "labels" if selector.labels else "bare"
            self._picking[way] += step * max(1, demand.items)
        if selector not in self.selectors:
            self._gateways.release(selector)
            self._comparisons -= self._comparisons_of(selector)
        self._gateways.take_moves()

    def replace_member(self, key: Key, old: MeshResource | None, new: MeshResource | None) -> None:
        """Counts a proxy or a destination."""
        for member, step in ((old, -1), (new, +1)):
            for feature in set(map(hash, features(member))) if member else ():
                _count(self._features, feature, step)
        if key.kind == GATEWAY.token and isinstance(new, Proxy):
            self._gateways.put(key, new)
        else:
            self._gateways.remove(key)
        self._gateways.take_moves()
        self._is_stale = True

    def _recount(self) -> None:
        if self._is_stale:
            self._is_stale = False
            self._comparisons = sum(map(self._comparisons_of, self.selectors))
            self._records.clear()
            for selector, reach in self._reach.items():
                self._records[self._gateways.population(selector)] += reach
            for (selector, anchor), items in self._anchors.items():
                self._records[self._gateways.population(selector)] += items * self._features[anchor]

    def _comparisons_of(self, selector: ProxySelector) -> int:
        fixed = _SELECTOR_COST * _breadth(selector) * _COMPARISONS_FOR_ONE
        return fixed + self._features[hash(selector.anchor)]


def _breadth(selector: ProxySelector | DestinationSelector) -> int:
    is_broad = selector.anchor in (("Dataplane", selector.mesh), (selector.kind, selector.mesh))
    return _BROAD_FACTOR if is_broad else 1


def _count(counter: Counter[Any], key: Hashable, step: int) -> None:
    counter[key] += step
    if not counter[key]:
        del counter[key]
