"""The component registry: each instance's last heartbeat, folded into its component's status.

Times are seconds on the bus's clock, so that replaying a report does not renew it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec.structs import replace

from holdshort.contracts.health import MAX_NAME_LENGTH, SEVERITY, Report, State, clip
from holdshort.contracts.keys import Instance
from holdshort.contracts.liveness import Heartbeat
from holdshort.contracts.reasons.health import HealthReason
from holdshort.health_aggregator.core.declarations import Declarations, Expectation
from holdshort.health_aggregator.core.status import OK, Status

MAX_COMPONENTS = 256
MAX_INSTANCES = 128  # of one component
_OVER_LIMIT_SECONDS = 300


class Liveness(Enum):
    """An instance's liveness, which decides whether its readiness reports count."""

    READY = auto()
    UNREADY = auto()  # it is running, and says that it is not ready
    SILENT = auto()  # it is stale or stopped, or has never reported
    REPLACED = auto()  # it is silent, and another instance is ready


class IgnoredReportError(Exception):
    """The report changed nothing. `outcome` labels the metric."""

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


@dataclass(slots=True)
class Replica:
    status: Status
    heartbeat: Heartbeat

    @property
    def live(self) -> bool:
        return self.heartbeat.live


@dataclass(slots=True, eq=False)
class ComponentRecord:
    """One component."""

    name: str
    expected: Expectation
    declared: bool
    status: Status
    replicas: dict[str, Replica] = field(default_factory=dict)
    liveness: dict[str, Liveness] = field(default_factory=dict)
    recovering: bool = False  # it was ready, and has not recovered yet
    held_until: float | None = None
    heard_at: float = 0
    over_limit_until: float | None = None

    @property
    def has_ready_replica(self) -> bool:
        return Liveness.READY in self.liveness.values()


