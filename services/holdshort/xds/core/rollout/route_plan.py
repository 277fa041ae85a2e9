"""One revision of a route, worked out against the inputs: what it adds, and what it lacks."""

from collections.abc import Iterator
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from holdshort.contracts.authz import CheckOptions
from holdshort.contracts.health import Dependency, Role, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.filters import BackendObject
from holdshort.contracts.kinds.gateway_api.httproute import HTTPRoute, Match, Rule
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.contracts.records import Accepted
from holdshort.contracts.tables import ALL_PORTS
from holdshort.xds.core import matching
from holdshort.xds.core.edge_headers import futile_matches
from holdshort.xds.core.envoy import routes
from holdshort.xds.core.resolve.attachment import RULES, Slot, Socket, attach, rules_not_ready
from holdshort.xds.core.resolve.backends import Backend, Upstream, resolve
from holdshort.xds.core.resolve.conditions import Trouble, worst
from holdshort.xds.core.resolve.inputs import Inputs, grants_key
from holdshort.xds.core.resolve.merged_policies import Confs
from holdshort.xds.core.resolve.unenforced import unenforced_on

# A match's precedence, its route's age and name, and its place in that route.
Rank = tuple[tuple[int, ...], int, str, int, int]

REJECTED = -1

_AWAITED = (XdsReason.BUNDLE_NOT_READY, XdsReason.BINDING_NOT_READY, XdsReason.RULES_NOT_READY)


class Exposure(IntEnum):
    """How much of a route is given to proxies."""

    WHOLE = 0
    CLOSED = 1  # only its protected matches, answering 503
    CLOSED_WITHOUT_REGEXES = 2  # the same, widened, for a proxy that refuses even those


class Entry(Struct, frozen=True, gc=False):
    """One match of one rule."""

    rank: Rank  # lower wins
    route: Key
    revision: int
    rule: int  # REJECTED in a closure
    match: Match
    protected: bool
    encoded: bytes
    guard: bytes = b""  # the route that takes a protected match's other spellings
    is_closed: bool = False


class Placement(Struct, frozen=True, gc=False):
    slots: tuple[Slot, ...]
    entries: tuple[Entry, ...]


class RoutePlan(Struct, frozen=True):
    revision: int
    placements: dict[Socket, Placement]
    upstreams: tuple[Upstream, ...]
    trouble: Trouble | None
    awaited: tuple[Trouble, ...]  # the bundles, bindings and rules that are not there yet
    has_working_rule: bool
    dependencies: tuple[Dependency, ...]
    reads: tuple[Key, ...]  # a change of any of these calls for a new plan
    joining: tuple[int, ...]  # the rules that answer 503 until their bundle is updated

    @property
    def gateways(self) -> set[Key]:
        return {gateway for gateway, _ in self.placements}


def plan_route(
    key: Key,
    record: Accepted[HTTPRoute],
    inputs: Inputs,
    exposure: Exposure,
    joining: tuple[int, ...],
) -> RoutePlan:
    route = record.document
    attachment = attach(key.namespace, route.spec.parent_refs, route.spec.hostnames, inputs)
    backends = {
        ref: resolve(ref, key.namespace, inputs)
        for rule in route.spec.rules
        for ref in rule.backends()
    }
    options = CheckOptions.from_annotations(route.metadata.annotations)
    by_rule = [list(_troubles(key, rule, options, backends, inputs)) for rule in route.spec.rules]
    for index in joining:
        by_rule[index].append(being_updated(route.spec.rules[index].bundle(key.namespace)))
    troubles = [trouble for found in by_rule for trouble in found]
    if record.rules_revision > inputs.rulebook.watermark:
        troubles.append(rules_not_ready("this route"))
    if attachment.slots:
        troubles += (replace(refusal, state=State.WARN) for refusal in attachment.refusals)
    else:
        troubles = attachment.refusals
    named = {backend.key for backend in backends.values() if backend.key}
    if unheeded := unenforced_on(key, attachment.reads | named, inputs):
        troubles.insert(0, unheeded)
    troubles += (Trouble(State.WARN, XdsReason.NOT_ENFORCED, why) for why in futile_matches(route))

    placements = {}
    for socket, slots in attachment.slots.items():
        scheme = "https" if socket in attachment.secure else "http"
        entries = _entries(key, record, backends, inputs, socket, scheme, exposure, joining)
        placements[socket] = Placement(tuple(sorted(slots)), tuple(entries))

    bundles = route.bundles()
    upstreams = {backend.upstream for backend in backends.values() if backend.upstream}
    forwarded = (
        backends[ref] for rule in route.spec.rules for ref in rule.backend_refs if ref.weight
    )
    needed = bundles | {b.key for b in forwarded if b.upstream and b.key in route.bindings()}
    awaited = tuple(t for t in troubles if t.reason in _AWAITED and not t.state.ready)
    return RoutePlan(
        record.revision,
        placements,
        (*upstreams, *map(Upstream, bundles)),
        worst(troubles),
        awaited,
        bool(placements) and any(all(t.state.ready for t in found) for found in by_rule),
        tuple(
            Dependency.on(other, Role.NEEDS if other in needed else Role.USES)
            for other in sorted(named | bundles)
        ),
        (
            *attachment.reads,
            *named,
            *bundles,
            *{grants_key(other.namespace) for other in named if other.namespace != key.namespace},
            *{trouble.cause for trouble in troubles if trouble.cause == RULES},
        ),
        joining,
    )


