"""Overlap between the matches of one host: shadowing, and what a held edit would leave open."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from holdshort.contracts.keys import Key
from holdshort.contracts.routes import Protocol
from holdshort.contracts.routes.hostnames import covers_host
from holdshort.xds.core import matching
from holdshort.xds.core.matching import Request
from holdshort.xds.core.rollout.port_table import PortTable
from holdshort.xds.core.rollout.route_plan import Placement, RouteEntry

# An expression that takes every path with one beginning, such as `/.*` or `^/api/.*$`.
_CATCH_ALL = re.compile(r"\^?((?:[-\w/]|\\[-./])*)\.\*\$?")


def winner(entries: list[RouteEntry], request: Request) -> RouteEntry | None:
    return next((entry for entry in entries if matching.matches(entry.match, request)), None)


def is_unsafe_to_hold(
    table: PortTable, route: Key, old: Placement | None, new: Placement | None, everywhere: bool
) -> bool:
    """Unless asked to look `everywhere`, it looks only at the hosts that have just changed."""
    patterns = {binding.host for one in (old, new) if one for binding in one.bindings}
    for host in table.hosts_under(patterns) if everywhere else table.changed_hosts():
        if any(covers_host(pattern, host) for pattern in patterns):
            before, after = table.entries(host), table.entries(host, (route, new))
            if protects_public_requests(route, before, after):
                return True
            if inherits_protected_requests(route, before, after, table.removed_protections(host)):
                return True
    return False


def protects_public_requests(route: Key, before: list[RouteEntry], after: list[RouteEntry]) -> bool:
    """Whether a change of the route protects any request that was public.

    Where a regular expression leaves that open, the answer is yes: the safe one.
    """
    public = [entry for entry in before if not entry.rule.is_protected]
    own_public = [entry for entry in public if entry.route == route]
    # Nothing is newly caught by a protected match that was there before, unless a public one went.
    kept = {entry.match for entry in after if entry.route == route and not entry.rule.is_protected}
    dropped = [entry for entry in own_public if entry.match not in kept]
    was_protected = {
        entry.match for entry in before if entry.route == route and entry.rule.is_protected
    }
    for protected in (entry for entry in after if entry.rule.is_protected):
        is_new = protected.route == route and protected.match not in was_protected
        for other in public if protected.route == route else own_public:
            if matching.has_regex(protected.match) or matching.has_regex(other.match):
                if is_new or other in dropped:
                    return True
            elif request := matching.plainest_request(protected.match, other.match):
                old, new = winner(before, request), winner(after, request)
                if old and new and new.rule.is_protected and not old.rule.is_protected:
                    return True
    return False


def inherits_protected_requests(
    route: Key, before: list[RouteEntry], after: list[RouteEntry], removed: Iterable[RouteEntry]
) -> bool:
    """Whether holding a change of the route could give requests whose protection has just been
    removed to a match that is not meant for them: one that goes, or in place of one that comes."""
    standing = {(entry.route, entry.match) for entry in before if entry.rule.is_protected}
    lifted = {entry.match for entry in removed if (entry.route, entry.match) not in standing}
    if not lifted:
        return False
    kept = {entry.match for entry in after if entry.route == route and not entry.rule.is_protected}
    own = (entry for entry in (*before, *after) if entry.route == route)
    at_stake = {entry.match for entry in own if entry.rule.is_protected or entry.match not in kept}
    return any(
        matching.plainest_request(*map(matching.without_regexes, pair))
        for pair in itertools.product(lifted, at_stake)
    )


def shadowed(entries: list[RouteEntry]) -> dict[Key, Key]:
    """The routes that can never match here, each with a route that takes its requests."""
    earlier: dict[str | None, list[RouteEntry]] = defaultdict(list)
    catch_alls: dict[str, list[RouteEntry]] = defaultdict(list)
    shadowed_by: dict[Key, Key] = {}
    alive: set[Key] = set()
    for entry in entries:
        shadowing = next(_shadowing(entry, earlier), None)
        if catch_alls and shadowing is None:
            shadowing = next(_catching(entry, catch_alls), None)
        if shadowing is None:
            alive.add(entry.route)
            earlier[anchor := anchor_of(entry)].append(entry)
            if anchor is None and (found := _CATCH_ALL.fullmatch(entry.match.path.value)):
                catch_alls[found[1].replace("\\", "")].append(entry)
        else:
            shadowed_by.setdefault(entry.route, shadowing.route)
    return {route: shadowing for route, shadowing in shadowed_by.items() if route not in alive}


def anchor_of(entry: RouteEntry) -> str | None:
    path = entry.match.path
    return None if path.type == "RegularExpression" else matching.prefix_of(path)


def _shadowing(
    entry: RouteEntry, earlier: dict[str | None, list[RouteEntry]]
) -> Iterator[RouteEntry]:
    """The earlier entries that take every request of this one. Only those on its path can."""
    anchor = anchor_of(entry)
    others = list(earlier.get(anchor, ()))
    while anchor:
        anchor = anchor.rpartition("/")[0]
        others += earlier.get(anchor, ())
    for other in others:
        if other.match == entry.match:
            yield other
        elif not (matching.has_regex(entry.match) or matching.has_regex(other.match)):
            request = matching.plainest_request(entry.match)
            if request and matching.matches(other.match, request):
                yield other


def _catching(entry: RouteEntry, catch_alls: dict[str, list[RouteEntry]]) -> Iterator[RouteEntry]:
    """The earlier catch-all expressions that take every request of this entry."""
    own, anchor = entry.match, anchor_of(entry)
    start = f"{anchor}/" if anchor and entry.rule.protocol is Protocol.GRPC else anchor or "/"
    for length in range(len(start) + 1):
        for other in catch_alls.get(start[:length], ()):
            if (
                other.match.method in (None, own.method)
                and set(other.match.headers) <= set(own.headers)
                and set(other.match.query_params) <= set(own.query_params)
            ):
                yield other
