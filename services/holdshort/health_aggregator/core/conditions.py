"""Conditions on their way from readiness reports to verdicts. The worst always leads."""

from collections.abc import Sequence, Set

from msgspec.structs import replace

from holdshort.contracts.health import (
    MAX_MESSAGE_LENGTH,
    MAX_NAME_LENGTH,
    MAX_REASON_LENGTH,
    SEVERITY,
    Condition,
    ConditionType,
    Parent,
    Readiness,
    State,
    clip,
    worst_first,
)
from holdshort.contracts.keys import Key
from holdshort.health_aggregator.core.status import Status

_NO_PROBLEM = (State.OK, State.GONE)


def normalised(readiness: Readiness) -> Readiness:
    """Any program may report, so its conditions are bounded, and cannot hide behind its state."""
    problems = (one for one in readiness.conditions if one.state not in _NO_PROBLEM)
    conditions = worst_first(map(_clipped, problems))
    if conditions and SEVERITY[conditions[0].state] > SEVERITY[readiness.state]:
        return _led_by(conditions, readiness)
    return replace(readiness, conditions=conditions)


def seen_elsewhere(readiness: Readiness, places: Set[str], is_ready_there: bool) -> Readiness:
    """The report without what it says of those `unseen` places that another replica sees."""
    if not (given := readiness.conditions):
        is_cleared = readiness.state is State.WARN and places >= set(readiness.unseen)
        return _led_by((), readiness) if is_cleared else readiness
    rest = []
    for one in given:
        if one.type != ConditionType.PROGRAMMED or one.parent is None:
            rest.append(one)
        elif str(one.parent.key) not in places:  # one parent of several is only a warning
            rest.append(replace(one, state=State.WARN) if is_ready_there else one)
    if SEVERITY[readiness.state] > SEVERITY[given[0].state]:  # its state has another reason
        return replace(readiness, conditions=worst_first(rest))
    return _led_by(worst_first(rest), readiness)


def of_verdict(
    status: Status, reported: Sequence[Condition], root: Key | None
) -> tuple[Condition, ...]:
    """A status that no reported condition stands for becomes one, so that none goes without."""
    if status.state in _NO_PROBLEM:
        return ()
    own = status.state, status.reason or "", status.message or ""
    same = [one for one in reported if (one.state, one.reason, one.message) == own]
    first = same[0] if same else Condition(ConditionType.HEALTHY, "False", *own, cause=root)
    return worst_first((first, *reported))


def _led_by(conditions: tuple[Condition, ...], readiness: Readiness) -> Readiness:
    if not conditions:
        return replace(readiness, state=State.OK, reason=None, message=None, conditions=())
    worst = conditions[0]
    fields = {"state": worst.state, "reason": worst.reason, "message": worst.message}
    return replace(readiness, conditions=conditions, **fields)


def _clipped(one: Condition) -> Condition:
    def names(*texts: str) -> list[str]:
        return [text[:MAX_NAME_LENGTH] for text in texts]

    parent, cause = one.parent, one.cause
    if parent:
        section = clip(parent.section_name, MAX_NAME_LENGTH)
        kind, namespace, name = names(parent.kind, parent.namespace, parent.name)
        parent = Parent(kind, namespace, name, section, parent.port)
    return replace(
        one,
        type=clip(one.type, MAX_NAME_LENGTH),
        reason=clip(one.reason, MAX_REASON_LENGTH),
        message=clip(one.message, MAX_MESSAGE_LENGTH),
        parent=parent,
        listener=clip(one.listener, MAX_NAME_LENGTH),
        observer=clip(one.observer, MAX_NAME_LENGTH),
        part=one.part[:MAX_NAME_LENGTH],
        cause=cause and Key(*names(cause.kind, cause.namespace, cause.name)),
    )