class ComponentRegistry:
    """Calls `changed` with a component whose verdict differs, and `invalidated` with one whose
    resources must be reconciled."""

    def __init__(
        self,
        declarations: Declarations,
        recovery_hold: float,
        forget_after: float,
        changed: Callable[[str], object],
        invalidated: Callable[[str], object],
    ) -> None:
        self.components = {
            name: ComponentRecord(name, expected, True, _missing(name))
            for name, expected in declarations.components.items()
        }
        self._recovery_hold = recovery_hold
        self._forget_after = forget_after
        self._changed = changed
        self._invalidated = invalidated
        self._evicted: list[Instance] = []
        self._expendable: list[ComponentRecord] = []  # while there is no room; the last goes first

    def status(self, name: str) -> Status:
        return component.status if (component := self.components.get(name)) else _missing(name)

    def liveness(self, instance: Instance) -> Liveness:
        if (component := self.components.get(instance.component)) is None:
            return Liveness.SILENT
        if liveness := component.liveness.get(instance.name):
            return liveness
        return Liveness.REPLACED if component.has_ready_replica else Liveness.SILENT

    def is_running(self, instance: Instance, boot: str | None) -> bool:
        """Whether its heartbeat is fresh, and is of that run if one is named."""
        component = self.components.get(instance.component)
        replica = component.replicas.get(instance.name) if component else None
        return replica is not None and replica.live and boot in (None, replica.heartbeat.boot)

    def has_room(self, instance: Instance) -> bool:
        if (component := self.components.get(instance.component)) is None:
            return len(self.components) < MAX_COMPONENTS or bool(self._expendable)
        replicas = component.replicas
        if instance.name in replicas or len(replicas) < MAX_INSTANCES:
            return True
        return len(component.liveness) < len(replicas)

    def note_loss(self, name: str, now: float) -> None:
        """The component has lost a readiness report, which may have told of a problem."""
        if component := self.components.get(name):
            is_new = component.over_limit_until is None
            component.over_limit_until = now + _OVER_LIMIT_SECONDS
            if is_new:
                self._refold(component, now)

    def record(
        self, instance: Instance, report: Report, stored_at: float, now: float, is_own: bool = False
    ) -> None:
        """Raises IgnoredReportError for a report that is late, or over a limit.

        No limit applies to our own services.
        """
        if not (is_own or self.has_room(instance)):
            raise IgnoredReportError("over_limit", "there are too many components or instances")
        component = self._admit(instance)
        component.heard_at = max(component.heard_at, stored_at)
        if component in self._expendable:
            self._expendable.remove(component)
        report = replace(report, boot=clip(report.boot, MAX_NAME_LENGTH))
        held = component.replicas.get(instance.name)
        if held and held.heartbeat.supersedes(report):
            raise IgnoredReportError("late", "a newer report has already arrived")
        status = Status.reported(instance, report.state, report.reason, report.message)
        replica = Replica(status, Heartbeat.of(report, stored_at, held.heartbeat if held else None))
        component.replicas[instance.name] = replica
        _expire(instance, replica, now)
        if held is None or (held.status, held.live) != (replica.status, replica.live):
            self._refold(component, now)
        if held and held.heartbeat.boot != report.boot:
            self._invalidated(component.name)  # the observations of its last run have ended

    def grant_grace(self, now: float, longest: float) -> None:
        """After an outage of our own, gives each live instance up to one more TTL to report."""
        for component in self.components.values():
            for replica in component.replicas.values():
                replica.heartbeat.grant_grace(now, longest)

    def tick(self, now: float) -> list[Instance]:
        """Ages the reports, and ends holds. Returns the instances that it has forgotten."""
        forgotten, self._evicted = self._evicted, []
        for component in list(self.components.values()):
            expired = [
                _expire(Instance(component.name, name), replica, now)
                for name, replica in component.replicas.items()
                if replica.heartbeat.deadline <= now
            ]
            if component.over_limit_until is not None and component.over_limit_until <= now:
                component.over_limit_until = None
                self._refold(component, now)
            leaving = list(self._forgettable(component, now))
            for name in leaving:
                del component.replicas[name]
                forgotten.append(Instance(component.name, name))
            if leaving and not (component.replicas or component.declared):
                self._remove(component)
            elif any(expired) or leaving or component.held_until is not None:
                self._refold(component, now, force=any(expired) or bool(leaving))
        is_full = len(self.components) >= MAX_COMPONENTS
        self._expendable = self._find_expendable(now) if is_full else []
        return forgotten

    def _find_expendable(self, now: float) -> list[ComponentRecord]:
        """The undeclared that are dead or long silent. The dead go first, and then the newest."""
        found = (
            one
            for one in self.components.values()
            if not one.declared and (not one.liveness or one.heard_at + self._forget_after <= now)
        )
        return sorted(found, key=lambda one: not one.liveness)

    def _remove(self, component: ComponentRecord) -> None:
        self._evicted += (Instance(component.name, name) for name in component.replicas)
        del self.components[component.name]
        self._changed(component.name)
        self._invalidated(component.name)

    def _forgettable(self, component: ComponentRecord, now: float) -> Iterator[str]:
        # A failed instance stays until another replaces it, or time alone would turn it green.
        for name, replica in component.replicas.items():
            if not replica.live and replica.heartbeat.deadline + self._forget_after <= now:
                stopped = replica.status.state is State.GONE and not component.declared
                if stopped or any(
                    _outlasts(other, replica) for other in component.replicas.values()
                ):
                    yield name

    def _admit(self, instance: Instance) -> ComponentRecord:
        name = instance.component
        if name not in self.components:
            if self._expendable:
                self._remove(self._expendable.pop())
            self.components[name] = ComponentRecord(name, Expectation(), False, _missing(name))
        component = self.components[name]
        if instance.name not in component.replicas and len(component.replicas) >= MAX_INSTANCES:
            silent = [other for other, replica in component.replicas.items() if not replica.live]
            if silent:
                del component.replicas[silent[0]]
                self._evicted.append(Instance(name, silent[0]))
        return component

    def _refold(self, component: ComponentRecord, now: float, force: bool = True) -> None:
        status = self._hold(component, _fold(component), now)
        if status.state is State.OK and component.over_limit_until is not None:
            message = "it sent more readiness reports than it has room for, and lost the oldest"
            status = Status(State.WARN, HealthReason.OVER_LIMIT, message)
        liveness = {
            name: Liveness.READY if replica.status.ready else Liveness.UNREADY
            for name, replica in component.replicas.items()
            if replica.live
        }
        before = component.status
        # While it is not ready its explanation is part of its resources' verdicts.
        explains = status != before and not (status.ready and before.ready)
        invalidated = explains or liveness != component.liveness
        component.status, component.liveness = status, liveness
        if force or status != before:
            self._changed(component.name)
        if invalidated:
            self._invalidated(component.name)

    def _hold(self, component: ComponentRecord, status: Status, now: float) -> Status:
        """Worsens at once, and recovers only after staying ready for the hold."""
        if not status.ready:
            component.recovering = (
                component.recovering or component.status.ready
            ) and status.state is not State.GONE
            component.held_until = None
        elif component.recovering:
            if component.held_until is None:
                component.held_until = now + self._recovery_hold
            if now < component.held_until:
                message = f"ready again; it counts once that has lasted {self._recovery_hold:g} s"
                return Status(State.NOT_READY, HealthReason.RECOVERING, message)
            component.recovering, component.held_until = False, None
        return status


def _outlasts(one: Replica, other: Replica) -> bool:
    return one.live or one.heartbeat.deadline > other.heartbeat.deadline


def _expire(instance: Instance, replica: Replica, now: float) -> bool:
    if not replica.heartbeat.expire(now):
        return False
    ttl = replica.heartbeat.ttl
    message = f"{instance} has not reported for over {ttl:g} s; check that it is running"
    replica.status = Status(State.ERROR, HealthReason.STALE, message)
    return True


def _fold(component: ComponentRecord) -> Status:
    replicas = list(component.replicas.values())
    if not replicas:
        return _missing(component.name)
    present = [replica for replica in replicas if replica.status.state is not State.GONE]
    if not present:
        return replicas[-1].status
    # A running instance explains more than the dead one whose place it is taking.
    worst = max(
        present,
        key=lambda r: (r.status.state is not State.OK, r.live, SEVERITY[r.status.state]),
    ).status
    ready, needed = sum(replica.status.ready for replica in present), component.expected.min_ready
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
