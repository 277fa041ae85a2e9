"""The components: what each instance last reported, and what its replicas come to together.

Times are seconds on the bus's clock, so that replaying a report does not renew it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from holdshort.contracts.health import Report, State
from holdshort.contracts.keys import Instance
from holdshort.contracts.reasons.health import HealthReason
from holdshort.health_aggregator.core.declarations import Declarations, Expectation
from holdshort.health_aggregator.core.status import OK, SEVERITY, Status

MAX_COMPONENTS = 256
MAX_INSTANCES = 128  # of one component


class Standing(Enum):
    """How far an instance's word on a resource can be trusted."""

    READY = auto()
    UNREADY = auto()  # it is running, and says that it is not ready
    SILENT = auto()  # it is stale or stopped, or has never reported
    REPLACED = auto()  # it is silent, and another instance is ready


class RefusedReportError(Exception):
    """The report changed nothing. `outcome` is a word for the metrics."""

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


@dataclass(slots=True)
class Replica:
    status: Status
    ttl: float
    due: float  # when it goes stale; once it is silent, when it became so
    live: bool
    boot: str | None
    counter: int | None
    previous_boot: str | None = None
    excused: bool = False

    def is_newer_than(self, report: Report) -> bool:
        if report.boot is None:
            return False
        if report.boot != self.boot:
            return self.live and report.boot == self.previous_boot
        if report.counter is None or self.counter is None:
            return False
        return report.counter <= self.counter


@dataclass(slots=True)
class Member:
    """One component."""

    name: str
    expected: Expectation
    declared: bool
    status: Status
    replicas: dict[str, Replica] = field(default_factory=dict)
    standings: dict[str, Standing] = field(default_factory=dict)
    fell: bool = False  # it was ready, and has not recovered yet
    held_until: float | None = None

    @property
    def has_ready_replica(self) -> bool:
        return Standing.READY in self.standings.values()


