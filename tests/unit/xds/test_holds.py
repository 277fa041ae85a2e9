"""Held edits beside other routes' changes, against trying every request of a small world."""

import itertools
import random

import pytest

from holdshort.xds.core.matching import Request
from holdshort.xds.core.rollout import match_index, overlap
from holdshort.xds.core.rollout.port_table import PortTable

PATHS = ["/", "/a", "/a/b"]
HOSTNAMES = [[], ["*.test"], ["a.test"], ["a.test"], ["b.test", "*.test"]]
REQUESTS = [
    Request(path + more, method)
    for path, more, method in itertools.product(PATHS, ("", "/x"), ("GET", "PUT"))
]


def random_rules(chance, bundles):
    def match():
        path = {"type": chance.choice(["Exact", "PathPrefix"]), "value": chance.choice(PATHS)}
        return {"path": path} | chance.choice([{}, {"method": "GET"}])

    return [([match()], chance.choice(bundles)) for _ in range(chance.randint(1, 2))]


def leaves_public(site, key):
    """Whether the held revision would protect a request that is now public."""
    table, (new,) = site.config.ports[80], site.planner.routes[key].hold.plan.placements.values()
    for host in ("a.test", "b.test", "c.test", "other"):
        before = list(table.placed(host))
        after = sorted([one for one in before if one.holder != key] + table.placing(host, key, new))
        for request in REQUESTS:
            was, now = (
                overlap.winner([p.entry for p in some], request) for some in (before, after)
            )
            if was and now and now.rule.is_protected and not was.rule.is_protected:
                return True
    return False


@pytest.mark.parametrize("seed", range(2))
def test_no_change_of_any_route_leaves_a_held_edit_that_protects_a_public_request(site, seed):
    chance, held, released = random.Random(seed), set(), 0
    for _ in range(500):
        bundles = chance.choice([[None], [None, "up"], [None, "slow", "slow"]])
        rules, hostnames = random_rules(chance, bundles), chance.choice(HOSTNAMES)
        changed = site.put(f"r{chance.randrange(6)}", *rules, hostnames=hostnames)
        if chance.random() < 0.1:
            site.changes.route(changed, None)
        site.reconcile()
        before, held = held, {key for key, state in site.planner.routes.items() if state.hold}
        released += len(before - held - {changed})
        assert not any(leaves_public(site, key) for key in held)
    assert released


def test_an_edit_takes_effect_when_the_public_route_that_hid_it_goes(site):
    hiding = site.put("hiding", ([{"path": {"value": "/a"}}], None), hostnames=["a.test"])
    site.put("broad", ([{"path": {"value": "/"}}], None), hostnames=["a.test"])
    edited = site.put("edited", ([{"path": {"value": "/b"}}], "up"), hostnames=["a.test"])
    site.reconcile()
    site.put("edited", ([{"path": {"value": "/a"}}], "slow"), hostnames=["a.test"])
    site.reconcile()
    assert site.planner.routes[edited].hold

    site.changes.route(hiding, None)
    site.reconcile()
    assert not site.planner.routes[edited].hold


@pytest.mark.parametrize(
    "match",
    [
        lambda number: {"path": {"value": f"/held/{number}"}},
        lambda number: {"headers": [{"name": f"h{number}", "value": "1"}]},
    ],
)
def test_a_held_edit_makes_another_change_compare_nothing(site, monkeypatch, match):
    for number in range(50):
        site.put(f"r{number}", ([{"path": {"value": f"/{number}"}}], None))
    held = site.put("held", ([{"path": {"value": "/held"}}], "up"))
    site.reconcile()
    site.put("held", ([match(number) for number in range(64)], "slow"))
    site.reconcile()

    monkeypatch.setattr(match_index, "shared", lambda *_: pytest.fail("matches were compared"))
    monkeypatch.setattr(PortTable, "placed", lambda *_: iter(pytest.fail, None))
    site.put("new", ([{"path": {"value": "/new"}}], None))
    site.put("r1", ([{"path": {"value": "/moved"}}], None))
    site.reconcile()
    assert site.planner.routes[held].hold
