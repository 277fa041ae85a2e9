"""The arithmetic by which a service shares its time among namespaces."""

import math
from collections.abc import Hashable

_RECENT_SECONDS = 1
_SWEEP_SECONDS = 60


class TokenBuckets:
    """One for each owner, which lets it spend `share` of the time that passes."""

    def __init__(self, share: float, burst_seconds: float, longest_delay: float = math.inf) -> None:
        """A debt that would take longer than `longest_delay` to wait off is cut to that."""
        self._share = share
        self._credit = burst_seconds / share
        self._longest_delay = longest_delay
        self._full_at: dict[Hashable, float] = {}
        self._sweep_at = -math.inf

    def left(self, owner: Hashable, now: float) -> float:
        """The seconds that the owner may spend at once. Negative for one that is in debt."""
        return (self._credit - max(self._full_at.get(owner, now) - now, 0)) * self._share

    def ready_at(self, owner: Hashable) -> float:
        """When the owner is out of debt, which may be in the past."""
        return self._full_at.get(owner, 0) - self._credit

    def delay(self, owner: Hashable, now: float) -> float:
        """How long the owner has to wait before it spends more."""
        return max(self.ready_at(owner) - now, 0)

    def charge(self, owner: Hashable, seconds: float, now: float) -> None:
        if now >= self._sweep_at:
            self._full_at = {one: at for one, at in self._full_at.items() if at > now}
            self._sweep_at = now + _SWEEP_SECONDS
        full_at = max(self._full_at.get(owner, now), now) + seconds / self._share
        self._full_at[owner] = min(full_at, now + self._credit + self._longest_delay)


class Contention:
    """Tells whether anybody else has wanted a resource in the last second."""

    def __init__(self) -> None:
        self._last: Hashable = None
        self._last_at = self._another_at = -math.inf

    def has_rival(self, owner: Hashable, now: float) -> bool:
        return now - (self._another_at if owner == self._last else self._last_at) < _RECENT_SECONDS

    def note(self, owner: Hashable, now: float) -> bool:
        """Notes that the owner wants it, and returns whether it has a rival."""
        if owner != self._last:
            self._last, self._another_at = owner, self._last_at
        self._last_at = now
        return self.has_rival(owner, now)
