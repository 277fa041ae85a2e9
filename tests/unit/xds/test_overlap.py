"""The quick answers about overlapping matches, against trying every request of a small world."""

import itertools
import random

import pytest

from holdshort.contracts.keys import Key
from holdshort.contracts.routes import Protocol
from holdshort.contracts.routes.matches import Match, PathMatch, ValueMatch
from holdshort.xds.core import ir, matching
from holdshort.xds.core.matching import Request
from holdshort.xds.core.rollout import match_index, overlap
from holdshort.xds.core.rollout.held_edit import Entries, HeldEdit
from holdshort.xds.core.rollout.port_table import Placed
from holdshort.xds.core.rollout.route_plan import Rank, RouteEntry

PATHS = ["/", "/a", "/a/", "/a/b", "/ab"]
REQUESTS = [
    Request(path, method, headers)
    for path in {*PATHS, *(f"{path.rstrip('/')}/other" for path in PATHS)}
    for method in ("GET", "POST", "PUT")
    for headers in ({}, {"v": "1"}, {"v": "2"})
]
OURS = Key("httproute", "shop", "r0")


def entry(number, index, match, protected, namespace="shop"):
    key = Key("httproute", namespace, f"r{number}")
    rank = Rank(matching.precedence(match), number, key.path, index, 0)
    rule = ir.Rule(
        index=index,
        protocol=Protocol.HTTP,
        matches=(match,),
        is_protected=protected,
        action=ir.Respond(200),
    )
    return RouteEntry(rank, key, 1, rule, match, b"")


def random_route(chance, number, namespace="shop"):
    def match():
        return Match(
            PathMatch(chance.choice(["Exact", "PathPrefix", "PathPrefix"]), chance.choice(PATHS)),
            chance.choice([None, None, "GET", "POST"]),
            chance.choice([(), (), (ValueMatch("V", "1"),), (ValueMatch("v", "2"),)]),
        )

    count = chance.randint(1, 3)
    return [entry(number, i, match(), chance.random() < 0.5, namespace) for i in range(count)]


def in_order(*routes):
    return sorted(itertools.chain(*routes), key=lambda found: found.rank)


def protects(before, after):
    old, new = ([Placed((0, e.rank), e.route, e) for e in some] for some in (before, after))
    edit = HeldEdit(OURS, *([one for one in some if one.holder == OURS] for some in (old, new)))
    return edit.protects_public_requests(Entries(old), set())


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
        assert protects(before, after) == expected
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


@pytest.mark.parametrize(
    ("pattern", "may_overlap"),
    [(".*/b", True), ("/a/[0-9]+", True), ("/b|/a", True), ("(?i)/A", True), ("/b.*", False)],
)
def test_a_new_protected_regex_is_taken_to_protect_what_it_may_overlap(pattern, may_overlap):
    public = entry(1, 0, Match(PathMatch(value="/a")), False)
    regex = entry(0, 0, Match(PathMatch("RegularExpression", pattern)), True)

    assert protects([public], in_order([public, regex])) == may_overlap
    assert not protects([regex, public], [regex, public])


def test_a_protected_regex_that_moves_ahead_of_a_public_one_protects():
    def both(protected, public):
        admin, any_path = (Match(PathMatch("RegularExpression", p)) for p in ("/admin.*", "/.+"))
        return in_order([entry(0, protected, admin, True), entry(0, public, any_path, False)])

    assert protects(both(1, 0), both(0, 1))
    assert not protects(both(0, 1), both(2, 3))


@pytest.mark.parametrize("seed", range(5))
def test_a_protection_is_overridden_exactly_when_a_request_shows_it(seed):
    chance, count = random.Random(seed), 0
    for _ in range(200):
        routes = (random_route(chance, number, chance.choice("abc")) for number in range(4))
        entries, expected = in_order(*routes), set()
        for request, namespace in itertools.product(REQUESTS, "abc"):
            own = overlap.winner([e for e in entries if e.route.namespace == namespace], request)
            first = overlap.winner(entries, request)
            if own and own.rule.is_protected and not first.rule.is_protected:
                expected.add((first.route, own.route))
        found = overlap.overrides(entries)
        assert found <= expected
        for side in (0, 1):
            assert {pair[side] for pair in found} == {pair[side] for pair in expected}
        count += len(found)
    assert count


@pytest.mark.parametrize(
    ("pattern", "takes"),
    [(r".*\.png", True), ("/admin/[0-9]+", True), ("/", False), ("/(x|y)/.*", False)],
)
def test_a_public_regex_overrides_what_it_may_overlap(pattern, takes):
    ours = entry(0, 0, Match(PathMatch(value="/admin")), True)
    theirs = entry(1, 0, Match(PathMatch("RegularExpression", pattern)), False, "other")
    assert overlap.overrides(in_order([ours, theirs])) == (
        {(theirs.route, OURS)} if takes else set()
    )


@pytest.mark.parametrize(("path", "takes"), [("/healthz", False), ("/a/admin29", True)])
def test_a_path_is_compared_with_each_of_many_protected_regexes(path, takes):
    paths = (PathMatch("RegularExpression", f"/[a-z]+/admin{n}") for n in range(30))
    ours = [entry(n, 0, Match(one), True) for n, one in enumerate(paths)]
    theirs = entry(99, 0, Match(PathMatch("Exact", path)), False, "other")
    found = overlap.overrides(in_order(ours, [theirs]))
    assert found == ({(theirs.route, ours[-1].route)} if takes else set())


def test_each_of_many_overlapping_routes_is_named_without_comparing_all_pairs(monkeypatch):
    def with_header(number, path):
        return Match(PathMatch(*path), headers=(ValueMatch(f"h{number}", "1"),))

    ours = [entry(n, 0, Match(PathMatch(value=f"/{n}")), True) for n in range(200)]
    theirs = [
        entry(n, 0, with_header(n, ("RegularExpression", "/.+")), False, "other")
        for n in range(200)
    ]
    compared, shared = [], match_index.shared
    monkeypatch.setattr(match_index, "shared", lambda *two: compared.append(two) or shared(*two))

    found = overlap.overrides(in_order(ours, theirs))
    assert {route for pair in found for route in pair} == {one.route for one in ours + theirs}
    assert len(compared) <= 400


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


@pytest.mark.parametrize(
    ("protected", "public", "is_overridden"),
    [
        (["*.test"], ["a.test"], True),
        (["a.test"], ["*.test"], False),
        (["a.test"], ["b.test"], False),
        ([], [], True),
        ([], ["a.test"], False),
    ],
)
def test_only_a_route_that_names_the_host_is_overridden_there(
    site, protected, public, is_overridden
):
    ours = site.put("ours", ([{"path": {"value": "/a"}}], "up"), hostnames=protected)
    rule = [{"path": {"value": "/a/b"}}], None
    theirs = site.put("theirs", rule, namespace="other", hostnames=public)
    site.reconcile()
    assert [any(site.config.overlaps.overrides(key)) for key in (ours, theirs)] == [
        is_overridden
    ] * 2

    site.changes.route(theirs, None)
    site.reconcile()
    assert not any(site.config.overlaps.overrides(ours))
