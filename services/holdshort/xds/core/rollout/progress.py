"""Follows each route and Gateway from its plan to the proxies' answer, and says how it stands."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from holdshort.contracts.health import Dependency, Readiness, Role, State
from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.xds.core.envoy.resources import ResourceId, Type
from holdshort.xds.core.resolve.attachment import Slot, Socket, rules_not_ready
from holdshort.xds.core.resolve.conditions import Trouble, worst
from holdshort.xds.core.rollout.planner import Planner, RouteState
from holdshort.xds.core.rollout.route_plan import RoutePlan


class Delivery(Struct, frozen=True):
    """How far the connected proxies of one Gateway have come."""

    acknowledged: int  # the generation that all of them have
    refusals: dict[ResourceId, str] = {}


@dataclass(slots=True)
class _Track:
    generations: dict[Key, int] = field(default_factory=dict)  # what each Gateway must reach
    gateways: frozenset[Key] = frozenset()  # of those, the ones that it has not left
    stage: object = None  # what those generations deliver
    newest: int = 0
    active: int | None = None
    was_ready: bool = False


class Progress:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._deliveries: dict[Key, Delivery] = {}
        self._tracks: dict[Key, _Track] = defaultdict(_Track)
        self._unacknowledged: dict[Key, set[Key]] = defaultdict(set)

    def route_planned(self, key: Key) -> None:
        """Call it after the commit."""
        plan = self._planner.routes[key].plan
        stage = (plan.revision, plan.trouble, *self._listeners(plan)) if plan else None
        self._expect(key, stage, plan.gateways if plan else ())

    def gateway_planned(self, key: Key) -> None:
        record = self._planner.inputs.gateways.get(key)
        awaits_rules = self._planner.inputs.awaits_rules(key)
        trouble = self._planner.gateway(key).trouble
        stage = (record.revision, awaits_rules, trouble) if record else None
        self._expect(key, stage, [key])

    def generation(self, key: Key, gateway: Key) -> int:
        """What a proxy of the Gateway must have acknowledged to hold the resource as it is."""
        return self._tracks[key].generations.get(gateway, 0) if key in self._tracks else 0

    def delivered(self, gateway: Key, delivery: Delivery | None) -> set[Key]:
        """Returns the resources to judge again. `None` means that no proxy is connected."""
        before = self._deliveries.pop(gateway, None)
        if delivery:
            self._deliveries[gateway] = delivery
        affected = self._unacknowledged.pop(gateway, set())
        only_advanced = (
            before
            and delivery
            and before.acknowledged <= delivery.acknowledged
            and before.refusals == delivery.refusals
        )
        if not only_advanced and (config := self._planner.gateways.get(gateway)):
            affected |= {gateway, *config.routes}
        return affected

    def judge(self, key: Key) -> Readiness | None:
        """None for a resource that is gone from every proxy. Until then it is `Deleting`."""
        track = self._tracks[key]
        awaiting = self._awaiting(key, track)
        if track.stage is None:
            if awaiting:
                return _readiness(awaiting, track.newest, track.active)
            del self._tracks[key]
            self._planner.forget(key)
            return None
        if key in self._planner.routes:
            readiness = self._judge_route(key, self._planner.routes[key], track, awaiting)
        else:
            readiness = self._judge_gateway(key, track, awaiting)
        return self._deferring(readiness, track.gateways)

    def _deferring(self, readiness: Readiness, gateways: frozenset[Key]) -> Readiness:
        """The proxies that we lack may be connected to another xds."""
        unseen = gateways - self._deliveries.keys()
        if unseen and unseen == gateways:
            return replace(readiness, abstains=True)
        if unseen and readiness.reason == XdsReason.NO_PROXY:
            return replace(readiness, unseen=tuple(sorted(map(str, unseen))))
        return readiness

    def _expect(self, key: Key, stage: object, gateways: Iterable[Key]) -> None:
        # A change of rules alone is no new stage: the route keeps working meanwhile.
        track = self._tracks[key]
        if stage != track.stage:
            track.stage, track.gateways = stage, _interned(frozenset(gateways))
            for gateway in {*track.gateways, *track.generations} & self._planner.gateways.keys():
                track.generations[gateway] = self._planner.gateways[gateway].config.generation

    def _awaiting(self, key: Key, track: _Track) -> Trouble | None:
        behind = [
            gateway
            for gateway, generation in track.generations.items()
            if gateway in self._deliveries and self._deliveries[gateway].acknowledged < generation
        ]
        for gateway in behind:
            self._unacknowledged[gateway].add(key)
        for left in track.generations.keys() - track.gateways - {*behind}:
            del track.generations[left]
        if not behind:
            return None
        message = (
            f"a proxy of the Gateway {behind[0].path} has not acknowledged it yet; "
            "`holdshort get proxies` shows which"
        )
        return Trouble(State.NOT_READY, XdsReason.AWAITING_PROXY, message)

    def _settle(
        self, track: _Track, trouble: Trouble | None, awaiting: Trouble | None, active: int | None
    ) -> Trouble | None:
        """What proxies have not acknowledged is not so yet, whether good or bad."""
        is_ready = trouble is None or trouble.state.ready
        if awaiting:
            still_works = is_ready and track.was_ready
            return replace(awaiting, state=State.WARN) if still_works else awaiting
        if not track.gateways or any(gateway in self._deliveries for gateway in track.gateways):
            track.active = active
        track.was_ready = is_ready
        return trouble

    def _judge_route(
        self, key: Key, state: RouteState, track: _Track, awaiting: Trouble | None
    ) -> Readiness:
        plan, serving = state.plan, state.serving
        assert plan is not None
        assert serving is not None
        trouble = worst([_refused(state, plan), plan.trouble, *self._at_gateways(key, plan)])
        in_effect = plan.placements and not (serving.placeholder or _refused(state, plan))
        trouble = self._settle(track, trouble, awaiting, plan.revision if in_effect else None)
        if state.waiting and (held := state.held_by) and not awaiting:
            message = f"revision {plan.revision} keeps serving, as {held.message.partition(';')[0]}"
            works = trouble is None or trouble.state.ready
            trouble = replace(held, state=State.WARN, message=message) if works else trouble
        track.newest = (state.waiting or plan).revision
        return _readiness(trouble, track.newest, track.active, plan.dependencies)

    def _listeners(self, plan: RoutePlan) -> Iterator[tuple[Socket, Slot, list[ResourceId] | None]]:
        """Each place of a route, with the parts of the listener there if that is open."""
        for socket, placement in plan.placements.items():
            open_listeners = self._planner.gateways[socket[0]].open_listeners
            for slot in placement.slots:
                yield socket, slot, open_listeners.get((socket[1], slot.listener))

    def _at_gateways(self, key: Key, plan: RoutePlan) -> Iterator[Trouble | None]:
        takers: list[Key | None] = []
        unreachable: list[Trouble | None] = []
        for (gateway, port), slot, parts in self._listeners(plan):
            takers.append(self._planner.gateways[gateway].taker(key, port, slot))
            if (delivery := self._deliveries.get(gateway)) is None:
                unreachable.append(_no_proxy(gateway))
                continue
            for upstream in plan.upstreams if delivery.refusals else ():
                for kind in (Type.CLUSTER, Type.ENDPOINTS):
                    if message := delivery.refusals.get((kind, upstream.cluster)):
                        yield _proxy_refused(message)
            refusal = next(filter(None, map(delivery.refusals.get, parts or ())), None)
            if refusal and gateway not in self._planner.inputs.gateways:
                unreachable.append(_implied_port_refused(port, refusal))
            else:
                is_sound = parts and not refusal
                unreachable.append(None if is_sound else _listener_not_ready(gateway, port))
        if trouble := worst(unreachable):
            yield trouble if all(unreachable) else replace(trouble, state=State.WARN)
        if takers and all(takers) and (taker := takers[0]):
            message = f"it can never match, as the HTTPRoute {taker.path} takes all its requests"
            yield Trouble(State.WARN, XdsReason.SHADOWED, message)

    def _judge_gateway(self, key: Key, track: _Track, awaiting: Trouble | None) -> Readiness:
        inputs, delivery = self._planner.inputs, self._deliveries.get(key)
        revision = track.newest = inputs.gateways[key].revision
        if inputs.awaits_rules(key):
            return _readiness(rules_not_ready("this Gateway"), revision, None)
        troubles = [self._planner.gateway(key).trouble, None if delivery else _no_proxy(key)]
        for (kind, name), message in delivery.refusals.items() if delivery else ():
            if kind in (Type.LISTENER, Type.SECRET):
                which = f"the Secret {name}: " if kind is Type.SECRET else ""
                troubles.append(_proxy_refused(which + message))
        trouble = self._settle(track, worst(troubles), awaiting, revision)
        return _readiness(trouble, revision, track.active)


def _refused(state: RouteState, plan: RoutePlan) -> Trouble | None:
    refusal = state.refusal
    return (
        _proxy_refused(refusal.message) if refusal and refusal.revision == plan.revision else None
    )


def _proxy_refused(message: str) -> Trouble:
    return Trouble(State.ERROR, XdsReason.PROXY_REFUSED, f"Envoy refused it: {message}")


def _listener_not_ready(gateway: Key, port: int) -> Trouble:
    message = f"its listener on port {port} of the Gateway {gateway.path} is closed or was refused"
    return Trouble(State.NOT_READY, XdsReason.LISTENER_NOT_READY, message, gateway)


def _implied_port_refused(port: int, refusal: str) -> Trouble:
    """The implied Gateway is no resource, and has no verdict to point to."""
    message = f"Envoy refused port {port} of the default Gateway: {refusal}"
    return Trouble(State.NOT_READY, XdsReason.LISTENER_NOT_READY, message)


@functools.lru_cache(maxsize=256)
def _interned(gateways: frozenset[Key]) -> frozenset[Key]:
    return gateways


def _no_proxy(gateway: Key) -> Trouble:
    message = f"no proxy is connected; start an Envoy whose node id is {gateway}"
    return Trouble(State.NOT_READY, XdsReason.NO_PROXY, message)


def _readiness(
    trouble: Trouble | None,
    revision: int,
    active: int | None,
    dependencies: tuple[Dependency, ...] = (),
) -> Readiness:
    if trouble is None:
        return Readiness(State.OK, None, None, revision, active, dependencies)
    if cause := trouble.cause:
        others = (dependency for dependency in dependencies if dependency.key != cause)
        dependencies = (Dependency.on(cause, Role.WAITS), *others)
    return Readiness(trouble.state, trouble.reason, trouble.message, revision, active, dependencies)
