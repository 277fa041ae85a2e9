"""The messages of the health view: reports and readiness events in, verdicts out."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta, Struct

from holdshort.contracts.keys import Key

HEARTBEAT_SECONDS = 2
TTL_SECONDS = 6
MAX_REASON_LENGTH = 64
MAX_MESSAGE_LENGTH = 1024
MAX_NAME_LENGTH = 253
MAX_CONDITIONS_BYTES = 64 * 1024
MAX_OBSERVATIONS = 500  # in one readiness report

# Marks a bundle that is in use. `GET /health?bundles` needs each such resource to be ready.
BUNDLES_TAG = "bundles"


class State(StrEnum):
    NOT_READY = "not_ready"
    OK = "ok"
    WARN = "warn"
    ERROR = "error"
    GONE = "gone"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        # Any letter case is accepted, so that OPA's own states work.
        return cls.__members__.get(value.upper()) if isinstance(value, str) else None

    @property
    def ready(self) -> bool:
        return self in (State.OK, State.WARN)


SEVERITY = {State.OK: 0, State.WARN: 1, State.GONE: 2, State.NOT_READY: 3, State.ERROR: 4}


class Report(Struct, frozen=True, omit_defaults=True):
    """A program's whole state. `boot` and `counter` tell a newer report from a late one."""

    state: State
    reason: str | None = None
    message: str | None = None
    ttl: Annotated[float, Meta(ge=0)] = 30
    boot: str | None = None
    counter: int | None = None


class Role(StrEnum):
    """What a dependency means to the resource that lists it."""

    USES = "uses"  # part of its chain, and no reason for its state
    NEEDS = "needs"  # it is ready only while this is
    WAITS = "waits"  # the reason for its present state


class Dependency(Struct, frozen=True, gc=False):
    """A resource, by its key's tokens, or a component: kind `component` in namespace `_`."""

    kind: str
    namespace: str
    name: str
    role: Role = Role.WAITS

    @classmethod
    def on(cls, key: Key, role: Role) -> Self:
        return cls(key.kind, key.namespace, key.name, role)

    @property
    def key(self) -> Key:
        return Key(self.kind.lower(), self.namespace, self.name)


def clip(text: str | None, length: int) -> str | None:
    return text if text is None or len(text) <= length else text[: length - 1] + "…"


def component_key(name: str) -> Key:
    """How a dependency names a component."""
    return Key("component", "_", name)


class ConditionType(StrEnum):
    """Gateway API's types, and one of ours for all that those do not cover."""

    ACCEPTED = "Accepted"
    RESOLVED_REFS = "ResolvedRefs"
    CONFLICTED = "Conflicted"
    PROGRAMMED = "Programmed"
    HEALTHY = "holdshort.dev/Healthy"


class Parent(Struct, frozen=True, omit_defaults=True, gc=False):
    """One of a route's parentRefs."""

    kind: str
    namespace: str
    name: str
    section_name: str | None = None
    port: int | None = None

    @property
    def key(self) -> Key:
        return Key(self.kind.lower(), self.namespace, self.name)


class Condition(Struct, frozen=True, omit_defaults=True, gc=False):
    """One problem of a resource. Without `parent` and `listener` it concerns the whole.

    `cause` is the resource or component that it waits for. With `is_root`, the condition itself
    says what is wrong with that one, which may have no verdict that does. A problem that was seen
    in traffic or by a probe names its `observer`, and the `part` that it was seen of.
    """

    type: str
    status: Literal["True", "False"]
    state: State
    reason: str
    message: str
    parent: Parent | None = None
    listener: str | None = None
    cause: Key | None = None
    is_root: bool = False
    observer: str | None = None
    part: str = ""
    still_serves: bool = False  # its `listener` is open in spite of it

    @property
    def scope(self) -> str:
        """`Gateway shop/edge, listener https`, or nothing for the whole resource."""
        if self.part:
            return self.part
        parent = self.parent
        listener = self.listener or (parent.section_name if parent else None)
        parts = [f"{parent.kind} {parent.key.path}"] if parent else []
        parts += [f"listener {listener}"] if listener else []
        return ", ".join([*parts, f"port {parent.port}"] if parent and parent.port else parts)


