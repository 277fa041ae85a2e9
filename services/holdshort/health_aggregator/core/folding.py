"""Folds the readiness reports on one resource into one finding, ignoring its dependencies."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from holdshort.contracts.health import (
    SEVERITY,
    Condition,
    Dependency,
    Readiness,
    Role,
    State,
    TargetGroup,
    component_key,
    worst_first,
)
from holdshort.contracts.keys import Instance, Key
from holdshort.contracts.reasons.health import HealthReason
from holdshort.health_aggregator.core.conditions import of_verdict, seen_elsewhere
from holdshort.health_aggregator.core.observations import NOTHING_OBSERVED, Observed, pool
from holdshort.health_aggregator.core.registry import ComponentRegistry, Liveness
from holdshort.health_aggregator.core.status import Status


class ReadinessReport(Struct, frozen=True, gc=False):
    """One instance's report on a resource. One that names an owner is a registration.

    The revisions are kept apart, since without them many resources share one `readiness`.
    """

    reporter: Instance
    revision: int | None
    active_revision: int | None
    readiness: Readiness

    @property
    def observed_revision(self) -> int:
        return self.revision or 0

    @property
    def status(self) -> Status:
        return Status.reported(
            self.reporter, self.readiness.state, self.readiness.reason, self.readiness.message
        )


class Finding(Struct, frozen=True, gc=False):
    status: Status
    kind: str | None = None
    revision: int | None = None
    active_revision: int | None = None
    depends_on: tuple[Dependency, ...] = ()
    tags: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()
    targets: tuple[TargetGroup, ...] = ()
    observed: Observed = NOTHING_OBSERVED  # it has not lowered `status` yet
    last_ready: int | None = None  # the revision in effect, if the last verdict was ready
    source: str | None = None

    def keys(self, role: Role) -> list[Key]:
        return [dependency.key for dependency in self.depends_on if dependency.role is role]


NOT_FOUND = Finding(Status(State.GONE, HealthReason.NOT_FOUND, "it does not exist; apply it"))


def fold(
    reports: Sequence[ReadinessReport],
    tombstone: ReadinessReport | None,
    registry: ComponentRegistry,
) -> Finding:
    """`tombstone` is the registrar's last report, if the resource was recently deleted."""
    finding = _declared([one for one in reports if not one.readiness.observed], tombstone, registry)
    seen = [
        (report.reporter, observation)
        for report in reports
        if report.readiness.observations
        and registry.is_running(report.reporter, report.readiness.boot)
        for observation in report.readiness.observations
    ]
    if seen and finding.status.state is not State.GONE:
        return replace(finding, observed=pool(seen))
    return finding


def _declared(
    reports: Sequence[ReadinessReport],
    tombstone: ReadinessReport | None,
    registry: ComponentRegistry,
) -> Finding:
    current = [
        report for report in reports if registry.liveness(report.reporter) is not Liveness.REPLACED
    ]
    # A replaced instance still shows that the resource exists, until its successor reports.
    registration = max(
        (report for report in reports if report.readiness.owner),
        key=lambda report: (report in current, report.observed_revision, _counts(report, registry)),
        default=None,
    )
    others = [report for report in current if not report.readiness.owner]
    if registration and not (
        tombstone and tombstone.observed_revision > registration.observed_revision
    ):
        return _registered(registration, others, registry)
    if tombstone and all(
        0 < report.observed_revision <= tombstone.observed_revision for report in others
    ):
        return _deleted(tombstone, others, registry)
    return _combine(others or reports, registry) if reports else NOT_FOUND


def _combine(reports: Sequence[ReadinessReport], registry: ComponentRegistry) -> Finding:
    """Takes the worst report that counts, with the lowest revisions of all."""
    counted = [report for report in reports if _counts(report, registry)]
    if len(counted) > 1:
        counted = _pool_visibility(counted)
    counted_components = {report.reporter.component for report in counted}
    discounted = [
        report for report in reports if report.reporter.component not in counted_components
    ]
    relevant = counted + discounted
    worst = max(counted or discounted, key=lambda report: SEVERITY[report.readiness.state])
    readiness = worst.readiness
    finding = Finding(
        worst.status,
        readiness.kind,
        worst.revision,
        worst.active_revision,
        readiness.depends_on,
        readiness.tags,
        readiness.conditions if counted else (),
        readiness.targets if counted else (),
    )
    if len(relevant) > 1:
        finding = replace(
            finding,
            revision=_lowest([report.revision for report in relevant]),
            active_revision=_lowest([report.active_revision for report in relevant]),
            tags=tuple(sorted({tag for report in relevant for tag in report.readiness.tags})),
            conditions=worst_first(c for report in counted for c in report.readiness.conditions),
            targets=tuple(dict.fromkeys(g for report in counted for g in report.readiness.targets)),
        )
    if discounted and (finding.status.ready or not counted):
        reporter = discounted[0].reporter
        message = f"{reporter}, which reports on it, is not ready"
        status = Status(State.NOT_READY, HealthReason.COMPONENT_NOT_READY, message)
        return _with_status(finding, status, waits_for=reporter.component)
    return finding


