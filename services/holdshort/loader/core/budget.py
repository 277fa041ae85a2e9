"""The memory budget of all OPA processes, and each namespace's quota of it.

A bundle is admitted at its measured size, and reserves half as much again to grow into. A
namespace also reserves a second copy of its largest bundle, as it activates one at a time. So an
update that stays within its bundle's reservation needs nothing that anybody else could take.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from holdshort.contracts import quotas
from holdshort.contracts.keys import Key
from holdshort.contracts.quotas import Limits, Quota, QuotaUse, uses
from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.core.failures import MIB, BundleError

_GROWTH = 1.5
_TOLERATED = 256 * MIB  # beyond the reservations: a burst of requests leaves garbage for a while


@dataclass(eq=False)
class Footprint:
    """The bytes that one OPA process takes."""

    key: Key
    size: int = 0
    is_serving: bool = False  # and not loading or draining


class NoRoomError(BundleError):
    def __init__(self, reason: Reason, message: str, size: int) -> None:
        super().__init__(reason, message)
        self.size = size

    def detached(self) -> "NoRoomError":
        return NoRoomError(self.reason, self.message, self.size)


class Budget:
    def __init__(self, total: int, quota_mib: Limits) -> None:
        self.total = total
        self.footprints: set[Footprint] = set()
        self._quota_mib = quota_mib
        self._admitted: dict[Key, int] = {}

    @property
    def taken(self) -> int:
        return _uses(self._admitted, self.footprints).total()

    def quota_uses(self, namespace: str | None) -> Iterator[QuotaUse]:
        used = {name: _mib(size) for name, size in _uses(self._admitted, self.footprints).items()}
        return uses(Quota.POLICY_MIB, self._quota_mib, used, namespace)

    def reserve(self, key: Key, admitted: int) -> None:
        """Takes what `admit` returned, in this run or an earlier one. It is never refused."""
        self._admitted[key] = admitted

    def release(self, key: Key) -> None:
        self._admitted.pop(key, None)

    def admit(self, new: Footprint) -> int:
        """The size to reserve if this became its bundle's process. Raises NoRoomError."""
        key, namespace = new.key, new.key.namespace
        others = [one for one in self.footprints if one is not new]
        before = _uses(self._admitted, others)
        after = _uses(self._admitted | {key: new.size}, (one for one in others if one.key != key))
        quota = self._quota_mib.of(namespace)
        if after[namespace] <= quota * MIB and after.total() <= self.total:
            return new.size
        # The reservation does not move with such an update, or a series would grow without end.
        if new.size <= (admitted := self._admitted.get(key, 0)) * _GROWTH:
            return admitted if new.size * _GROWTH > admitted else new.size
        needed = _mib(after[namespace] - before[namespace])
        if after[namespace] > quota * MIB:
            used = _mib(before[namespace])
            message = quotas.exceeded(Quota.POLICY_MIB, namespace, needed, used, quota)
            raise NoRoomError(Reason.QUOTA_EXCEEDED, message, new.size)
        raise self._over_budget(needed, before.total(), new.size)

    def readmit(self, cached: Footprint) -> None:
        """A cached copy is refused only if the processes themselves would pass the budget."""
        taken = sum(one.size for one in self.footprints if one is not cached)
        if taken + cached.size > self.total:
            raise self._over_budget(_mib(cached.size), taken, cached.size)

    def to_restart(self) -> Footprint | None:
        """The process that has grown the most, in a namespace whose growth breaks a limit."""
        growth = {
            one: excess
            for one in self.footprints
            if one.is_serving and (excess := one.size - _reserved(self._admitted, one.key)) > 0
        }
        grown: Counter[str] = Counter()
        for one, excess in growth.items():
            grown[one.key.namespace] += excess
        if grown.total() <= _TOLERATED:
            return None
        uses = _uses(self._admitted, self.footprints)
        for name, excess in grown.most_common():
            is_over_quota = excess > _TOLERATED and uses[name] > self._quota_mib.of(name) * MIB
            if is_over_quota or uses.total() > self.total:
                own = (one for one in growth if one.key.namespace == name)
                return max(own, key=growth.__getitem__)
        return None

    def _over_budget(self, needed_mib: int, taken: int, size: int) -> NoRoomError:
        message = (
            f"the bundle needs at least {needed_mib} MiB more, and {_mib(taken)} of "
            f"{_mib(self.total)} MiB are taken; shrink it, or raise --memory-budget-mib"
        )
        return NoRoomError(Reason.OVER_BUDGET, message, size)


def _uses(admitted: Mapping[Key, int], footprints: Iterable[Footprint]) -> Counter[str]:
    """What each namespace has reserved, or takes where that is more."""
    held = {key: _reserved(admitted, key) for key in admitted}
    second_copies: Counter[str] = Counter()
    for key, size in held.items():
        second_copies[key.namespace] = max(second_copies[key.namespace], size)
    in_transit: Counter[str] = Counter()
    for one in footprints:
        if one.is_serving:
            held[one.key] = max(held.get(one.key, 0), one.size)
        else:
            in_transit[one.key.namespace] += one.size
    uses = second_copies | in_transit
    for key, size in held.items():
        uses[key.namespace] += size
    return uses


def _reserved(admitted: Mapping[Key, int], key: Key) -> int:
    return int(admitted.get(key, 0) * _GROWTH)


def _mib(size: int) -> int:
    return math.ceil(size / MIB)
