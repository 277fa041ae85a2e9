"""Requests that stand for all that two matches have in common."""

import re
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from holdshort.contracts import regex
from holdshort.contracts.routes.matches import Match, PathMatch, ValueMatch
from holdshort.xds.api import Request, matching

_ENDINGS = ("", "x", "1", "/", "/x")


def shared_requests(first: Match, second: Match) -> Iterator[Request]:
    """Without regular expressions the first stands for all. With them, these are guesses."""
    base = matching.plainest_request(_literal(first, second), _literal(second, first))
    if base is None:
        return
    guesses = [base.path, base.path.rpartition("/")[0]]
    for path in (first.path, second.path):
        guesses += _guesses(path.value) if path.type == "RegularExpression" else ()
    for guess in guesses:
        request = replace(base, path=guess)
        if guess.startswith("/") and all(matching.matches(one, request) for one in (first, second)):
            yield request


def may_share_requests(first: Match, second: Match) -> bool:
    """False only when that is certain."""
    if (
        matching.plainest_request(matching.without_regexes(first), matching.without_regexes(second))
        is None
    ):
        return False
    for one, other in ((first, second), (second, first)):
        if one.path.type == "Exact" and not matching.matches(
            Match(other.path), Request(one.path.value)
        ):
            return False
    starts = sorted((_start(first.path), _start(second.path)), key=len)
    return starts[1].startswith(starts[0])


def readable(request: Request, is_grpc: bool) -> Iterator[Request]:
    """Forms that a person could type, the plainest first. They may be routed differently."""
    stem = request.path.rpartition("/")[0]
    paths = [request.path] if request.path.isprintable() else [stem or "/", f"{stem}/example"]
    if is_grpc and not request.path.isprintable():
        paths.insert(0, f"{stem or '/example.Service'}/Method")
    usual = ["POST", "GET"] if is_grpc else ["GET", "POST"]
    methods = [request.method] if request.method.isprintable() else [*usual, "PUT", "QUERY"]
    return (replace(request, method=method, path=path) for method in methods for path in paths)


def _start(path: PathMatch) -> str:
    """What every path that it takes begins with."""
    if path.type != "RegularExpression":
        return matching.prefix_of(path)
    return regex.bounds(path.value)[0]


def _guesses(pattern: str) -> list[str]:
    # This is how one says "any segment". Its lowest match is not printable.
    stems = regex.bounds(re.sub(r"\[\^/\][*+]", "example", pattern).replace("[^/]", r"\."))
    guesses = (stem + ending for stem in stems for ending in _ENDINGS)
    return [guess for guess in guesses if guess.isprintable() and regex.matches(pattern, guess)]


def _literal(match: Match, other: Match) -> Match:
    """With any path for a path's regex, and a value that fits for each other one."""

    def fixed(own: tuple[ValueMatch, ...], others: tuple[ValueMatch, ...]) -> Iterator[ValueMatch]:
        given = {one.name.lower(): one.value for one in others if one.type == "Exact"}
        for one in own:
            if one.type == "Exact":
                yield one
            else:
                guess = next(iter(_guesses(one.value)), "x")
                yield ValueMatch(one.name, given.get(one.name.lower(), guess))

    return structs.replace(
        matching.without_regexes(match),
        headers=tuple(fixed(match.headers, other.headers)),
        query_params=tuple(fixed(match.query_params, other.query_params)),
    )
