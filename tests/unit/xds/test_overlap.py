"""The quick answers about overlapping matches, against trying every request of a small world."""

import itertools
import random

import pytest

from holdshort.contracts.keys import Key
from holdshort.contracts.routes import Protocol
from holdshort.contracts.routes.matches import Match, PathMatch, ValueMatch
from holdshort.xds.core import ir, matching
from holdshort.xds.core.matching import Request
from holdshort.xds.core.rollout import overlap
from holdshort.xds.core.rollout.route_plan import Rank, RouteEntry

PATHS = ["/", "/a", "/a/", "/a/b", "/ab"]
REQUESTS = [
    Request(path, method, headers)
    for path in {*PATHS, *(f"{path.rstrip('/')}/other" for path in PATHS)}
    for method in ("GET", "POST", "PUT")
    for headers in ({}, {"v": "1"}, {"v": "2"})
]
OURS = Key("httproute", "shop", "r0")


def entry(number, index, match, protected):
    key = Key("httproute", "shop", f"r{number}")
    rank = Rank(matching.precedence(match), number, key.path, index, 0)
    rule = ir.Rule(
        index=index,
        protocol=Protocol.HTTP,
        matches=(match,),
        is_protected=protected,
        action=ir.Respond(200),
    )
    return RouteEntry(rank, key, 1, rule, match, b"")


def random_route(chance, number):
    def match():
        return Match(
            PathMatch(chance.choice(["Exact", "PathPrefix", "PathPrefix"]), chance.choice(PATHS)),
            chance.choice([None, None, "GET", "POST"]),
            chance.choice([(), (), (ValueMatch("V", "1"),), (ValueMatch("v", "2"),)]),
        )

    return [entry(number, i, match(), chance.random() < 0.5) for i in range(chance.randint(1, 3))]


def in_order(*routes):
    return sorted(itertools.chain(*routes), key=lambda found: found.rank)


@pytest.mark.parametrize("seed", range(5))
def test_a_change_is_found_to_protect_a_public_request_exactly_when_it_does(seed):
    chance, answers = random.Random(seed), set()
    for _ in range(200):
        others = [random_route(chance, number) for number in (1, 2)]
        before, after = (in_order(random_route(chance, 0), *others) for _ in range(2))
        winners = ((overlap.winner(before, r), overlap.winner(after, r)) for r in REQUESTS)
        expected = any(
            old and new and new.rule.is_protected and not old.rule.is_protected
            for old, new in winners
        )
        assert overlap.protects_public_requests(OURS, before, after) == expected
        answers.add(expected)
    assert answers == {True, False}


@pytest.mark.parametrize("seed", range(5))
def test_a_route_is_shadowed_exactly_when_no_request_reaches_it(seed):
    chance, count = random.Random(seed), 0
    for _ in range(200):
        entries = in_order(*(random_route(chance, number) for number in range(6)))
        reached = {found.route for r in REQUESTS if (found := overlap.winner(entries, r))}
        shadowed = overlap.shadowed(entries)
        assert shadowed.keys() == {found.route for found in entries} - reached
        count += len(shadowed)
    assert count


def test_a_new_protected_regex_is_taken_to_protect_what_is_public():
    public = entry(1, 0, Match(PathMatch(value="/a")), False)
    regex = entry(0, 0, Match(PathMatch("RegularExpression", "/b.*")), True)

    assert overlap.protects_public_requests(OURS, [public], in_order([public, regex]))
    assert not overlap.protects_public_requests(OURS, [regex, public], [regex, public])


@pytest.mark.parametrize(
    ("pattern", "method", "is_shadowed"),
    [
        *((pattern, None, True) for pattern in (".*", "/.*", r"^\/a\.b.*$", "/a.*")),
        *((pattern, None, False) for pattern in (r"/a\.b/.*", "/b.*", "/a.*x", "/a|/b.*")),
        ("/.*", "GET", False),
    ],
)
def test_a_catch_all_expression_shadows_the_prefixes_below_it(pattern, method, is_shadowed):
    ours = entry(0, 0, Match(PathMatch(value="/a.b")), protected=True)
    theirs = entry(1, 0, Match(PathMatch("RegularExpression", pattern), method), protected=False)
    expected = {OURS: theirs.route} if is_shadowed else {}
    assert overlap.shadowed(in_order([ours, theirs])) == expected
