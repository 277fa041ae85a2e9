"""Questions about the requests that the entries of one host take from each other."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from holdshort.contracts.keys import Key
from holdshort.xds.core import matching
from holdshort.xds.core.matching import Request
from holdshort.xds.core.rollout.route_plan import Entry


def winner(entries: list[Entry], request: Request) -> Entry | None:
    return next((entry for entry in entries if matching.takes(entry.match, request)), None)


def protects_public_requests(route: Key, before: list[Entry], after: list[Entry]) -> bool:
    """Whether a change of the route protects any request that was public.

    Where a regular expression leaves that open, the answer is yes: the safe one.
    """
    public = [entry for entry in before if not entry.protected]
    own_public = [entry for entry in public if entry.route == route]
    # Nothing is newly caught by a protected match that was there before, unless a public one went.
    kept = {entry.match for entry in after if entry.route == route and not entry.protected}
    dropped = [entry for entry in own_public if entry.match not in kept]
    guarded = {entry.match for entry in before if entry.route == route and entry.protected}
    for guard in (entry for entry in after if entry.protected):
        is_new = guard.route == route and guard.match not in guarded
        for rival in public if guard.route == route else own_public:
            if matching.has_regex(guard.match) or matching.has_regex(rival.match):
                if is_new or rival in dropped:
                    return True
            elif request := matching.plainest_request(guard.match, rival.match):
                old, new = winner(before, request), winner(after, request)
                if old and new and new.protected and not old.protected:
                    return True
    return False


def inherits_protected_requests(
    route: Key, before: list[Entry], after: list[Entry], removed: Iterable[Entry]
) -> bool:
    """Whether holding a change of the route could give requests whose protection has just been
    removed to a match that is not meant for them: one that goes, or in place of one that comes."""
    standing = {(entry.route, entry.match) for entry in before if entry.protected}
    lifted = {entry.match for entry in removed if (entry.route, entry.match) not in standing}
    if not lifted:
        return False
    kept = {entry.match for entry in after if entry.route == route and not entry.protected}
    own = (entry for entry in (*before, *after) if entry.route == route)
    at_stake = {entry.match for entry in own if entry.protected or entry.match not in kept}
    return any(
        matching.plainest_request(*map(matching.without_regexes, pair))
        for pair in itertools.product(lifted, at_stake)
    )


def shadowed(entries: list[Entry]) -> dict[Key, Key]:
    """The routes that can never match here, each with a route that takes its requests."""
    earlier: dict[str | None, list[Entry]] = defaultdict(list)
    takers: dict[Key, Key] = {}
    alive: set[Key] = set()
    for entry in entries:
        taker = next(_takers(entry, earlier), None)
        if taker is None:
            alive.add(entry.route)
            earlier[anchor_of(entry)].append(entry)
        else:
            takers.setdefault(entry.route, taker.route)
    return {route: taker for route, taker in takers.items() if route not in alive}


def anchor_of(entry: Entry) -> str | None:
    path = entry.match.path
    return None if path.type == "RegularExpression" else matching.prefix_of(path)


def _takers(entry: Entry, earlier: dict[str | None, list[Entry]]) -> Iterator[Entry]:
    """The earlier entries that take every request of this one. Only those on its path can."""
    anchor = anchor_of(entry)
    rivals = list(earlier.get(anchor, ()))
    while anchor:
        anchor = anchor.rpartition("/")[0]
        rivals += earlier.get(anchor, ())
    for rival in rivals:
        if rival.match == entry.match:
            yield rival
        elif not (matching.has_regex(entry.match) or matching.has_regex(rival.match)):
            request = matching.plainest_request(entry.match)
            if request and matching.takes(rival.match, request):
                yield rival
