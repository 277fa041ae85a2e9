"""Root-cause analysis: follows a resource's dependencies to the one at fault.

Each walk starts afresh from the readiness reports and never from another verdict, so a cycle
cannot keep itself broken. What is observed of a resource and of its targets comes in last.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from holdshort.contracts.health import (
    MAX_MESSAGE_LENGTH,
    SEVERITY,
    Cause,
    Condition,
    Role,
    State,
    Target,
    clip,
    component_key,
)
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import kind_name
from holdshort.contracts.reasons.health import HealthReason
from holdshort.health_aggregator.core.conditions import of_verdict
from holdshort.health_aggregator.core.folding import Finding
from holdshort.health_aggregator.core.status import Status

Lookup = Callable[[Key], Finding]

_COMPONENT = component_key("").kind


class Evaluation(Struct, frozen=True, gc=False):
    """A resource's verdict, in the compact form in which it is kept."""

    status: Status
    kind: str
    revision: int | None
    active_revision: int | None
    root: Key | None  # None when it is at fault itself, or nothing is
    cause: Cause | None
    tags: tuple[str, ...]
    conditions: tuple[Condition, ...]  # as reported and observed
    source: str | None


class _Problem(NamedTuple):
    condition: Condition
    cause: Cause | None = None


def is_component(key: Key) -> bool:
    return key.kind == _COMPONENT


def kind_of(key: Key, finding: Finding) -> str:
    return "Component" if is_component(key) else finding.kind or kind_name(key.kind)


def group_of(key: Key, kind: str) -> str | None:
    """None too if `kind` is the token, which spells the group itself."""
    name, _, group = key.kind.partition("_")
    return group.replace("_", ".") if group and name == kind.lower() else None


def describe(key: Key, finding: Finding, why: Status | Condition | None = None) -> Cause:
    namespace = None if is_component(key) else key.namespace
    kind, why = kind_of(key, finding), why or finding.status
    return Cause(kind, namespace, key.name, why.reason, why.message, group_of(key, kind))


def evaluate(key: Key, find: Lookup) -> Evaluation:
    finding = find(key)
    evaluation = _as_reported(key, finding, find)
    problems = [*map(_Problem, finding.observed.problems), *_of_targets(finding, find)]
    if problems:
        evaluation = _lowered(evaluation, problems)
    if evaluation.status.ready and finding.last_ready != finding.active_revision:
        evaluation = _awaiting_targets(evaluation, finding, find)
    return evaluation


def _of_targets(finding: Finding, find: Lookup) -> Iterator[_Problem]:
    for group in finding.targets:
        seen = [find(target.key).observed.problem_of(target.part) for target in group]
        if not any(seen):
            continue
        failing = {t for t, one in zip(group, seen, strict=True) if one and not one.state.ready}
        all_fail = all(one in failing or _is_unreached(one, find) for one in group) and failing
        for target, one in zip(group, seen, strict=True):
            if one:
                message = clip(f"{_name(target, find)}: {one.message}", MAX_MESSAGE_LENGTH)
                state = State.NOT_READY if all_fail else State.WARN
                own = replace(one, state=state, message=message, cause=target.key, part="")
                yield _Problem(own, describe(target.key, find(target.key), one))


def _is_unreached(target: Target, find: Lookup) -> bool:
    """Whether only other parts of it are observed, as when one Gateway of two has no proxy."""
    parts = {part for _, part in find(target.key).observed.seen}
    return target.awaits is None and bool(parts - {""}) and target.part not in parts


def _lowered(evaluation: Evaluation, problems: list[_Problem]) -> Evaluation:
    conditions = (*evaluation.conditions, *(problem.condition for problem in problems))
    worst, cause = max(problems, key=lambda problem: SEVERITY[problem.condition.state])
    if SEVERITY[worst.state] <= SEVERITY[evaluation.status.state]:
        return replace(evaluation, conditions=conditions)
    status = Status(worst.state, worst.reason, worst.message)
    # The reported status may have had no condition of its own, and is still to be listed.
    earlier = (
        of_verdict(evaluation.status, (), evaluation.root) if not evaluation.conditions else ()
    )
    conditions = (*earlier, *conditions)
    return replace(evaluation, status=status, root=worst.cause, cause=cause, conditions=conditions)


def _awaiting_targets(evaluation: Evaluation, finding: Finding, find: Lookup) -> Evaluation:
    """A revision is not ready until its targets were seen. An edit keeps the last one's verdict."""

    def is_awaited(target: Target) -> bool:
        observed = find(target.key).observed
        return target.awaits is not None and not observed.has_seen(target.awaits, target.part)

    if (unseen := next(filter(is_awaited, chain(*finding.targets)), None)) is None:
        return evaluation
    message = f"no proxy has tried to connect to the {_name(unseen, find)} yet"
    state = State.NOT_READY if finding.last_ready is None else State.WARN
    status = Status(state, HealthReason.AWAITING_PROBE, clip(message, MAX_MESSAGE_LENGTH))
    active = finding.last_ready or finding.active_revision
    return replace(evaluation, status=status, active_revision=active, root=None, cause=None)


def _name(target: Target, find: Lookup) -> str:
    return f"{kind_of(target.key, find(target.key))} {target.key.path}"


def _as_reported(key: Key, finding: Finding, find: Lookup) -> Evaluation:
    status, root = finding.status, None
    if finding.depends_on:
        if status.ready and (broken := _broken_need(key, find)):
            message = f"it needs {kind_of(broken, find(broken))} {broken.path}, which is not ready"
            status = Status(State.NOT_READY, HealthReason.DEPENDENCY_NOT_READY, message)
            root = _deepest(broken, find, {key})
        elif status.state is not State.OK:
            root = _deepest(key, find, set())
    evaluation = Evaluation(
        status,
        kind_of(key, finding),
        finding.revision,
        finding.active_revision,
        None,
        None,
        finding.tags,
        finding.conditions,
        finding.source,
    )
    for one in finding.conditions:
        if one.is_root and one.cause and status == Status(one.state, one.reason, one.message):
            cause = describe(one.cause, find(one.cause), one)
            return replace(evaluation, root=one.cause, cause=cause)
    if root is None or root == key:
        return evaluation
    return replace(evaluation, root=root, cause=describe(root, find(root)))


def _broken_need(start: Key, find: Lookup) -> Key | None:
    """The nearest resource that is not ready, among all that this one needs."""
    reached, seen = [start], {start}
    for key in reached:
        for needed in find(key).keys(Role.NEEDS):
            if not find(needed).status.ready:
                return needed
            if needed not in seen:
                seen.add(needed)
                reached.append(needed)
    return None


def _deepest(key: Key, find: Lookup, seen: set[Key]) -> Key:
    seen.add(key)
    while deeper := _awaited(key, find, seen):
        seen.add(key := deeper)
    return key


def _awaited(key: Key, find: Lookup, seen: set[Key]) -> Key | None:
    """Of all that a resource waits for, the one that best explains its state."""
    degraded = None
    for awaited in find(key).keys(Role.WAITS):
        if awaited in seen:
            continue
        status = find(awaited).status
        if not status.ready:
            return awaited
        if (broken := _broken_need(awaited, find)) and broken not in seen:
            return broken
        # A working component is never blamed, or its every warning would touch all its resources.
        if status.state is State.WARN and not is_component(awaited):
            degraded = degraded or awaited
    return degraded
