"""Liveness of peers: heartbeats that expire after a TTL.

Nothing here reads a clock. The caller passes the time, and so chooses whom an outage counts
against: by the bus's timestamps a replay renews nothing, and by an `EchoClock` no time passes
while the caller itself is cut off.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from holdshort.contracts.health import HEARTBEAT_SECONDS, Report, State
from holdshort.contracts.keys import Instance


@dataclass(slots=True)
class Heartbeat:
    """An instance's last sign of life."""

    ttl: float
    deadline: float  # when it expires or, once it is not live, when it did
    live: bool = True
    boot: str | None = None
    counter: int | None = None
    previous_boot: str | None = None
    had_grace: bool = False

    @classmethod
    def of(cls, report: Report, at: float, previous: Self | None = None) -> Self:
        """A report with a TTL of 0 never expires, and one that says `gone` is never live."""
        live = report.state is not State.GONE
        deadline = at + ((report.ttl or math.inf) if live else 0)
        heartbeat = cls(report.ttl, deadline, live, report.boot, report.counter)
        if previous:
            restarted = previous.boot != report.boot
            heartbeat.previous_boot = previous.boot if restarted else previous.previous_boot
        return heartbeat

    def supersedes(self, report: Report) -> bool:
        """Whether the report is a replay, or a late one from this boot or the one before."""
        if report.boot is None:
            return False
        if report.boot != self.boot:
            return self.live and report.boot == self.previous_boot
        if report.counter is None or self.counter is None:
            return False
        return report.counter <= self.counter

    def expire(self, now: float) -> bool:
        """Returns True once, when the deadline has been reached."""
        if not self.live or now < self.deadline:
            return False
        self.live = False
        return True

    def grant_grace(self, now: float, longest: float) -> None:
        """Allows up to one more TTL, after an outage of the observer's own.

        It does so only once, or repeated outages would keep a dead instance alive.
        """
        deadline = now + min(self.ttl, longest)
        if self.live and not self.had_grace and deadline > self.deadline:
            self.deadline, self.had_grace = deadline, True


class LiveInstances:
    """The instances whose heartbeats have not expired. It keeps nothing of the others."""

    def __init__(self) -> None:
        self._heartbeats: dict[Instance, Heartbeat] = {}

    def __contains__(self, instance: Instance) -> bool:
        return instance in self._heartbeats

    def __iter__(self) -> Iterator[Instance]:
        return iter(self._heartbeats)

    @property
    def next_deadline(self) -> float:
        return min((one.deadline for one in self._heartbeats.values()), default=math.inf)

    def renew(self, instance: Instance, now: float, seconds: float) -> bool:
        """Keeps the instance for that long from now. Returns whether it is new, or back."""
        is_new = instance not in self._heartbeats
        self._heartbeats[instance] = Heartbeat(seconds, now + seconds)
        return is_new

    def expire(self, now: float) -> list[Instance]:
        """Removes and returns the instances whose deadline has been reached."""
        expired = [instance for instance, one in self._heartbeats.items() if one.expire(now)]
        for instance in expired:
            del self._heartbeats[instance]
        return expired


class EchoClock:
    """A clock that advances only as a process's own heartbeats come back from the bus.

    It moves at most one heartbeat interval at a time and never backwards, so an outage of the
    bus, a freeze of this process or a jump of the server's clock counts against no peer.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self._echoed_at: float | None = None

    def advance(self, stored_at: float) -> None:
        if self._echoed_at is not None:
            self.now += min(max(stored_at - self._echoed_at, 0), HEARTBEAT_SECONDS)
        self._echoed_at = stored_at
