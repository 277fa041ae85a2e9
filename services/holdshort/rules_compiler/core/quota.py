"""The quota of rule cost, which bounds the work and the records that a namespace's policies cause.

The cost is an estimate from the namespace's own documents, so it is known before the work is done,
and nothing that another namespace applies can change it.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, Self

import msgspec
from msgspec import Struct

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds import kuma
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.kinds.kuma.confs import CONFS
from holdshort.contracts.quotas import Limits, Quota, QuotaUse, exceeded, uses
from holdshort.rules_compiler.core.resources import MeshResource, Policy
from holdshort.rules_compiler.core.selectors import DestinationSelector, ProxySelector, features

DEFAULT_QUOTA = 25_000

# The fixed costs stand for what other namespaces have, which is not counted.
_CLASS_COST = 500
_MESH_ITEM_COST = 10
_LABELS_ITEM_COST = 50
_SELECTOR_COST = 5
_BROAD_FACTOR = 10  # for a selector that has to be tried on everything in the mesh
_SIZE_STEP = 512
_PAIRS_FOR_ONE = 20
_MAX_FAILED_RETRIES = 64


class Demand(Struct, frozen=True, gc=False):
    """One revision of a policy, with what its cost follows from."""

    revision: int
    document: bytes
    type: str
    items: int
    reach: int  # the fixed costs of its items
    anchors: tuple[int, ...]  # of the items that select by labels, hashed
    largest: int  # the size of its largest conf that is sent to proxies
    proxies: ProxySelector

    @classmethod
    def of(cls, policy: Policy, revision: int, document: Any) -> Self:
        reach, anchors, largest = 0, [], 0
        for item in policy.spec.to:
            selector = DestinationSelector.of(policy, item.target_ref)
            if selector.kind == "Mesh":
                reach += _MESH_ITEM_COST
            elif selector.identity:
                reach += 1
            else:
                anchors.append(hash(selector.anchor))
                is_named = kuma.DISPLAY_NAME in dict(selector.labels)
                reach += 1 if is_named else _LABELS_ITEM_COST * _breadth(selector)
            if policy.kind in CONFS:
                largest = max(largest, len(msgspec.json.encode(item.default)))
        return cls(
            revision,
            bytes(memoryview(msgspec.json.encode(document))),  # a copy has no spare room
            policy.kind,
            len(policy.spec.to),
            reach,
            tuple(anchors),
            largest,
            ProxySelector.of(policy),
        )


class _Pairs:
    """Counts the pairs of a selector and a member that has the selector's anchor."""

    def __init__(self) -> None:
        self.total = 0
        self._anchors: Counter[int] = Counter()
        self._features: Counter[int] = Counter()

    def count_anchor(self, anchor: int, step: int) -> None:
        _count(self._anchors, anchor, step)
        self.total += step * self._features[anchor]

    def count_member(self, member: MeshResource, step: int) -> None:
        for feature in set(map(hash, features(member))):
            _count(self._features, feature, step)
            self.total += step * self._anchors[feature]


