"""Follows each resource from its plan to the proxies' ACK, and gives its readiness."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from holdshort.contracts.health import Condition, Readiness
from holdshort.contracts.interning import interner
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.kinds.gateway_api.backend_tls import BACKEND_TLS_POLICY
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, LISTENER_SET
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.xds.core import ir
from holdshort.xds.core.envoy import listeners
from holdshort.xds.core.envoy.resources import ResourceId, Type
from holdshort.xds.core.resolve import certificates
from holdshort.xds.core.resolve.conditions import (
    NOT_OBSERVED,
    all_ready,
    as_warning,
    condition,
    nacked,
    no_proxy,
    readiness,
)
from holdshort.xds.core.rollout.planner import Planner
from holdshort.xds.core.rollout.resolved_status import resolved_status
from holdshort.xds.core.rollout.route_state import RouteState
from holdshort.xds.core.rollout.targets import targets_of, targets_of_policy

_intern_gateways = interner(256)


class AckStatus(Struct, frozen=True):
    """How far the connected proxies of one Gateway have come."""

    acknowledged: int  # the generation that all of them have
    nacks: dict[ResourceId, str] = {}
    observes: bool = False  # whether any of them probes backends and reports load
    looking_up: frozenset[Key] = frozenset()  # the backends that may still lack addresses


class _Stage(Struct, frozen=True, gc=False):
    """What proxies are to be given of a resource. Each new one has to be ACKed."""

    revision: int
    conditions: tuple[Condition, ...]
    attachments: tuple[ir.Attachment, ...] = ()
    listeners: tuple[list[ResourceId] | None, ...] = ()  # one for each attachment, if it is open
    gateways: tuple[Key, ...] = ()  # of what has no attachments


class _Track(Struct, gc=False):
    generations: Mapping[Key, int] = {}  # what each Gateway must reach
    gateways: frozenset[Key] = frozenset()  # of those, the ones that it has not left
    stage: _Stage | None = None  # what those generations deliver
    newest: int = 0
    active: int | None = None
    was_ready: bool = False


class Progress:
    def __init__(self, planner: Planner) -> None:
        self.now = 0.0  # the time by which certificates are judged
        self._planner = planner
        self._deliveries: dict[Key, AckStatus] = {}
        self._tracks: dict[Key, _Track] = defaultdict(_Track)
        self._unacknowledged: dict[Key, set[Key]] = defaultdict(set)

    def route_planned(self, key: Key) -> None:
        """Call it after the commit."""
        if (plan := self._planner.routes[key].plan) is None:
            self._expect(key, None, ())
            return
        attachments = plan.resolved.attachments
        parts = tuple(map(self._listener_parts, attachments))
        stage = _Stage(plan.revision, plan.resolved.conditions, attachments, parts)
        self._expect(key, stage, plan.gateways)

    def other_planned(self, key: Key) -> None:
        """The same for a Gateway, a ListenerSet or a policy."""
        if status := resolved_status(key, self._planner):
            stage = _Stage(status.revision, status.conditions, gateways=tuple(status.gateways))
            self._expect(key, stage, status.gateways)
        else:
            self._expect(key, None, [key] if key.kind == GATEWAY.token else ())

    def generation(self, key: Key, gateway: Key) -> int:
        """What a proxy of the Gateway must have ACKed to hold the resource as it is."""
        return self._tracks[key].generations.get(gateway, 0) if key in self._tracks else 0

    def delivered(self, gateway: Key, delivery: AckStatus | None) -> set[Key]:
        """Returns the resources whose readiness may change. `None` means no proxy is connected."""
        before = self._deliveries.pop(gateway, None)
        if delivery:
            self._deliveries[gateway] = delivery
        affected = self._unacknowledged.pop(gateway, set())
        only_advanced = (
            before
            and delivery
            and before.acknowledged <= delivery.acknowledged
            and (before.nacks, before.observes) == (delivery.nacks, delivery.observes)
        )
        if not only_advanced and (config := self._planner.gateways.get(gateway)):
            inputs = self._planner.inputs
            policies = (*inputs.edge_policies.records, *inputs.backend_tls.records)
            affected |= {gateway, *config.resolved.groups, *config.routes, *policies}
        elif before and delivery and (config := self._planner.gateways.get(gateway)):
            for backend in before.looking_up ^ delivery.looking_up:
                affected |= self._planner.readers(backend) & config.routes
        return affected

    def readiness(self, key: Key) -> Readiness | None:
        """None for a resource that is gone from every proxy. Until then it is `Deleting`."""
        track = self._tracks[key]
        awaiting = self._awaiting(key, track) or self._awaiting_its_turn(key, track)
        if track.stage is None:
            if awaiting:
                return readiness([awaiting], track.newest, track.active)
            del self._tracks[key]
            self._planner.forget(key)
            return None
        if key in self._planner.routes:
            found = self._of_route(key, self._planner.routes[key], track, awaiting)
        else:
            found = self._of_other(key, track, awaiting)
        # The proxies that we lack may be connected to another xds.
        if not (unseen := track.gateways - self._deliveries.keys()):
            return found
        if unseen == track.gateways:
            return replace(found, abstains=True)
        return found if awaiting else replace(found, unseen=tuple(sorted(map(str, unseen))))

    def _expect(self, key: Key, stage: _Stage | None, gateways: Iterable[Key]) -> None:
        # A change of policies alone is no new stage: the route keeps working meanwhile.
        track = self._tracks[key]
        if stage != track.stage:
            track.gateways = _intern_gateways(frozenset(gateways))
            configs, concerned = self._planner.gateways, {*track.gateways, *track.generations}
            now = {one: configs[one].snapshot.generation for one in concerned & configs.keys()}
            track.generations = _shared(*{**track.generations, **now}.items())
        track.stage = stage  # even if equal, so that the parts of an old plan can be freed

    def _awaiting(self, key: Key, track: _Track) -> Condition | None:
        behind = [
            gateway
            for gateway, generation in track.generations.items()
            if gateway in self._deliveries and self._deliveries[gateway].acknowledged < generation
        ]
        for gateway in behind:
            self._unacknowledged[gateway].add(key)
        if left := track.generations.keys() - track.gateways - {*behind}:
            track.generations = _shared(*(g for g in track.generations.items() if g[0] not in left))
        if not behind:
            return None
        message = (
            f"a proxy of the Gateway {behind[0].path} has not acknowledged it yet; "
            "`holdshort get proxies` shows which"
        )
        return condition(XdsReason.AWAITING_PROXY, message)

    def _awaiting_its_turn(self, key: Key, track: _Track) -> Condition | None:
        if track.stage is None or (found := owed(self._planner, key, self._deliveries)) is None:
            return None
        self._unacknowledged[found[0]].add(key)
        return found[1]

    def _settle(
        self, track: _Track, found: list[Condition], awaiting: Condition | None, active: int | None
    ) -> list[Condition]:
        """What proxies have not ACKed is not so yet, whether good or bad."""
        if awaiting:
            return [as_warning(awaiting) if track.was_ready and all_ready(found) else awaiting]
        if not track.gateways or any(gateway in self._deliveries for gateway in track.gateways):
            track.active = active
        track.was_ready = all_ready(found)
        return found

    def _of_route(
        self, key: Key, state: RouteState, track: _Track, awaiting: Condition | None
    ) -> Readiness:
        plan = state.plan
        assert plan is not None
        found = [state.nack.condition] if state.nack else []
        # First among the warnings, as it is about requests that go unchecked.
        found += self._overrides(key, plan.gateways)
        found += (*plan.resolved.conditions, *self._at_gateways(key, plan.resolved))
        in_effect = plan.gateways and not (state.phase.is_placeholder or state.phase.is_nacked)
        found = self._settle(track, found, awaiting, plan.revision if in_effect else None)
        if state.hold and not awaiting:
            why = state.hold.reason.message.partition(";")[0]
            message = f"revision {plan.revision} keeps serving, as {why}"
            found.insert(0, as_warning(replace(state.hold.reason, message=message)))
        track.newest = (state.hold.plan if state.hold else plan).revision
        report = readiness(found, track.newest, track.active, plan.resolved.dependencies)
        report = replace(report, targets=targets_of(plan.resolved, self._is_probed))
        seen = [self._deliveries[one] for one in track.gateways if one in self._deliveries]
        has_backends = any(target.part for group in report.targets for target in group)
        if has_backends and not (found or all(one.observes for one in seen)):
            return replace(report, reason=XdsReason.NOT_OBSERVED, message=NOT_OBSERVED)
        return report

    def _overrides(self, key: Key, gateways: set[Key]) -> Iterable[Condition]:
        overlaps = (self._planner.gateways[one].overlaps for one in sorted(gateways))
        return dict.fromkeys(found for one in overlaps for found in one.overrides(key))

    def _is_probed(self, gateway: Key, cluster: ir.ClusterKey) -> bool:
        delivery, config = self._deliveries.get(gateway), self._planner.gateways[gateway]
        return delivery is not None and delivery.observes and cluster in config.probed

    def _listener_parts(self, attachment: ir.Attachment) -> list[ResourceId] | None:
        return self._planner.gateways[attachment.at.gateway].parts(attachment.listener_id)

    def _at_gateways(self, key: Key, route: ir.Route) -> Iterator[Condition]:
        for gateway in dict.fromkeys(at.gateway for at in route.rules):
            if (delivery := self._deliveries.get(gateway)) and delivery.nacks:
                kinds = (Type.CLUSTER, Type.ENDPOINTS)
                ids = ((kind, cluster.name) for cluster in route.clusters for kind in kinds)
                yield from map(nacked, filter(None, map(delivery.nacks.get, ids)))
            if delivery and delivery.looking_up:
                used = {one.resource for group in route.forwarded_clusters() for one in group}
                yield from map(_looking_up, sorted(used & delivery.looking_up))
        unreachable = list(map(self._unreachable, route.attachments))
        yield from _as_alternatives(unreachable)
        gateways = self._planner.gateways
        others = [gateways[one.at.gateway].shadowed_by(key, one) for one in route.attachments]
        if others and all(others) and (other := others[0]):
            name = f"the {display_name(other.kind)} {other.path}"
            message = f"it can never match, as {name} takes all its requests"
            yield condition(XdsReason.SHADOWED, message)

    def _unreachable(self, attachment: ir.Attachment) -> Condition | None:
        (gateway, port), parts = attachment.at, self._listener_parts(attachment)
        if (delivery := self._deliveries.get(gateway)) is None:
            return replace(no_proxy(gateway), parent=attachment.parent, cause=gateway, is_root=True)
        nack = next(filter(None, map(delivery.nacks.get, parts or ())), None)
        host, parent = attachment.binding.host, attachment.parent
        if of_stream := delivery.nacks and delivery.nacks.get(listeners.stream_id(port, host)):
            return replace(nacked(of_stream), parent=parent)
        if parts and not nack:
            listener = self._planner.gateways[gateway].listeners[attachment.listener_id]
            found = self._refused_by_clients(listener, host)
            return found and replace(found, parent=parent)
        if gateway in self._planner.inputs.gateways:
            where = f"port {port} of the {parent.kind} {parent.key.path}"
            message = f"its listener on {where} is closed or was refused"
            found = condition(XdsReason.LISTENER_NOT_READY, message, parent.key)
        else:  # the implied Gateway is no resource, and has no verdict to point to
            message = f"Envoy refused port {port} of the default Gateway: {nack}"
            found = condition(XdsReason.LISTENER_NOT_READY, message)
        return replace(found, parent=attachment.parent, listener=attachment.listener)

    def _refused_by_clients(self, listener: ir.Listener, host: str) -> Condition | None:
        found = certificates.fault(listener.certificates, host, self.now)
        return found and replace(found, listener=listener.name)

    def _of_other(self, key: Key, track: _Track, awaiting: Condition | None) -> Readiness:
        """Of a Gateway, a ListenerSet or a policy."""
        status = resolved_status(key, self._planner)
        assert status is not None
        revision = track.newest = status.revision
        found = list(status.conditions)
        if key.kind == GATEWAY.token and self._planner.inputs.awaits_rules(key):
            return readiness(found, revision, None)
        if key.kind in (GATEWAY.token, LISTENER_SET.token):
            opened = [one for one in status.listeners if one.is_open]
            for gateway in status.gateways:
                delivery = self._deliveries.get(gateway)
                found += _nacked_listeners(opened, delivery) if delivery else [no_proxy(gateway)]
            found += _as_alternatives([self._refused_by_clients(x, x.hostname) for x in opened])
        # A policy that no Gateway needs yet has no proxy to wait for, and is in effect.
        is_refused = not (status.gateways or all_ready(found))
        found = self._settle(track, found, awaiting, None if is_refused else revision)
        report = readiness(found, revision, track.active)
        if key.kind == BACKEND_TLS_POLICY.token:
            return replace(report, targets=targets_of_policy(key, self._planner, self._is_probed))
        return report


def owed(
    planner: Planner, key: Key, deliveries: Mapping[Key, AckStatus]
) -> tuple[Key, Condition] | None:
    """A Gateway whose proxies lack a filter chain that a route or a ListenerSet needs."""
    hosts: Iterable[tuple[ir.GatewayPort, str]] = ()
    if (state := planner.routes.get(key)) and (plan := state.plan):
        bound = plan.resolved.attachments
        hosts = ((x.at, x.binding.host if plan.streams else x.binding.listener) for x in bound)
    elif key.kind == LISTENER_SET.token and (status := resolved_status(key, planner)):
        hosts = ((ir.GatewayPort(status.gateways[0], x.port), x.hostname) for x in status.listeners)
    for (gateway, port), host in hosts:
        ports, delivery = planner.gateways[gateway].port_listeners, deliveries.get(gateway)
        if delivery and ports.is_owed(port, host, delivery.acknowledged):
            message = (
                f"the hosts on port {port} of the Gateway {gateway.path} have changed often, "
                "so this change waits for the next update of its listener, 30 s at most"
            )
            return gateway, condition(XdsReason.AWAITING_PROXY, message)
    return None


def _nacked_listeners(opened: list[ir.Listener], delivery: AckStatus) -> Iterator[Condition]:
    parts = [(one, listeners.resource_ids(one)) for one in opened if delivery.nacks]
    some_serve = any(delivery.nacks.keys().isdisjoint(its) for _, its in parts)
    for listener, its in parts:
        secrets = dict(listeners.secrets_of(listener))
        for kind, name in its:
            if message := delivery.nacks.get((kind, name)):
                if isinstance(secret := secrets.get(name), ir.Certificate):
                    message = f"the Secret {secret.name}: {message}"
                found = replace(nacked(message), listener=listener.name)
                yield as_warning(found) if some_serve else found


def _as_alternatives(faults: list[Condition | None]) -> Iterator[Condition]:
    """Takes each listener's fault. While one listener works, they are only warnings."""
    one_works = any(one is None or one.state.ready for one in faults)
    return (as_warning(one) if one_works else one for one in faults if one)


@functools.lru_cache(maxsize=256)
def _shared(*generations: tuple[Key, int]) -> Mapping[Key, int]:
    """One copy for all the routes of a push."""
    return dict(generations)


def _looking_up(backend: Key) -> Condition:
    name = f"the {display_name(backend.kind)} {backend.path}"
    return condition(XdsReason.AWAITING_PROXY, f"a proxy is still looking up the host of {name}")
