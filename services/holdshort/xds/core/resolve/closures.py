"""Resolves a closure: the requests that a rejected route was to protect, which must fail.

A closure is attached and ranked as the route would have been, so it takes no request that a valid
route of its namespace could not take.
"""

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import ROUTE_KINDS
from holdshort.contracts.records import Closure
from holdshort.contracts.routes.matches import Match
from holdshort.xds.core import ir
from holdshort.xds.core.resolve.attachment import attach
from holdshort.xds.core.resolve.inputs import Inputs


def resolve_closure(
    key: Key, closure: Closure, serving: ir.Route | None, inputs: Inputs
) -> ir.Route:
    """`serving` is the route's last good revision. What that protects goes on being served."""
    attached = attach(key, closure.parents, closure.hostnames, inputs)
    protocol = ROUTE_KINDS[key.kind].protocol

    def rule_on(at: ir.GatewayPort) -> ir.Rule:
        served = _protected_by(serving, at, attached.attachments) if serving else set()
        return ir.Rule(
            index=ir.REJECTED,
            name="rejected",
            protocol=protocol,
            matches=tuple(match for match in closure.matches if match not in served),
            is_protected=True,
            action=ir.Respond(protocol.failure_status),
        )

    return ir.Route(
        attachments=tuple(attached.attachments),
        rules={at: (rule_on(at),) for at in attached.schemes},
        reads=tuple(attached.reads),
    )


def _protected_by(route: ir.Route, at: ir.GatewayPort, closed: list[ir.Attachment]) -> set[Match]:
    served = {one.binding for one in route.attachments if one.at == at}
    if any(one.at == at and one.binding not in served for one in closed):
        return set()
    return {match for rule in route.rules[at] if rule.is_protected for match in rule.matches}
