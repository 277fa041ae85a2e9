"""Makes a closure cheaper by widening its matches, so that it still closes all that it did.

A widened match keeps the precedence of those that it stands in for, or a public route that they
beat could take their requests. Hostnames and parents stay, as precedence goes by them too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from holdshort.contracts import regex
from holdshort.contracts.records import Closure
from holdshort.contracts.routes.cost import closed_match_cost, closure_cost, most_for_matches
from holdshort.contracts.routes.matches import Match, PathMatch

_MOST_SEGMENTS = 8


def with_fewer_conditions(closure: Closure, most: int) -> Closure:
    """One that costs no more than that, or else has no conditions. Its paths are the same."""
    if closure_cost(closure) <= most:
        return closure
    matches = _widened(closure, most_for_matches(closure, most), without_conditions)
    return replace(closure, matches=tuple(matches))


def coarsened(closure: Closure, most: int) -> Closure:
    """One that costs no more than that, or else has a single match."""
    if closure_cost(closure) <= most:
        return closure
    room = most_for_matches(closure, most)
    matches = _widened(closure, room, by_path_alone)
    for depth in range(_MOST_SEGMENTS, -1, -1):
        matches = _joined_below(matches, depth, room)
    return replace(closure, matches=tuple(matches))


def without_conditions(match: Match) -> Match:
    has_any = match.method or match.headers or match.query_params
    return Match(match.path, rank=match.precedence()) if has_any else match


def by_path_alone(match: Match) -> Match:
    """Without conditions, and with an expression's whole first segments in its place."""
    path = match.path
    if path.type == "RegularExpression":
        start = regex.literal_start(path.value).rpartition("/")[0]
        is_plain = start.startswith("/") and "//" not in start and not start.endswith("/")
        path = PathMatch(value=start if is_plain else "/")
    widened = Match(path)
    is_same = widened.precedence() == match.precedence()
    return widened if is_same else Match(path, rank=match.precedence())


def _widened(closure: Closure, room: float, widen: Callable[[Match], Match]) -> list[Match]:
    """Widens the costliest matches first, until the rest fit."""
    matches = list(closure.matches)
    costs = list(map(closed_match_cost, matches))
    excess = sum(costs) - room
    for index in sorted(range(len(matches)), key=costs.__getitem__, reverse=True):
        if excess > 0:
            matches[index] = widen(matches[index])
            excess -= costs[index] - closed_match_cost(matches[index])
    return list(_joined_alike(matches)) if excess > 0 else matches


def _joined_alike(matches: Iterable[Match]) -> Iterator[Match]:
    by_path: dict[PathMatch, list[Match]] = defaultdict(list)
    for match in matches:
        by_path[match.path].append(match)
    return (min(alike, key=Match.precedence) for alike in by_path.values())


def _joined_below(matches: list[Match], depth: int, room: float) -> list[Match]:
    """Joins those that share so many segments, the costliest group first, until the rest fit."""
    if (excess := sum(map(closed_match_cost, matches)) - room) <= 0:
        return matches
    groups: dict[str, list[Match]] = defaultdict(list)
    for match in matches:
        groups["/".join(match.path.value.split("/")[: depth + 1]).rstrip("/")].append(match)
    costs = {start: sum(map(closed_match_cost, group)) for start, group in groups.items()}
    for start in sorted(groups, key=costs.__getitem__, reverse=True):
        rank = min(match.precedence() for match in groups[start])
        joined = Match(PathMatch(value=start or "/"), rank=rank)
        if excess > 0 and (saved := costs[start] - closed_match_cost(joined)) > 0:
            groups[start], excess = [joined], excess - saved
    return [match for group in groups.values() for match in group]
