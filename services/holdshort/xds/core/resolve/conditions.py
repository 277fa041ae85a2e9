"""Makes conditions. The reason decides the type and the state."""

from collections.abc import Iterable

from msgspec.structs import replace

from holdshort.contracts.components import Component
from holdshort.contracts.health import (
    Condition,
    ConditionType,
    Dependency,
    Readiness,
    Role,
    State,
    component_key,
    worst_first,
)
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.reasons.xds import XdsReason

RULES_COMPILER = component_key(Component.RULES_COMPILER)
NOT_OBSERVED = (
    "nothing observes its backends, so requests may fail unseen; start its proxies with a new "
    "`holdshort bootstrap`, and leave xds's --observe on"
)

_TYPES_AND_STATES = {
    XdsReason.NO_MATCHING_PARENT: (ConditionType.ACCEPTED, State.ERROR),
    XdsReason.NOT_ALLOWED_BY_LISTENERS: (ConditionType.ACCEPTED, State.ERROR),
    XdsReason.NO_MATCHING_LISTENER_HOSTNAME: (ConditionType.ACCEPTED, State.ERROR),
    XdsReason.UNSUPPORTED_VALUE: (ConditionType.ACCEPTED, State.ERROR),
    XdsReason.NOT_ALLOWED: (ConditionType.ACCEPTED, State.ERROR),
    XdsReason.PARENT_NOT_ACCEPTED: (ConditionType.ACCEPTED, State.ERROR),
    XdsReason.NO_VALID_CA_CERTIFICATE: (ConditionType.ACCEPTED, State.ERROR),
    XdsReason.CONFLICTED: (ConditionType.ACCEPTED, State.ERROR),
    XdsReason.TARGET_NOT_FOUND: (ConditionType.ACCEPTED, State.ERROR),
    XdsReason.PROTOCOL_CONFLICT: (ConditionType.CONFLICTED, State.ERROR),
    XdsReason.HOSTNAME_CONFLICT: (ConditionType.CONFLICTED, State.ERROR),
    XdsReason.BACKEND_NOT_FOUND: (ConditionType.RESOLVED_REFS, State.ERROR),
    XdsReason.REF_NOT_PERMITTED: (ConditionType.RESOLVED_REFS, State.ERROR),
    XdsReason.INVALID_KIND: (ConditionType.RESOLVED_REFS, State.ERROR),
    XdsReason.UNSUPPORTED_PROTOCOL: (ConditionType.RESOLVED_REFS, State.ERROR),
    XdsReason.INVALID_CERTIFICATE_REF: (ConditionType.RESOLVED_REFS, State.ERROR),
    XdsReason.INVALID_CA_CERTIFICATE_REF: (ConditionType.RESOLVED_REFS, State.ERROR),
    XdsReason.INVALID_CA_CERTIFICATE_KIND: (ConditionType.RESOLVED_REFS, State.ERROR),
    XdsReason.INVALID_CLIENT_CERTIFICATE_REF: (ConditionType.RESOLVED_REFS, State.ERROR),
    XdsReason.RATE_LIMIT_NOT_FOUND: (ConditionType.RESOLVED_REFS, State.ERROR),
    XdsReason.BACKEND_TLS_INVALID: (ConditionType.RESOLVED_REFS, State.ERROR),
    XdsReason.RESERVED_PORT: (ConditionType.RESOLVED_REFS, State.ERROR),
    XdsReason.BUNDLE_NOT_READY: (ConditionType.RESOLVED_REFS, State.NOT_READY),
    XdsReason.BINDING_NOT_READY: (ConditionType.RESOLVED_REFS, State.NOT_READY),
    XdsReason.INVALID_ROUTE_KINDS: (ConditionType.RESOLVED_REFS, State.WARN),
    XdsReason.PROXY_REFUSED: (ConditionType.PROGRAMMED, State.ERROR),
    XdsReason.RULES_NOT_READY: (ConditionType.PROGRAMMED, State.NOT_READY),
    XdsReason.LISTENER_NOT_READY: (ConditionType.PROGRAMMED, State.NOT_READY),
    XdsReason.NO_PROXY: (ConditionType.PROGRAMMED, State.NOT_READY),
    XdsReason.AWAITING_PROXY: (ConditionType.PROGRAMMED, State.NOT_READY),
    XdsReason.NO_ENDPOINTS: (ConditionType.HEALTHY, State.NOT_READY),
    XdsReason.CERTIFICATE_EXPIRED: (ConditionType.HEALTHY, State.NOT_READY),
    XdsReason.CERTIFICATE_NOT_YET_VALID: (ConditionType.HEALTHY, State.NOT_READY),
    XdsReason.CERTIFICATE_HOST_MISMATCH: (ConditionType.HEALTHY, State.NOT_READY),
    XdsReason.CERTIFICATE_EXPIRING: (ConditionType.HEALTHY, State.WARN),
    XdsReason.NO_BACKEND: (ConditionType.HEALTHY, State.WARN),
    XdsReason.NOT_ENFORCED: (ConditionType.HEALTHY, State.WARN),
    XdsReason.SHADOWED: (ConditionType.HEALTHY, State.WARN),
    XdsReason.PROTECTION_OVERRIDDEN: (ConditionType.HEALTHY, State.WARN),
}


def condition(reason: XdsReason, message: str, cause: Key | None = None) -> Condition:
    kind, state = _TYPES_AND_STATES[reason]
    is_negative = kind is ConditionType.CONFLICTED
    return Condition(kind, "True" if is_negative else "False", state, reason, message, cause=cause)


def root_cause(reason: XdsReason, message: str, cause: Key) -> Condition:
    """For a fault of another resource, whose own verdict may not show it."""
    return replace(condition(reason, message, cause), is_root=True)


def as_warning(found: Condition, prefix: str = "") -> Condition:
    """For a problem that leaves the rest of the resource working."""
    return replace(found, state=State.WARN, message=prefix + found.message)


def all_ready(conditions: Iterable[Condition]) -> bool:
    return all(one.state.ready for one in conditions)


def rules_not_ready(what: str) -> Condition:
    message = f"waiting for the rules-compiler to give the rules for {what}"
    return condition(XdsReason.RULES_NOT_READY, message, RULES_COMPILER)


def reserved_port(key: Key, port: int) -> Condition:
    message = (
        f"the {display_name(key.kind)} {key.path} leads to port {port}, which is Holdshort's or "
        "Envoy's own; give it another port, or an IP address that is not loopback"
    )
    return condition(XdsReason.RESERVED_PORT, message)


def no_proxy(gateway: Key) -> Condition:
    message = f"no proxy is connected; start an Envoy whose node id is {gateway}"
    return condition(XdsReason.NO_PROXY, message)


def nacked(message: str) -> Condition:
    return condition(XdsReason.PROXY_REFUSED, f"Envoy refused it: {message.strip()}")


def readiness(
    conditions: Iterable[Condition],
    revision: int,
    active: int | None,
    dependencies: tuple[Dependency, ...] = (),
) -> Readiness:
    """Its state, reason and cause are those of the worst condition."""
    if not (ordered := worst_first(conditions)):
        return Readiness(State.OK, None, None, revision, active, dependencies)
    worst = ordered[0]
    if worst.cause and not worst.is_root:
        others = (dependency for dependency in dependencies if dependency.key != worst.cause)
        dependencies = (Dependency.on(worst.cause, Role.WAITS), *others)
    return Readiness(
        worst.state, worst.reason, worst.message, revision, active, dependencies, conditions=ordered
    )
