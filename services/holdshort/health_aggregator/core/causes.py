"""Root-cause analysis: follows a resource's dependencies to the one at fault.

Each walk starts afresh from the readiness reports and never from another verdict, so a cycle
cannot keep itself broken.
"""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from holdshort.contracts.health import Cause, Condition, Role, State, component_key
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.reasons.health import HealthReason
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
    conditions: tuple[Condition, ...]  # as reported


def is_component(key: Key) -> bool:
    return key.kind == _COMPONENT


def kind_of(key: Key, finding: Finding) -> str:
    return "Component" if is_component(key) else finding.kind or display_name(key.kind)


def describe(key: Key, finding: Finding) -> Cause:
    namespace = None if is_component(key) else key.namespace
    status = finding.status
    return Cause(kind_of(key, finding), namespace, key.name, status.reason, status.message)


def evaluate(key: Key, find: Lookup) -> Evaluation:
    finding = find(key)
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
    )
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
