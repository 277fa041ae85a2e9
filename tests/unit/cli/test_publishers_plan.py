"""A publisher's plan reaches an operator's conclusions, and shows nothing of another namespace."""

import random

import msgspec
import pytest

from holdshort.cli.plan.preview import foresee
from holdshort.contracts.visibility import HIDDEN
from tests.support.documents import bundle, gateway, listener, route, rule, service
from tests.support.kuma import MESH, dataplane, timeout
from tests.unit.cli.test_plan import CATCH_ALL, SETTINGS, random_route, states

BANK = [service("private", "bank"), bundle("private", "bank", url="http://127.0.0.1:1/b")]


def plans(existing, applied=(), deleted=()):
    """An operator's, and that of the publisher of shop."""
    records = states([*BANK, *existing], applied, deleted)
    whole, own = foresee(*records, SETTINGS), foresee(*records, SETTINGS, "shop")
    assert b"private" not in msgspec.json.encode(own)
    return whole, own


def of_bank(rng, name, regexes):
    made = random_route(rng, name, regexes)
    made["metadata"]["namespace"] = "bank"
    for one in made["spec"]["rules"]:
        one |= rule(backend="private", bundle=rng.choice([None, "private"]), matches=one["matches"])
        if rng.random() < 0.3:
            one["matches"][0]["headers"] = [{"name": "x-private", "value": "1"}]
    if rng.random() < 0.3:
        made["spec"]["hostnames"] = ["private.test"]
    return made


def conclusions(plan):
    def own(outcome):
        return outcome if outcome is None or outcome.route.startswith("shop/") else "another's"

    shifts = {(own(one.before), own(one.after), one.unprotected) for one in plan.requests}
    return (
        shifts - {("another's", "another's", False)},
        {name if name.startswith("shop/") else HIDDEN for name in plan.unprotected},
        [one for one in plan.shadowed if one.route.startswith("shop/")],
        plan.changes,
    )


@pytest.mark.parametrize("regexes", [False, True])
def test_random_changes_end_in_the_same_conclusions(regexes):
    crossings = 0
    for seed in range(12):
        rng = random.Random(seed)
        ours = [random_route(rng, f"r{n}", regexes) for n in range(3)]
        theirs = [of_bank(rng, f"b{n}", regexes) for n in range(4)]
        applied = [random_route(rng, name, regexes) for name in ("r1", "new")]
        whole, own = plans([*ours, *theirs], applied, ours[:1])
        assert conclusions(own) == conclusions(whole), seed
        assert not any(one.before and one.before.route.startswith("bank/") for one in own.requests)
        crossings += sum(bool(s.after and s.after.route.startswith("bank/")) for s in own.requests)
    assert crossings > 5


def test_a_route_that_loses_its_protection_to_ours_is_not_named():
    loser = route("private", rule("/a", "private", "private"), namespace="bank")
    _, own = plans([loser], [route("ours", rule("/a/b"))])
    assert (own.unprotected, own.requests[0].request) == ([HIDDEN], "GET http://any.host/a/b")


def test_a_route_that_shadows_ours_is_named_and_one_that_ours_shadows_is_not():
    older = route("older", rule("/", "private"), namespace="bank")
    _, own = plans([older], [CATCH_ALL])
    assert [(one.route, one.by) for one in own.shadowed] == [("shop/all", "bank/older")]

    younger = route("private", rule("/a", "private"), namespace="bank")
    whole, own = plans([CATCH_ALL, younger], [route("all", rule("/a"))])
    assert (len(whole.shadowed), own.shadowed) == (1, [])


def test_our_gateway_does_not_show_the_routes_of_others():
    edge = gateway("edge", listener(80, allowedRoutes={"namespaces": {"from": "All"}}))
    parents = [{"name": "edge", "namespace": "shop"}]
    guest = route("private", rule("/private", "private"), namespace="bank", parentRefs=parents)
    whole, own = plans([edge, guest], deleted=[edge])
    assert (len(whole.requests), own.requests) == (1, [])


def test_rules_show_only_our_values_and_our_names():
    target = {"kind": "MeshService", "name": "web"}
    existing = [timeout("all", "kuma-system", MESH, "47s"), dataplane("private", "bank")]
    whole, own = plans(existing, [timeout("ours", "shop", target, "1s")])
    assert whole.rules[0].fields[0].before == "47s"
    (change,) = own.rules
    assert (change.fields[0].before, change.fields[0].after) == (HIDDEN, "1s")
    assert change.proxies == ["gateway.default", HIDDEN]