def _pool_visibility(reports: list[ReadinessReport]) -> list[ReadinessReport]:
    """Drops a replica's warning about what it cannot see, if another replica sees it."""
    reports = [report for report in reports if not report.readiness.abstains] or reports
    seen_by_none = set.intersection(*(set(report.readiness.unseen) for report in reports))
    is_ready = any(report.readiness.state.ready for report in reports)
    return [
        replace(report, readiness=seen_elsewhere(report.readiness, places, is_ready))
        if (places := set(report.readiness.unseen) - seen_by_none)
        else report
        for report in reports
    ]


def _counts(report: ReadinessReport, registry: ComponentRegistry) -> bool:
    liveness = registry.liveness(report.reporter)
    return liveness is Liveness.READY or (
        liveness is Liveness.UNREADY and not report.readiness.state.ready
    )


def _registered(
    registration: ReadinessReport, others: Sequence[ReadinessReport], registry: ComponentRegistry
) -> Finding:
    readiness = registration.readiness
    owner = readiness.owner or ""
    if owner == registration.reporter.component:
        return replace(_combine([registration], registry), source=readiness.source)

    reports = [report for report in others if report.reporter.component == owner]
    finding = _combine(reports, registry) if reports else Finding(Status(State.NOT_READY))
    seen = finding.revision or 0
    if not reports or seen < (registration.active_revision or 0):
        finding = _pending(finding, owner, registration.active_revision, registry)
    # The owner may see a newer revision before we do, which supersedes the rejection.
    if readiness.state is not State.OK and seen <= registration.observed_revision:
        finding = _rejected(finding, registration)
    revision = max(seen, registration.observed_revision) or None
    kind = readiness.kind or finding.kind
    return replace(finding, kind=kind, revision=revision, source=readiness.source)


def _pending(
    finding: Finding, owner: str, accepted: int | None, registry: ComponentRegistry
) -> Finding:
    serving = finding.status.ready and finding.active_revision is not None
    message = f"waiting for {owner} to take up revision {accepted}"
    status = Status(State.WARN if serving else State.NOT_READY, HealthReason.PENDING, message)
    finding = replace(finding, conditions=())  # they are those of an earlier revision
    return _with_status(finding, status, waits_for=None if registry.status(owner).ready else owner)


def _rejected(finding: Finding, rejection: ReadinessReport) -> Finding:
    if finding.active_revision is None:
        state = State.ERROR
    else:
        state = State.WARN if finding.status.ready else finding.status.state
    status = replace(rejection.status, state=state)
    own = (replace(one, state=state) for one in rejection.readiness.conditions)
    earlier = of_verdict(finding.status, finding.conditions, None) if finding.revision else ()
    finding = replace(finding, conditions=(*own, *earlier))
    # If the earlier revision is broken too, its dependencies still lead to the cause.
    is_broken = state is not State.WARN and finding.active_revision is not None
    return replace(finding, status=status) if is_broken else _with_status(finding, status)


def _deleted(
    tombstone: ReadinessReport, others: Sequence[ReadinessReport], registry: ComponentRegistry
) -> Finding:
    owner = tombstone.readiness.owner or ""
    reports = [report for report in others if report.reporter.component == owner]
    if not reports:
        return Finding(tombstone.status, tombstone.readiness.kind, tombstone.revision)
    finding = _combine(reports, registry)
    status = Status(State.NOT_READY, HealthReason.DELETING, f"waiting for {owner} to let go of it")
    finding = Finding(
        status,
        tombstone.readiness.kind or finding.kind,
        tombstone.revision,
        finding.active_revision,
    )
    return _with_status(finding, status, waits_for=None if registry.status(owner).ready else owner)


def _with_status(finding: Finding, status: Status, waits_for: str | None = None) -> Finding:
    """Replaces the status. What the finding waited for is then no longer its cause."""
    depends_on = [
        replace(dependency, role=Role.USES) if dependency.role is Role.WAITS else dependency
        for dependency in finding.depends_on
    ]
    if waits_for:
        depends_on.insert(0, Dependency.on(component_key(waits_for), Role.WAITS))
    return replace(finding, status=status, depends_on=tuple(depends_on))


def _lowest(revisions: list[int | None]) -> int | None:
    return min(revisions, key=lambda revision: -1 if revision is None else revision)