class _Account:
    """One namespace."""

    def __init__(self) -> None:
        self.admitted: dict[Key, Demand] = {}  # oldest first
        self.refused: dict[Key, Demand] = {}
        self.members = 0
        self.gateways = 0
        self.destinations = _Pairs()
        self.proxies = _Pairs()
        self._reach = 0
        self._selectors: Counter[ProxySelector] = Counter()
        self._selector_cost = 0
        self._sizes: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._picking: Counter[str] = Counter()  # items, by how their policy picks Dataplanes

    @property
    def cost(self) -> int:
        if not self._selectors:
            return 0
        classes = max(1, min(self.gateways, 2 ** min(len(self._selectors), 20) - 1))
        records = _CLASS_COST + self._reach + self.destinations.total
        size = 1 + sum(max(sizes, default=0) for sizes in self._sizes.values()) // _SIZE_STEP
        # Bare and named references together are ordered pair by pair.
        is_circular = self._picking["bare"] and self._picking["name"]
        ordering = self._picking.total() ** 2 // _PAIRS_FOR_ONE if is_circular else 0
        return classes * records * size + self._selector_cost + self.proxies.total + ordering

    def count(self, demand: Demand, step: int) -> None:
        self._reach += step * demand.reach
        for anchor in demand.anchors:
            self.destinations.count_anchor(anchor, step)
        _count(self._sizes[demand.type], demand.largest // 64 * 64, step)
        selector = demand.proxies
        if 0 in (self._selectors[selector], self._selectors[selector] + step):
            self._selector_cost += step * _SELECTOR_COST * _breadth(selector)
            self.proxies.count_anchor(hash(selector.anchor), step)
        _count(self._selectors, selector, step)
        if selector.kind == "Dataplane":
            way = "name" if selector.identity else "labels" if selector.labels else "bare"
            self._picking[way] += step * max(1, demand.items)


class RuleQuota:
    """Decides which policies are in effect. Past the quota, a namespace's newest are not."""

    def __init__(self, limits: Limits) -> None:
        self.refusals: dict[Key, tuple[int, str]] = {}  # each one's revision, and why
        self._limits = limits
        self._accounts: defaultdict[str, _Account] = defaultdict(_Account)
        self._freed: set[str] = set()

    def admit(self, key: Key, demand: Demand) -> bool:
        """Any earlier revision must have been released."""
        account = self._accounts[key.namespace]
        account.count(demand, +1)
        account.admitted[key] = demand
        if account.cost > self._limits.of(key.namespace):
            self._refuse_newest(account)
            return False
        account.refused.pop(key, None)
        self.refusals.pop(key, None)
        return True

    def release(self, key: Key) -> None:
        if account := self._accounts.get(key.namespace):
            self.refusals.pop(key, None)
            account.refused.pop(key, None)
            if demand := account.admitted.pop(key, None):
                account.count(demand, -1)
            self._freed.add(key.namespace)

    def replace_member(
        self, key: Key, old: MeshResource | None, new: MeshResource | None
    ) -> list[Key]:
        """Counts a proxy or a destination. Returns the policies that no longer fit."""
        account = self._accounts[key.namespace]
        before = account.cost
        for member, step in ((old, -1), (new, +1)):
            if member:
                pairs = account.proxies if member.kind == "Dataplane" else account.destinations
                pairs.count_member(member, step)
                account.members += step
                account.gateways += step * (key.kind == GATEWAY.token)
        if new is None or account.cost < before:
            self._freed.add(key.namespace)
        evicted = []
        while account.cost > self._limits.of(key.namespace):
            evicted.append(self._refuse_newest(account))
        return evicted

    def readmit(self) -> Iterator[tuple[Key, Demand]]:
        """Yields the refused policies that fit now."""
        while self._freed:
            account, failures = self._accounts[namespace := self._freed.pop()], 0
            for key, demand in list(account.refused.items()):
                if self.admit(key, demand):
                    yield key, demand
                elif (failures := failures + 1) == _MAX_FAILED_RETRIES:
                    break
            if not (account.members or account.admitted or account.refused):
                del self._accounts[namespace]

    def cost_of(self, namespace: str) -> int:
        return account.cost if (account := self._accounts.get(namespace)) else 0

    def uses(self, namespace: str | None) -> Iterator[QuotaUse]:
        used = {name: account.cost for name, account in self._accounts.items()}
        return uses(Quota.RULE_COST, self._limits, used, namespace)

    def _refuse_newest(self, account: _Account) -> Key:
        with_it = account.cost
        key, demand = account.admitted.popitem()
        account.count(demand, -1)
        account.refused[key] = demand
        used, limit = account.cost, self._limits.of(key.namespace)
        why = exceeded(Quota.RULE_COST, key.namespace, with_it - used, used, limit)
        self.refusals[key] = demand.revision, f"it is not in effect: {why}"
        return key


def _breadth(selector: ProxySelector | DestinationSelector) -> int:
    return (
        _BROAD_FACTOR
        if selector.anchor in (("Dataplane", selector.mesh), (selector.kind, selector.mesh))
        else 1
    )


def _count(counter: Counter[Any], key: Hashable, step: int) -> None:
    counter[key] += step
    if not counter[key]:
        del counter[key]
