"""Each user's share of time and of buffer space."""

import math
from collections.abc import Hashable, Iterable

from holdshort.contracts.keys import Key

_RECENT_SECONDS = 1
_SWEEP_SECONDS = 60
_UNFAIR = 1.25


class RateLimit:
    """A token bucket for each owner, which lets it spend `share` of the time that passes."""

    def __init__(self, share: float, burst_seconds: float) -> None:
        self._share = share
        self._credit = burst_seconds / share
        self._paid_at: dict[Hashable, float] = {}
        self._sweep_at = -math.inf

    def delay(self, owner: Hashable, now: float) -> float:
        """How long the owner has to wait before it spends more."""
        return max(self._paid_at.get(owner, now) - self._credit - now, 0)

    def charge(self, owner: Hashable, seconds: float, now: float) -> None:
        if now >= self._sweep_at:
            self._paid_at = {one: at for one, at in self._paid_at.items() if at > now}
            self._sweep_at = now + _SWEEP_SECONDS
        self._paid_at[owner] = max(self._paid_at.get(owner, now), now) + seconds / self._share


class Contention:
    """Tells whether anybody else has wanted a resource in the last second."""

    def __init__(self) -> None:
        self._last: Hashable = None
        self._last_at = self._another_at = -math.inf

    def note(self, owner: Hashable, now: float) -> bool:
        """Notes that the owner wants it, and returns whether it is contended."""
        if owner != self._last:
            self._last, self._another_at = owner, self._last_at
        self._last_at = now
        return now - self._another_at < _RECENT_SECONDS


class BufferLimits:
    """Bytes that bundles hold. Each namespace may have `assured`, however full the others are."""

    def __init__(self, *, bundle: int, namespace: int, total: int, assured: int) -> None:
        self._limits = bundle, namespace, total, assured
        self._by_bundle: dict[Key, int] = {}
        self._by_namespace: dict[str, int] = {}
        self._total = 0

    def take(self, key: Key, size: int) -> bool:
        for_bundle, for_namespace, for_all, assured = self._limits
        bundle = self._by_bundle.get(key, 0) + size
        namespace = self._by_namespace.get(key.namespace, 0) + size
        total = self._total + size
        if bundle > for_bundle or namespace > (for_namespace if total <= for_all else assured):
            return False
        self._by_bundle[key], self._by_namespace[key.namespace] = bundle, namespace
        self._total = total
        return True

    def release(self, key: Key, size: int) -> None:
        self._total -= size
        if left := self._by_bundle.pop(key, 0) - size:
            self._by_bundle[key] = left
        if left := self._by_namespace.pop(key.namespace, 0) - size:
            self._by_namespace[key.namespace] = left


def greediest(demands: Iterable[tuple[str, float]], fair: float) -> str | None:
    """The namespace that asks for the most in all, if that is unfair and another asks too."""
    totals: dict[str, float] = {}
    for namespace, demand in demands:
        if demand:
            totals[namespace] = totals.get(namespace, 0) + demand
    if len(totals) < 2 or max(totals.values()) <= fair * _UNFAIR:
        return None
    return max(totals, key=totals.__getitem__)