def being_updated(bundle: Key | None) -> Trouble:
    assert bundle is not None
    message = (
        f"the PolicyBundle {bundle.path} does not run its newest revision yet; "
        "rules that are new to it answer 503 until it does"
    )
    return Trouble(State.NOT_READY, XdsReason.BUNDLE_NOT_READY, message, bundle)


def _troubles(
    key: Key,
    rule: Rule,
    options: CheckOptions,
    backends: dict[BackendObject, Backend],
    inputs: Inputs,
) -> Iterator[Trouble]:
    if (bundle := rule.bundle(key.namespace)) and not inputs.loaders(bundle):
        message = f"the PolicyBundle {bundle.path} is not serving; its rules answer 503 until it is"
        yield Trouble(State.NOT_READY, XdsReason.BUNDLE_NOT_READY, message, bundle)
    if bundle and options.serve_response:
        return  # the policy answers, so the rule needs no backend
    weighted = [ref for ref in rule.backend_refs if ref.weight]
    yield from filter(None, (backends[ref].trouble for ref in weighted))
    for candidate in rule.filters:
        if candidate.request_mirror and (
            t := backends[candidate.request_mirror.backend_ref].trouble
        ):
            yield replace(t, state=State.WARN, message=f"nothing is mirrored: {t.message}")
    if not weighted and not any(candidate.request_redirect for candidate in rule.filters):
        message = "a rule has no backend and no redirect, and answers 500; give it backendRefs"
        yield Trouble(State.WARN, XdsReason.NO_BACKEND, message)


def _entries(
    key: Key,
    record: Accepted[HTTPRoute],
    backends: dict[BackendObject, Backend],
    inputs: Inputs,
    socket: Socket,
    scheme: str,
    exposure: Exposure,
    joining: tuple[int, ...],
) -> Iterator[Entry]:
    gateway, port = socket
    dry_run = CheckOptions.from_annotations(record.document.metadata.annotations).dry_run
    for index, rule in enumerate(record.document.spec.rules):
        protected = rule.bundle(key.namespace) is not None and not dry_run
        name = f"{key.path}/{rule.name or index}"
        confs = _confs(rule, backends, gateway, inputs)
        context = routes.RuleContext(name, record.document, rule, backends, confs, scheme, port)
        for position, match in enumerate(rule.matches or (Match(),)):
            rank = (matching.precedence(match), record.created, key.path, index, position)
            where = rank, key, record.revision, index
            if exposure is Exposure.WHOLE and index not in joining:
                guard = routes.encode_guard(name, match) if protected else b""
                yield Entry(*where, match, protected, routes.encode(context, match), guard)
            elif protected:
                yield closed_entry(where, name, match, exposure, 503)


def closed_entry(
    where: tuple[Rank, Key, int, int], name: str, match: Match, exposure: Exposure, status: int
) -> Entry:
    """`where` has the entry's rank, route, revision and rule."""
    if is_widened := exposure is Exposure.CLOSED_WITHOUT_REGEXES:
        match = matching.without_regexes(match)
    encoded = routes.encode_closed(name, match, status, any_case=is_widened)
    guard = b"" if is_widened else routes.encode_guard(name, match)
    return Entry(*where, match, True, encoded, guard, is_closed=True)


def _confs(
    rule: Rule, backends: dict[BackendObject, Backend], gateway: Key, inputs: Inputs
) -> Confs:
    """Envoy has one time-out and retry policy for a route, so the first backend's rules hold."""
    for ref in rule.backend_refs:
        if ref.weight and (upstream := backends[ref].upstream):
            section = backends[ref].section or ALL_PORTS
            return inputs.rulebook.confs(gateway, upstream.resource, section)
    return {}
