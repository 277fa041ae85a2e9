"""Decides which revision of each route serves, and keeps each Gateway's configuration to match."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.httproute import HTTPRoute
from holdshort.contracts.records import Accepted, Serving
from holdshort.xds.core import overlap
from holdshort.xds.core.attachment import Socket
from holdshort.xds.core.gateway_config import GatewayConfig
from holdshort.xds.core.inputs import Inputs, set_or_drop
from holdshort.xds.core.matching import covers_host
from holdshort.xds.core.route_plan import Entry, Exposure, Placement, RoutePlan, plan_route
from holdshort.xds.core.trouble import Trouble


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
        if state and state.serving and state.serving.route.revision == entry.revision:
            if state.refusal is None:
                whole = plan_route(entry.route, state.serving.route, self.inputs)
                state.refusal = Refusal(entry.revision, whole.placements, message)
            if entry.is_closed:
                state.refusal.exposure = Exposure.CLOSED_WITHOUT_REGEXES

    def replan(self, keys: Iterable[Key]) -> Iterator[Key]:
        """Yields each route as it is dealt with, so that the caller can let other work in."""
        replanned = set(keys)
        for key in replanned:
            state = self.routes.setdefault(key, RouteState())
            before = state.reads()
            self._replan(key, state)
            self._reindex(key, before, state.reads())
            yield key
        # Last, and for all of them: what is public depends on every other route.
        for key in list(self._held):
            state, before = self.routes[key], self.routes[key].reads()
            if self._would_protect_public_requests(key, state, everywhere=key in replanned):
                self._serve(key, state, self.inputs.routes[key], placeholder=False)
                self._reindex(key, before, state.reads())
                yield key

    def _replan(self, key: Key, state: RouteState) -> None:
        newest = self.inputs.routes.get(key)
        if (ahead := self._ahead.get(key)) and newest and self._can_serve(ahead.route, newest):
            state.serving = max(state.serving, self._ahead.pop(key), key=rank)
        serving = state.serving
        self._hold(key, state, None, None)
        if newest is None:
            self._save(key, state, None)
            self._install(key, state, None)
            return
        plan = plan_route(key, newest, self.inputs)
        if serving is None or serving.route.created != newest.created:
            self._serve(key, state, newest, plan, placeholder=bool(plan.awaited))
        elif serving.route.revision == newest.revision or not plan.awaited:
            self._serve(key, state, newest, plan, placeholder=serving.placeholder)
        else:
            old = self._plan(key, state, serving)
            already = {trouble.cause for trouble in old.awaited}
            new_waits = [trouble for trouble in plan.awaited if trouble.cause not in already]
            if new_waits and old.has_working_rule and not self._exposure(state, serving):
                self._install(key, state, old)
                self._hold(key, state, plan, new_waits[0])
            else:
                self._serve(key, state, newest, plan, placeholder=serving.placeholder)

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
        plan = plan or plan_route(key, record, self.inputs)
        if state.refusal and state.refusal.offered != plan.placements:
            state.refusal = None
        serving = Serving(record, placeholder and bool(plan.awaited))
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
        return (
            whole
            if whole and not exposure
            else plan_route(key, serving.route, self.inputs, exposure)
        )

    def _exposure(self, state: RouteState, serving: Serving[HTTPRoute]) -> Exposure:
        if state.refusal and state.refusal.revision == serving.route.revision:
            return state.refusal.exposure
        lacks_rules = serving.route.rules_revision > self.inputs.rulebook.watermark
        # A new route never serves without its rules, yet nothing else may take what it protects.
        return Exposure.CLOSED if serving.placeholder and lacks_rules else Exposure.WHOLE

    def _would_protect_public_requests(self, key: Key, state: RouteState, everywhere: bool) -> bool:
        """Unless asked to look `everywhere`, it looks only at the hosts that have just changed."""
        old, new = (plan.placements if plan else {} for plan in (state.plan, state.waiting))
        for socket in old.keys() | new.keys():
            if (table := self.gateway(socket[0]).ports.get(socket[1])) is None:
                continue
            patterns = {host for p in (old, new) if socket in p for _, host in p[socket].slots}
            for host in table.hosts_under(patterns) if everywhere else table.changed_hosts():
                if any(covers_host(pattern, host) for pattern in patterns):
                    before, after = table.entries(host), table.entries(host, (key, new.get(socket)))
                    if overlap.protects_public_requests(key, before, after):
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
