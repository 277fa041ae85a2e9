"""The quota of rule cost: which revision of each policy is in effect.

Policies get room in the order of their creation, which is stored, so a restart decides the same.
An edit only gets the room that is free, and until then the revision before it stays.
"""

from collections.abc import Iterable, Iterator, Mapping

from holdshort.contracts.keys import Key
from holdshort.contracts.quotas import Limits, Quota, QuotaUse, exceeded, uses
from holdshort.rules_compiler.core.cost import Cost, Demand
from holdshort.rules_compiler.core.resources import MeshResource
from holdshort.rules_compiler.core.selectors import ProxySelector

DEFAULT_QUOTA = 100_000

_MAX_REFUSALS = 64  # after so many, a namespace's newer policies are refused untried
_NO_ROOM = (
    "the rules of all namespaces nearly fill their store, and those of {} are among the largest; "
    "delete or shrink something"
)


class _Account:
    """One namespace."""

    def __init__(self, namespace: str, limit: int) -> None:
        self.cost = Cost()
        self.admitted: dict[Key, Demand] = {}
        self.waiting: dict[Key, Demand] = {}  # the latest revisions that are not admitted
        self.refusals: dict[Key, str] = {}
        self.ceiling: int | None = None  # in place of the limit, while the store is short of room
        # As of the last commit: the cost, and the revisions that edits have replaced since.
        self.committed_cost = 0
        self.replaced: dict[Key, Demand] = {}
        self._namespace = namespace
        self._limit = limit

    @property
    def limit(self) -> int:
        return self._limit if self.ceiling is None else self.ceiling

    def settle(self) -> None:
        self.refusals.clear()
        self._admit_edits()
        unplaced = self.waiting.keys() - self.admitted.keys()
        if unplaced or self.cost.total > self.limit:
            self._admit_oldest(unplaced)
        self._admit_edits()

    def undo_edits(self) -> None:
        while self.replaced:
            key, earlier = self.replaced.popitem()
            if key in self.admitted:
                self.waiting.setdefault(key, self.admitted[key])
                self.put(key, earlier)

    def put(self, key: Key, demand: Demand | None) -> Demand | None:
        """Returns the revision that it replaces."""
        old = self.admitted.pop(key, None)
        if demand:
            self.admitted[key] = demand
            self.cost.count(demand, +1)
        if old:
            self.cost.count(old, -1)
        return old

    def _admit_edits(self) -> None:
        for key in sorted(self.waiting.keys() & self.admitted.keys(), key=self._rank):
            earlier = self.admitted[key]
            if self._try(key, self.waiting[key]):
                self.replaced.setdefault(key, earlier)

    def _admit_oldest(self, unplaced: set[Key]) -> None:
        """Takes out the policies that may have to yield, and then fills the room by age."""
        first = min(map(self._rank, unplaced), default=None)
        newest_last, lifted = sorted(self.admitted, key=self._rank), {}
        while newest_last and (
            (first and self._rank(newest_last[-1]) > first) or self.cost.total > self.limit
        ):
            key = newest_last.pop()
            lifted[key] = self.admitted[key]
            self.waiting.setdefault(key, lifted[key])
            self.put(key, None)
        refused = 0
        for key in sorted(unplaced | lifted.keys(), key=self._rank):
            if refused == _MAX_REFUSALS:
                self.refusals[key] = f"{refused} older policies exceed the quota {Quota.RULE_COST}"
            elif not (key in lifted and self._try(key, lifted[key])):
                refused += not self._try(key, self.waiting[key])

    def _try(self, key: Key, demand: Demand) -> bool:
        used = self.cost.total
        old = self.put(key, demand)
        if (needed := self.cost.total) <= max(self.limit, used):
            if self.waiting[key] is demand:
                del self.waiting[key]
            return True
        self.put(key, old)
        self.refusals[key] = (
            exceeded(Quota.RULE_COST, self._namespace, needed - used, used, self._limit)
            if needed > self._limit
            else _NO_ROOM.format(self._namespace)
        )
        return False

    def _rank(self, key: Key) -> tuple[int, str]:
        return (self.waiting.get(key) or self.admitted[key]).created, str(key)


class RuleQuota:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._accounts: dict[str, _Account] = {}
        self._unsettled: set[str] = set()
        self._uncommitted: set[str] = set()
        self._restricted: set[str] = set()

    def request(self, key: Key, demand: Demand) -> None:
        account = self._changing(key.namespace)
        account.waiting[key] = demand
        account.ceiling = None

    def release(self, key: Key) -> None:
        account = self._changing(key.namespace)
        account.waiting.pop(key, None)
        account.replaced.pop(key, None)
        account.put(key, None)
        account.ceiling = None

    def replace_member(self, key: Key, old: MeshResource | None, new: MeshResource | None) -> None:
        if old != new:
            self._changing(key.namespace).cost.replace_member(key, old, new)

    def settle(self) -> Iterator[tuple[Key, Demand | None]]:
        """Yields what is now in effect of each policy that waited, or that has to wait now."""
        while self._unsettled:
            account = self._accounts[self._unsettled.pop()]
            waited = set(account.waiting)
            account.settle()
            for key in waited | account.waiting.keys():
                yield key, account.admitted.get(key)

    def commit(self) -> None:
        """What has been settled is going to be stored."""
        while self._uncommitted:
            account = self._accounts[namespace := self._uncommitted.pop()]
            account.committed_cost = account.cost.total
            account.replaced.clear()
            if account.cost.is_empty and not account.waiting:
                del self._accounts[namespace]

    def grown(self) -> set[str]:
        """The namespaces that cost more than at the last commit."""
        return {n for n in self._uncommitted if self.cost_of(n) > self._accounts[n].committed_cost}

    def restrict(self, namespace: str) -> None:
        """Takes back what the namespace has just gained, or else a quarter of its cost."""
        account = self._changing(namespace)
        cost, before = account.cost.total, account.committed_cost
        account.ceiling = before if 0 < before < cost else cost * 3 // 4
        account.undo_edits()
        self._restricted.add(namespace)

    def lift_restrictions(self) -> None:
        while self._restricted:
            self._changing(self._restricted.pop()).ceiling = None

    def refusal(self, key: Key) -> tuple[int, str] | None:
        """The revision that is not in effect, and why."""
        account = self._accounts.get(key.namespace)
        if account and key in account.waiting and key in account.refusals:
            return account.waiting[key].revision, account.refusals[key]
        return None

    def selectors(self) -> Mapping[str, Iterable[ProxySelector]]:
        """Of each namespace that has a policy in effect."""
        return {n: a.cost.selectors for n, a in self._accounts.items() if a.admitted}

    def cost_of(self, namespace: str) -> int:
        return account.cost.total if (account := self._accounts.get(namespace)) else 0

    def uses(self, namespace: str | None) -> Iterator[QuotaUse]:
        used = {name: account.cost.total for name, account in self._accounts.items()}
        return uses(Quota.RULE_COST, self._limits, used, namespace)

    def _changing(self, namespace: str) -> _Account:
        if namespace not in self._accounts:
            self._accounts[namespace] = _Account(namespace, self._limits.of(namespace))
        self._unsettled.add(namespace)
        self._uncommitted.add(namespace)
        return self._accounts[namespace]
