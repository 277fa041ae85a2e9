"""Decides which revision of each route serves, and keeps each Gateway's configuration to match."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.httproute import HTTPRoute
from holdshort.contracts.records import Accepted, Serving
from holdshort.xds.core.matching import covers_host
from holdshort.xds.core.resolve.attachment import Socket
from holdshort.xds.core.resolve.conditions import Trouble
from holdshort.xds.core.resolve.inputs import Inputs, set_or_drop
from holdshort.xds.core.rollout import closures, handover, overlap
from holdshort.xds.core.rollout.closures import ClosurePlan
from holdshort.xds.core.rollout.gateway_config import GatewayConfig
from holdshort.xds.core.rollout.port_table import PortTable
from holdshort.xds.core.rollout.route_plan import (
    REJECTED,
    Entry,
    Exposure,
    Placement,
    RoutePlan,
    plan_route,
)

_NO_CLOSURE = ClosurePlan()


@dataclass(slots=True)
class Refusal:
    """A proxy would not take this revision of a route. It lapses when what was offered changes."""

    revision: int
    offered: dict[Socket, Placement]
    message: str
    exposure: Exposure = Exposure.CLOSED


@dataclass(slots=True)
class RouteState:
    serving: Serving[HTTPRoute] | None = None
    plan: RoutePlan | None = None  # of the serving revision, as installed
    waiting: RoutePlan | None = None  # of a newer revision that is held back
    held_by: Trouble | None = None
    refusal: Refusal | None = None

    def reads(self) -> set[Key]:
        return {key for plan in (self.plan, self.waiting) if plan for key in plan.reads}


def rank(serving: Serving[Any] | None) -> tuple[int, bool, int]:
    """Grows as a route goes on. A revision that has served is further than any placeholder."""
    if serving is None:
        return 0, False, 0
    return serving.route.created, not serving.placeholder, serving.route.revision


@dataclass
class Planner:
    inputs: Inputs
    listener_address: str
    routes: dict[Key, RouteState] = field(default_factory=dict)
    gateways: dict[Key, GatewayConfig] = field(default_factory=dict)
    # The routes whose serving revision has changed. They are to be stored before they are pushed.
    unsaved: set[Key] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._readers: dict[Key, set[Key]] = defaultdict(set)
        self._held: set[Key] = set()
        self._closures: dict[Key, ClosurePlan] = {}
        self._refused_closures: dict[Key, int] = {}  # the revision, where a proxy would not take it
        # What another xds serves, if that is further on. We may not have heard of the route yet.
        self._ahead: dict[Key, Serving[HTTPRoute]] = {}

    def restore(self, serving: dict[Key, Serving[HTTPRoute]]) -> None:
        self.routes = {key: RouteState(record) for key, record in serving.items()}

    def serving(self, key: Key) -> Serving[HTTPRoute] | None:
        return state.serving if (state := self.routes.get(key)) else None

    def compare(self, key: Key, stored: Serving[HTTPRoute] | None) -> None:
        """Replicas share the store, and can differ while an edit is held. The furthest wins."""
        ours = rank(self.serving(key))
        set_or_drop(self._ahead, key, stored if rank(stored) > ours else None)
        if rank(stored) < ours:
            self.unsaved.add(key)

    def readers(self, key: Key) -> set[Key]:
        """The routes whose plans depend on this key."""
        return self._readers.get(key, set())

    def gateway(self, key: Key) -> GatewayConfig:
        if key not in self.gateways:
            self.gateways[key] = GatewayConfig(key, self.inputs, self.listener_address)
        return self.gateways[key]

    def forget(self, key: Key) -> None:
        """Drops what is left of a deleted route."""
        self.routes.pop(key, None)

    def refuse(self, entry: Entry, message: str) -> None:
        """Takes out the revision of a route that holds an entry which a proxy refused."""
        state = self.routes.get(entry.route)
        if entry.rule == REJECTED:
            self._refused_closures[entry.route] = entry.revision
        elif state and state.serving and state.serving.route.revision == entry.revision:
            if state.refusal is None:
                whole = self._plan_revision(entry.route, state, state.serving.route)
                state.refusal = Refusal(entry.revision, whole.placements, message)
            if entry.is_closed:
                state.refusal.exposure = Exposure.CLOSED_WITHOUT_REGEXES

    def replan(self, keys: Iterable[Key]) -> Iterator[Key]:
        """Yields each route as it is dealt with, so that the caller can let other work in."""
        replanned = set(keys)
        for key in replanned:
            state = self.routes.setdefault(key, RouteState())
            before = self._reads(key)
            self._replan(key, state)
            self._close(key, state)
            self._reindex(key, before, self._reads(key))
            yield key
        # Last, and for all of them: what is public depends on every other route.
        for key in list(self._held):
            state, before = self.routes[key], self._reads(key)
            if self._would_leave_requests_open(key, state, everywhere=key in replanned):
                self._serve(key, state, self.inputs.routes[key], placeholder=False)
                self._reindex(key, before, self._reads(key))
                yield key

    def _replan(self, key: Key, state: RouteState) -> None:
        newest = self.inputs.routes.get(key)
        if (ahead := self._ahead.get(key)) and newest and self._can_serve(ahead.route, newest):
            state.serving = max(state.serving, self._ahead.pop(key), key=rank)
        serving = state.serving
        if serving and state.plan is None and serving.route != newest:
            # It changed while we were away, and held edits must learn what it ceases to protect.
            self._install(key, state, self._plan(key, state, serving))
        self._hold(key, state, None, None)
        if newest is None:
            self._save(key, state, None)
            self._install(key, state, None)
            return
        plan = self._plan_revision(key, state, newest)
        if serving is None or serving.route.created != newest.created:
            self._serve(key, state, newest, plan, placeholder=bool(plan.awaited))
        elif serving.route.revision == newest.revision or not plan.awaited:
            self._serve(key, state, newest, plan, placeholder=serving.placeholder)
        else:
            old = self._plan(key, state, serving)
            already = {trouble.cause for trouble in old.awaited}
            new_waits = [trouble for trouble in plan.awaited if trouble.cause not in already]
            is_sound = old.has_working_rule and not self._exposure(state, serving)
            edit = serving.route.document, newest.document
            if new_waits and is_sound and not handover.holds_up_a_bundle(*edit, self.inputs):
                self._save(key, state, replace(serving, joining=old.joining))
                self._install(key, state, old)
                self._hold(key, state, plan, new_waits[0])
            else:
                self._serve(key, state, newest, plan, placeholder=serving.placeholder)

    def _close(self, key: Key, state: RouteState) -> None:
        """Installs what the route's rejected revision closes, in place of what it closed before."""
        for table, placement in self._tables(self._closures.pop(key, _NO_CLOSURE)):
            table.remove(closures.table_key(key), placement)
        if (rejection := self.inputs.closures.get(key)) is None:
            self._refused_closures.pop(key, None)
            return
        is_refused = self._refused_closures.get(key) == rejection.revision
        exposure = Exposure.CLOSED_WITHOUT_REGEXES if is_refused else Exposure.CLOSED
        plan = closures.plan_closure(key, rejection, state.plan, self.inputs, exposure)
        self._closures[key] = plan
        for table, placement in self._tables(plan):
            table.add(closures.table_key(key), placement)

    def _tables(self, plan: ClosurePlan) -> Iterator[tuple[PortTable, Placement]]:
        for (gateway, port), placement in plan.placements.items():
            if table := self.gateway(gateway).ports.get(port):
                yield table, placement

    def _reads(self, key: Key) -> set[Key]:
        return self.routes[key].reads() | self._closures.get(key, _NO_CLOSURE).reads

    def _can_serve(self, route: Accepted[HTTPRoute], newest: Accepted[HTTPRoute]) -> bool:
        """Whether our inputs have come as far as those of the xds that chose this revision."""
        has_rules = route.rules_revision <= self.inputs.rulebook.watermark
        return has_rules and route.created == newest.created and route.revision <= newest.revision

    def _serve(
        self,
        key: Key,
        state: RouteState,
        record: Accepted[HTTPRoute],
        plan: RoutePlan | None = None,
        *,
        placeholder: bool,
    ) -> None:
        plan = plan or self._plan_revision(key, state, record)
        if state.refusal and state.refusal.offered != plan.placements:
            state.refusal = None
        serving = Serving(record, placeholder and bool(plan.awaited), plan.joining)
        self._save(key, state, serving)
        self._hold(key, state, None, None)
        self._install(key, state, self._plan(key, state, serving, plan))

    def _plan(
        self,
        key: Key,
        state: RouteState,
        serving: Serving[HTTPRoute],
        whole: RoutePlan | None = None,
    ) -> RoutePlan:
        exposure = self._exposure(state, serving)
        if whole and not exposure:
            return whole
        return self._plan_revision(key, state, serving.route, exposure)

    def _plan_revision(
        self,
        key: Key,
        state: RouteState,
        record: Accepted[HTTPRoute],
        exposure: Exposure = Exposure.WHOLE,
    ) -> RoutePlan:
        joining = handover.joining_rules(record, state.serving, self.inputs)
        return plan_route(key, record, self.inputs, exposure, joining)

    def _exposure(self, state: RouteState, serving: Serving[HTTPRoute]) -> Exposure:
        if state.refusal and state.refusal.revision == serving.route.revision:
            return state.refusal.exposure
        lacks_rules = serving.route.rules_revision > self.inputs.rulebook.watermark
        # A new route never serves without its rules, yet nothing else may take what it protects.
        return Exposure.CLOSED if serving.placeholder and lacks_rules else Exposure.WHOLE

    def _would_leave_requests_open(self, key: Key, state: RouteState, everywhere: bool) -> bool:
        """Whether holding the edit would leave public what should no longer be, or never was.

        Unless asked to look `everywhere`, it looks only at the hosts that have just changed.
        """
        old, new = (plan.placements if plan else {} for plan in (state.plan, state.waiting))
        for socket in old.keys() | new.keys():
            if (table := self.gateway(socket[0]).ports.get(socket[1])) is None:
                continue
            patterns = {slot.host for p in (old, new) if socket in p for slot in p[socket].slots}
            for host in table.hosts_under(patterns) if everywhere else table.changed_hosts():
                if any(covers_host(pattern, host) for pattern in patterns):
                    before, after = table.entries(host), table.entries(host, (key, new.get(socket)))
                    removed = table.removed_protections(host)
                    if overlap.protects_public_requests(key, before, after):
                        return True
                    if overlap.inherits_protected_requests(key, before, after, removed):
                        return True
        return False

    def _save(self, key: Key, state: RouteState, serving: Serving[HTTPRoute] | None) -> None:
        if serving != state.serving:
            self.unsaved.add(key)
        state.serving = serving

    def _hold(
        self, key: Key, state: RouteState, plan: RoutePlan | None, trouble: Trouble | None
    ) -> None:
        state.waiting, state.held_by = plan, trouble
        if plan:
            self._held.add(key)
        else:
            self._held.discard(key)

    def _install(self, key: Key, state: RouteState, plan: RoutePlan | None) -> None:
        old, state.plan = state.plan, plan
        if old:
            for gateway in old.gateways:
                self.gateway(gateway).remove(key, old)
        if plan:
            for gateway in plan.gateways:
                self.gateway(gateway).add(key, plan)

    def _reindex(self, route: Key, before: set[Key], now: set[Key]) -> None:
        for key in before - now:
            self._readers[key].discard(route)
            if not self._readers[key]:
                del self._readers[key]
        for key in now - before:
            self._readers[key].add(route)
