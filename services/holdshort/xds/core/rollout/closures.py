"""Answers 500 to the requests that a rejected route was to protect.

A closure is attached and ranked as the route would have been, so it takes no request that a valid
route of its namespace could not take.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.httproute import Match
from holdshort.contracts.records import Rejection
from holdshort.xds.core import matching
from holdshort.xds.core.resolve.attachment import Slot, Socket, attach
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.rollout.route_plan import (
    REJECTED,
    Entry,
    Exposure,
    Placement,
    RoutePlan,
    closed_entry,
)


@dataclass(frozen=True)
class ClosurePlan:
    placements: dict[Socket, Placement] = field(default_factory=dict)
    reads: frozenset[Key] = frozenset()


def table_key(route: Key) -> Key:
    """What a closure is kept under in a port's table, beside its route's serving revision."""
    return Key("closure", route.namespace, route.name)


def plan_closure(
    key: Key, rejection: Rejection, serving: RoutePlan | None, inputs: Inputs, exposure: Exposure
) -> ClosurePlan:
    closure = rejection.closure
    assert closure is not None

    def entries(protected: set[Match]) -> Iterator[Entry]:
        for position, match in enumerate(closure.matches):
            if match not in protected:
                rank = matching.precedence(match), closure.since, key.path, REJECTED, position
                where = rank, key, rejection.revision, REJECTED
                yield closed_entry(where, f"{key.path}/rejected", match, exposure, 500)

    attachment = attach(key.namespace, closure.parents, closure.hostnames, inputs)
    placements = {
        socket: Placement(tuple(sorted(slots)), tuple(entries(_protected(serving, socket, slots))))
        for socket, slots in attachment.slots.items()
    }
    return ClosurePlan(placements, frozenset(attachment.reads))


def _protected(serving: RoutePlan | None, socket: Socket, slots: set[Slot]) -> set[Match]:
    """What the last good revision protects there goes on being served."""
    placement = serving.placements.get(socket) if serving else None
    if placement is None or not slots <= set(placement.slots):
        return set()
    return {entry.match for entry in placement.entries if entry.protected}
