"""Route attachment: which listeners accept a route, and for which hosts."""

import functools
from dataclasses import dataclass, field

from msgspec.structs import replace

from holdshort.contracts.attachment import (
    SUPPORTED_PROTOCOLS,
    allows,
    named_listeners,
    on_tcp,
    owns,
)
from holdshort.contracts.health import Condition, Parent
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, Listener
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.contracts.routes import ParentRef
from holdshort.contracts.routes.hostnames import ANY_HOST, narrower_host
from holdshort.xds.core.ir import Attachment, GatewayPort, HostBinding
from holdshort.xds.core.resolve.conditions import condition, rules_not_ready
from holdshort.xds.core.resolve.inputs import Inputs, namespace_key

# Thousands of routes name the same few parents and hosts.
_parent = functools.lru_cache(256)(Parent)
_attachment = functools.lru_cache(1024)(Attachment)


@dataclass
class Attached:
    attachments: list[Attachment] = field(default_factory=list)
    schemes: dict[GatewayPort, str] = field(default_factory=dict)
    conditions: list[Condition] = field(default_factory=list)  # at most one for each parent
    reads: set[Key] = field(default_factory=set)


def attach(
    route: Key, parents: tuple[ParentRef, ...], hostnames: tuple[str, ...], inputs: Inputs
) -> Attached:
    attached = Attached()
    default = inputs.default_gateway
    for ref in parents or (ParentRef(default.name, default.namespace),):
        key = GATEWAY.key(ref.namespace or route.namespace, ref.name)
        parent = _parent(ref.kind, key.namespace, key.name, ref.section_name, ref.port)
        if (ref.group, ref.kind) != (GATEWAY.group, GATEWAY.name):
            message = f"a route attaches only to a Gateway, and {ref.name} is a {ref.kind}"
            found: Condition | None = condition(XdsReason.NO_MATCHING_PARENT, message)
        else:
            attached.reads |= {key, namespace_key(route.namespace)}
            found = _attach_to(key, parent, route, hostnames or (ANY_HOST,), inputs, attached)
            if found and inputs.awaits_rules(key):
                # Until then the Gateway is absent, or the implied one stands in for it.
                found = rules_not_ready(f"the Gateway {key.path}")
        if found:
            attached.conditions.append(replace(found, parent=parent))
    return attached


def _attach_to(
    key: Key,
    parent: Parent,
    route: Key,
    hostnames: tuple[str, ...],
    inputs: Inputs,
    attached: Attached,
) -> Condition | None:
    if (gateway := inputs.gateway(key)) is None:
        message = f"the Gateway {key.path} does not exist; apply it, or correct parentRefs"
        return condition(XdsReason.NO_MATCHING_PARENT, message, key)
    named = named_listeners(gateway, parent.section_name, parent.port)
    if not named:
        message = f"the Gateway {key.path} has no listener with that sectionName and port"
        return condition(XdsReason.NO_MATCHING_PARENT, message)
    unsupported = [listener for listener in named if listener.protocol not in SUPPORTED_PROTOCOLS]
    if unsupported == named:
        return _on_unsupported(XdsReason.NOT_ALLOWED_BY_LISTENERS, named[0], key)
    labels = inputs.namespace_labels(route.namespace)
    willing = [listener for listener in named if allows(listener, key, route, labels)]
    if not willing:
        message = (
            f"allowedRoutes of the Gateway {key.path} admits no {display_name(route.kind)} "
            f"from {route.namespace} on an HTTP or HTTPS listener"
        )
        return condition(XdsReason.NOT_ALLOWED_BY_LISTENERS, message)
    shared = [
        (listener, HostBinding(listener.hostname or ANY_HOST, hostname, host))
        for listener in willing
        for hostname in hostnames
        if (host := narrower_host(listener.hostname or ANY_HOST, hostname))
    ]
    if not shared:
        message = f"no listener of the Gateway {key.path} serves any of the route's hostnames"
        return condition(XdsReason.NO_MATCHING_LISTENER_HOSTNAME, message)
    shared = [(listener, one) for listener, one in shared if owns(listener, one.host, gateway)]
    if not shared:
        message = (
            f"on the Gateway {key.path}, a more specific listener has all the route's hostnames"
        )
        return condition(XdsReason.NO_MATCHING_LISTENER_HOSTNAME, message)
    for listener, binding in shared:
        attachment = _attachment(parent, GatewayPort(key, listener.port), listener.name, binding)
        attached.attachments.append(attachment)
        attached.schemes[attachment.at] = listener.protocol.lower()
    # A listener that cannot serve still keeps its hostname from the others on its port.
    for listener in unsupported:
        hosts = filter(None, (narrower_host(listener.hostname or ANY_HOST, h) for h in hostnames))
        is_beside = on_tcp(listener.protocol) and (key, listener.port) in attached.schemes
        if is_beside and any(owns(listener, host, gateway) for host in hosts):
            return _on_unsupported(XdsReason.LISTENER_NOT_READY, listener, key)
    return None


def _on_unsupported(reason: XdsReason, listener: Listener, gateway: Key) -> Condition:
    message = (
        f"the listener {listener.name} of the Gateway {gateway.path} is closed, "
        f"as the protocol {listener.protocol} is not supported"
    )
    return replace(condition(reason, message, gateway), listener=listener.name)
