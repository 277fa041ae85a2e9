"""Which listeners take a route, and for which hosts."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from holdshort.contracts.components import Component
from holdshort.contracts.health import State, component_key
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, GROUP, Gateway, Listener
from holdshort.contracts.kinds.gateway_api.httproute import ParentRef
from holdshort.contracts.kinds.gateway_api.httproute_checks import HTTP_ROUTE
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.xds.core.matching import ANY_HOST, narrower_host, patterns_covering
from holdshort.xds.core.resolve.conditions import Trouble
from holdshort.xds.core.resolve.inputs import Inputs, namespace_key

RULES = component_key(Component.RULES_COMPILER)

Socket = tuple[Key, int]  # a Gateway and one of its ports


class Slot(NamedTuple):
    listener: str  # its hostname
    own: str  # the route's hostname, by which precedence goes
    host: str  # the narrower of the two


def rules_not_ready(what: str) -> Trouble:
    message = f"waiting for the rules-compiler to give the rules for {what}"
    return Trouble(State.NOT_READY, XdsReason.RULES_NOT_READY, message, RULES)


@dataclass
class Attachment:
    slots: dict[Socket, set[Slot]] = field(default_factory=lambda: defaultdict(set))
    secure: set[Socket] = field(default_factory=set)
    refusals: list[Trouble] = field(default_factory=list)
    reads: set[Key] = field(default_factory=set)


def takes_http_routes(listener: Listener) -> bool:
    kinds = {(kind.group, kind.kind) for kind in listener.allowed_routes.kinds}
    return not kinds or (GROUP, HTTP_ROUTE.name) in kinds


def attach(
    namespace: str, parents: tuple[ParentRef, ...], hostnames: tuple[str, ...], inputs: Inputs
) -> Attachment:
    attachment = Attachment()
    default = inputs.default_gateway
    for parent in parents or (ParentRef(default.name, default.namespace),):
        if refusal := _attach_to(parent, namespace, hostnames or (ANY_HOST,), inputs, attachment):
            key = GATEWAY.key(parent.namespace or namespace, parent.name)
            # A Gateway that awaits its rules is absent, or the implied one stands in for it.
            is_early = inputs.awaits_rules(key) and key in attachment.reads
            early = rules_not_ready(f"the Gateway {key.path}")
            attachment.refusals.append(early if is_early else refusal)
    return attachment


def _attach_to(
    parent: ParentRef,
    namespace: str,
    hostnames: tuple[str, ...],
    inputs: Inputs,
    attachment: Attachment,
) -> Trouble | None:
    if (parent.group, parent.kind) != (GROUP, GATEWAY.name):
        message = f"a route attaches only to a Gateway, and {parent.name} is a {parent.kind}"
        return Trouble(State.ERROR, XdsReason.NO_MATCHING_PARENT, message)
    key = GATEWAY.key(parent.namespace or namespace, parent.name)
    attachment.reads |= {key, namespace_key(namespace)}
    if (gateway := inputs.gateway(key)) is None:
        message = f"the Gateway {key.path} does not exist; apply it, or correct parentRefs"
        return Trouble(State.ERROR, XdsReason.NO_MATCHING_PARENT, message, key)

    named = [
        listener
        for listener in gateway.spec.listeners
        if parent.section_name in (None, listener.name) and parent.port in (None, listener.port)
    ]
    if not named:
        message = f"the Gateway {key.path} has no listener with that sectionName and port"
        return Trouble(State.ERROR, XdsReason.NO_MATCHING_PARENT, message)
    willing = [listener for listener in named if _allows(listener, key, namespace, inputs)]
    if not willing:
        message = f"allowedRoutes of the Gateway {key.path} admits no HTTPRoute from {namespace}"
        return Trouble(State.ERROR, XdsReason.NOT_ALLOWED_BY_LISTENERS, message)
    shared = [
        (listener, Slot(listener.hostname or ANY_HOST, hostname, host))
        for listener in willing
        for hostname in hostnames
        if (host := narrower_host(listener.hostname or ANY_HOST, hostname))
    ]
    if not shared:
        message = f"no listener of the Gateway {key.path} serves any of the route's hostnames"
        return Trouble(State.ERROR, XdsReason.NO_MATCHING_LISTENER_HOSTNAME, message)
    shared = [(listener, slot) for listener, slot in shared if _owns(listener, slot.host, gateway)]
    if not shared:
        message = (
            f"on the Gateway {key.path}, a more specific listener has all the route's hostnames"
        )
        return Trouble(State.ERROR, XdsReason.NO_MATCHING_LISTENER_HOSTNAME, message)
    for listener, slot in shared:
        attachment.slots[key, listener.port].add(slot)
        if listener.tls:
            attachment.secure.add((key, listener.port))
    return None


def _owns(listener: Listener, host: str, gateway: Gateway) -> bool:
    """Whether it is the most specific listener for the host on its port."""
    on_port = {o.hostname or ANY_HOST for o in gateway.spec.listeners if o.port == listener.port}
    owner = next(pattern for pattern in patterns_covering(host) if pattern in on_port)
    return owner == (listener.hostname or ANY_HOST)


def _allows(listener: Listener, gateway: Key, namespace: str, inputs: Inputs) -> bool:
    allowed = listener.allowed_routes.namespaces
    if not takes_http_routes(listener):
        return False
    if allowed.from_ == "Selector" and allowed.selector:
        return allowed.selector.selects(inputs.namespace_labels(namespace))
    return allowed.from_ == "All" or namespace == gateway.namespace