class Roster:
    """`changed` gets the name of a component whose verdict differs. `shifted` gets one whose
    resources need another look."""

    def __init__(
        self,
        declarations: Declarations,
        recovery_hold: float,
        forget_after: float,
        changed: Callable[[str], object],
        shifted: Callable[[str], object],
    ) -> None:
        self.members = {
            name: Member(name, expected, True, _missing(name))
            for name, expected in declarations.components.items()
        }
        self._recovery_hold = recovery_hold
        self._forget_after = forget_after
        self._changed = changed
        self._shifted = shifted
        self._evicted: list[Instance] = []

    def status(self, name: str) -> Status:
        return member.status if (member := self.members.get(name)) else _missing(name)

    def standing(self, instance: Instance) -> Standing:
        if (member := self.members.get(instance.component)) is None:
            return Standing.SILENT
        if standing := member.standings.get(instance.name):
            return standing
        return Standing.REPLACED if member.has_ready_replica else Standing.SILENT

    def take(self, instance: Instance, report: Report, stored_at: float, now: float) -> None:
        """Raises RefusedReportError for one that is late, or over a limit."""
        member = self._admit(instance)
        held = member.replicas.get(instance.name)
        if held and held.is_newer_than(report):
            raise RefusedReportError("late", "a newer report has already arrived")
        status = Status.said(instance, report.state, report.reason, report.message)
        live = report.state is not State.GONE
        due = stored_at + ((report.ttl or math.inf) if live else 0)
        replica = Replica(status, report.ttl, due, live, report.boot, report.counter)
        if held:
            replica.previous_boot = held.previous_boot if held.boot == report.boot else held.boot
        member.replicas[instance.name] = replica
        _expire(instance, replica, now)
        if held is None or (held.status, held.live) != (replica.status, replica.live):
            self._refold(member, now)

    def excuse(self, now: float, longest: float) -> None:
        """After an outage of our own, gives each live instance up to one more TTL to be heard.

        A report is excused once, or repeated outages would keep a dead instance alive.
        """
        for member in self.members.values():
            for replica in member.replicas.values():
                due = now + min(replica.ttl, longest)
                if replica.live and not replica.excused and due > replica.due:
                    replica.due, replica.excused = due, True

    def tick(self, now: float) -> list[Instance]:
        """Ages the reports, and ends holds. Returns the instances that it has forgotten."""
        forgotten, self._evicted = self._evicted, []
        for member in list(self.members.values()):
            expired = [
                _expire(Instance(member.name, name), replica, now)
                for name, replica in member.replicas.items()
                if replica.due <= now
            ]
            leaving = list(self._forgettable(member, now))
            for name in leaving:
                del member.replicas[name]
                forgotten.append(Instance(member.name, name))
            if leaving and not (member.replicas or member.declared):
                del self.members[member.name]
                self._changed(member.name)
                self._shifted(member.name)
            elif any(expired) or leaving or member.held_until is not None:
                self._refold(member, now, force=any(expired) or bool(leaving))
        return forgotten

    def _forgettable(self, member: Member, now: float) -> Iterator[str]:
        # A failure that nothing has made good stays in view, or time alone would turn it green.
        for name, replica in member.replicas.items():
            if not replica.live and replica.due + self._forget_after <= now:
                stopped = replica.status.state is State.GONE and not member.declared
                if stopped or any(_outlasts(other, replica) for other in member.replicas.values()):
                    yield name

    def _admit(self, instance: Instance) -> Member:
        name = instance.component
        if name not in self.members:
            if len(self.members) >= MAX_COMPONENTS:
                raise RefusedReportError("over_limit", f"there are {MAX_COMPONENTS} components")
            self.members[name] = Member(name, Expectation(), False, _missing(name))
        member = self.members[name]
        if instance.name not in member.replicas and len(member.replicas) >= MAX_INSTANCES:
            silent = [other for other, replica in member.replicas.items() if not replica.live]
            if not silent:
                raise RefusedReportError("over_limit", f"{name} has {MAX_INSTANCES} instances")
            del member.replicas[silent[0]]
            self._evicted.append(Instance(name, silent[0]))
        return member

    def _refold(self, member: Member, now: float, force: bool = True) -> None:
        status = self._hold(member, _fold(member), now)
        standings = {
            name: Standing.READY if replica.status.ready else Standing.UNREADY
            for name, replica in member.replicas.items()
            if replica.live
        }
        before = member.status
        # While it is not ready its explanation is part of its resources' verdicts.
        explains = status != before and not (status.ready and before.ready)
        shifted = explains or standings != member.standings
        member.status, member.standings = status, standings
        if force or status != before:
            self._changed(member.name)
        if shifted:
            self._shifted(member.name)

    def _hold(self, member: Member, status: Status, now: float) -> Status:
        """Worsens at once, and recovers only after staying ready for the hold."""
        if not status.ready:
            member.fell = (member.fell or member.status.ready) and status.state is not State.GONE
            member.held_until = None
        elif member.fell:
            if member.held_until is None:
                member.held_until = now + self._recovery_hold
            if now < member.held_until:
                message = f"ready again; it counts once that has lasted {self._recovery_hold:g} s"
                return Status(State.NOT_READY, HealthReason.RECOVERING, message)
            member.fell, member.held_until = False, None
        return status


def _outlasts(one: Replica, other: Replica) -> bool:
    return one.live or one.due > other.due


def _expire(instance: Instance, replica: Replica, now: float) -> bool:
    if not replica.live or now < replica.due:
        return False
    message = f"{instance} has not reported for over {replica.ttl:g} s; check that it is running"
    replica.status, replica.live = Status(State.ERROR, HealthReason.STALE, message), False
    return True


def _fold(member: Member) -> Status:
    replicas = list(member.replicas.values())
    if not replicas:
        return _missing(member.name)
    present = [replica for replica in replicas if replica.status.state is not State.GONE]
    if not present:
        return replicas[-1].status
    # A running instance explains more than the dead one whose place it is taking.
    worst = max(
        present,
        key=lambda r: (r.status.state is not State.OK, r.live, SEVERITY[r.status.state]),
    ).status
    ready, needed = sum(replica.status.ready for replica in present), member.expected.min_ready
    if ready >= needed:
        if worst.state is State.OK:
            return worst if len(present) == 1 else OK
        return Status(State.WARN, worst.reason, worst.message)
    if ready:
        message = f"{ready} of the {needed} instances that it needs are ready; start more"
        return Status(State.NOT_READY, HealthReason.TOO_FEW_REPLICAS, message)
    return worst


def _missing(name: str) -> Status:
    message = f"{name} has not reported; start it, and check that it reaches the bus"
    return Status(State.NOT_READY, HealthReason.MISSING, message)