def worst_first(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    """Without repeats, and as many as fit in a message. Equally bad ones keep their order."""
    kept: list[Condition] = []
    size = 0
    for one in sorted(dict.fromkeys(conditions), key=lambda one: -SEVERITY[one.state]):
        size += len(msgspec.json.encode(one))
        if size > MAX_CONDITIONS_BYTES and kept:
            break
        kept.append(one)
    return tuple(kept)


class Observation(Struct, frozen=True, omit_defaults=True, gc=False):
    """What was seen of a resource at work, or of one `part` of it, such as a Service's port."""

    state: State
    reason: str | None = None
    message: str | None = None
    part: str = ""


class Target(Struct, frozen=True, omit_defaults=True, gc=False):
    """A resource, or a part of one, that another sends requests to.

    A new revision of the sender is not ready until the component that it `awaits` has observed it.
    """

    key: Key
    part: str = ""
    awaits: str | None = None


# The targets that share one stream of requests, which fails only if all of them do.
TargetGroup = tuple[Target, ...]


class Readiness(Struct, frozen=True, omit_defaults=True, gc=False):
    """What one instance says of one resource.

    `revision` is the newest that the reporter has seen. The one who registers a resource also
    names its `owner`, whose report of `active_revision` counts.

    Replicas may each see only some of the places where a resource takes effect. One that sees none
    `abstains`, and counts only if all do. One that sees some lists the others as `unseen`. If
    another replica sees those, their `Programmed` conditions are dropped; a report without
    conditions is then `ok` in place of `warn`.

    An `observed` report may come from anyone, and can only lower the verdict. It holds either
    `observations`, or one in its own state, reason and message. With a `boot`, it ends with that
    run of its reporter.
    """

    state: State
    reason: str | None = None
    message: str | None = None
    revision: int | None = None
    active_revision: int | None = None
    depends_on: tuple[Dependency, ...] = ()
    kind: str | None = None
    owner: str | None = None
    source: str | None = None  # the one that the resource belongs to, as its registrar says
    tags: tuple[str, ...] = ()
    abstains: bool = False
    unseen: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()  # worst first
    targets: tuple[TargetGroup, ...] = ()
    observed: bool = False
    observations: tuple[Observation, ...] = ()
    boot: str | None = None


class Cause(Struct, frozen=True, omit_defaults=True):
    """A resource or component at fault. A component has kind `Component` and no namespace."""

    kind: str
    namespace: str | None
    name: str
    reason: str | None
    message: str | None
    group: str | None = None  # the kind's API group, if its subjects have that


class RootCause(Cause, frozen=True, kw_only=True):
    count: int  # of the resources and components that it holds back, itself included


class ResourceVerdict(Struct, frozen=True):
    kind: str
    namespace: str
    name: str
    state: State
    ready: bool
    revision: int | None
    active_revision: int | None
    reason: str | None
    message: str | None
    cause: Cause | None
    at: str
    conditions: tuple[Condition, ...] = ()  # worst first; the first has the state and the reason
    source: str | None = None  # the one that it belongs to; None if it is users'
    group: str | None = None  # the kind's API group, if its subjects have that


class ComponentSummary(Struct, frozen=True, omit_defaults=True):
    state: State
    ready: bool
    required: bool
    reason: str | None = None
    message: str | None = None


class InstanceSummary(Struct, frozen=True, omit_defaults=True):
    state: State
    ready: bool
    reason: str | None = None
    message: str | None = None


class ComponentVerdict(Struct, frozen=True):
    name: str
    state: State
    ready: bool
    required: bool
    reason: str | None
    message: str | None
    min_ready: int
    instances: dict[str, InstanceSummary]
    at: str
    valid_for: int


class GroupVerdict(Struct, frozen=True):
    name: str
    state: State
    ready: bool
    reason: str | None
    message: str | None
    components: dict[str, ComponentSummary]  # `required` means by this group
    at: str
    valid_for: int


class OverallVerdict(Struct, frozen=True):
    state: State
    ready: bool
    at: str
    valid_for: int
    components: dict[str, ComponentSummary]
    resources: dict[str, int]
    causes: tuple[RootCause, ...]
    reason: str | None = None
    message: str | None = None

    @classmethod
    def blind(cls, reason: str, message: str, at: str) -> Self:
        """The verdict of one who cannot hear the others. What it last knew is left out."""
        counts = {state.value: 0 for state in State if state is not State.GONE}
        return cls(State.NOT_READY, False, at, TTL_SECONDS, {}, counts, (), reason, message)
