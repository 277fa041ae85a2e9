"""The matches that nearly took a request, and why each did not."""

import heapq
from collections.abc import Iterator

from holdshort.contracts.explanation import Rival
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.httproute import HTTPRoute, Match
from holdshort.xds.core import matching
from holdshort.xds.core.explain.incoming import Incoming
from holdshort.xds.core.matching import ANY_HOST, Request
from holdshort.xds.core.rollout.planner import Planner, RouteState
from holdshort.xds.core.rollout.route_plan import REJECTED, Entry

MAX_RIVALS = 20

# One for each place of `matching.precedence`.
_PRECEDENCE = (
    "an exact path wins over a regular expression, and both over a prefix",
    "the winner's prefix is longer",
    "the winner names the method",
    "the winner matches more headers",
    "the winner matches more query parameters",
)
_PATH_WORDS = {"Exact": "exactly", "PathPrefix": "prefix", "RegularExpression": "regex"}


def describe(match: Match) -> str:
    """`POST prefix /orders, header x-beta=1`"""
    method = f"{match.method} " if match.method else ""
    conditions = (
        f", {noun} {one.name}{'=' if one.type == 'Exact' else '~'}{one.value}"
        for noun, group in (("header", match.headers), ("query", match.query_params))
        for one in group
    )
    return f"{method}{_PATH_WORDS[match.path.type]} {match.path.value}{''.join(conditions)}"


def find(
    planner: Planner, entries: list[Entry], winner: Entry | None, incoming: Incoming
) -> list[Rival]:
    """`entries` are those of the request's host."""
    found = [
        Rival(entry.route.path, entry.rule, describe(entry.match), why)
        for entry in entries
        if entry.rule != REJECTED
        and not (winner and (entry.route, entry.rule) == (winner.route, winner.rule))
        and (why := _why_not(entry, winner, incoming.request))
    ]
    absent = _absent(planner, {entry.route for entry in entries}, winner, incoming)
    found = found[:MAX_RIVALS]
    return found + heapq.nsmallest(MAX_RIVALS - len(found), absent, key=lambda rival: rival.route)


def _why_not(entry: Entry, winner: Entry | None, request: Request) -> str | None:
    """None for a match that is nowhere near."""
    match = entry.match
    if not matching.takes(Match(match.path), request):
        return _near_path(match, request.path)
    if match.method not in (None, request.method):
        return f"it needs the method {match.method}"
    for header in match.headers:
        if not matching.takes(Match(headers=(header,)), request):
            sent = header.name.lower() in request.headers
            return f"the header {header.name} {'has another value' if sent else 'is missing'}"
    for query in match.query_params:
        if not matching.takes(Match(query_params=(query,)), request):
            sent = query.name in request.query
            return f"the parameter {query.name} {'has another value' if sent else 'is missing'}"
    return _outranked(entry, winner) if winner else None


def _near_path(match: Match, path: str) -> str | None:
    value = matching.prefix_of(match.path)
    if match.path.type == "RegularExpression" or not value:
        return None
    if path.startswith(value):
        whole = "the whole path, final slash included" if match.path.type == "Exact" else None
        return f"it matches only {whole or 'whole segments'}"
    return "paths are case-sensitive" if path.lower().startswith(value.lower()) else None


def _outranked(entry: Entry, winner: Entry) -> str:
    if entry.rank < winner.rank:
        return "the winner's hostname is more specific"
    for ours, theirs, why in zip(entry.rank[0], winner.rank[0], _PRECEDENCE, strict=True):
        if ours != theirs:
            return why
    if entry.route == winner.route:
        return "the winner is as specific, and earlier in the route"
    return "the winner is as specific, and its route is older"


def _absent(
    planner: Planner, present: set[Key], winner: Entry | None, incoming: Incoming
) -> Iterator[Rival]:
    """Revisions that would take the request, and are not in the proxy's table for its host."""
    for key, state in planner.routes.items():
        record = planner.inputs.routes.get(key)
        if record is None or (key in present and not state.held_by):
            continue
        why = _kept_out(state)
        hostnames = record.document.spec.hostnames or (ANY_HOST,)
        if not any(matching.covers_host(pattern, incoming.host) for pattern in hostnames):
            why = None if winner else f"its hostnames are {', '.join(hostnames)}"
        elif not (why or winner):
            why = "it is attached to another Gateway or listener"
        if why and (taken := _taking(record.document, incoming.request)):
            yield Rival(key.path, taken[0], describe(taken[1]), why)


def _kept_out(state: RouteState) -> str | None:
    plan = state.plan
    if state.waiting and state.held_by:
        return f"revision {state.waiting.revision} is held: {state.held_by.message}"
    if plan and state.refusal and state.refusal.revision == plan.revision:
        return f"Envoy refused it: {state.refusal.message}"
    if plan and plan.trouble and not any(one.entries for one in plan.placements.values()):
        return plan.trouble.message
    return None


def _taking(route: HTTPRoute, request: Request) -> tuple[int, Match] | None:
    matches = (
        (index, match)
        for index, rule in enumerate(route.spec.rules)
        for match in rule.matches or (Match(),)
        if matching.takes(match, request)
    )
    return min(matches, key=lambda found: matching.precedence(found[1]), default=None)
