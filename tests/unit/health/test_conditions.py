import msgspec
import pytest

from tests.support.health_view import BUNDLE, ROUTE, World
from tests.support.speaking import on


def condition(reason, state="warn", kind="ResolvedRefs", parent=None, **fields):
    made = {"type": kind, "status": "False", "state": state, "reason": reason, "message": "m"}
    if parent:
        made["parent"] = {"kind": "Gateway", "namespace": "shop", "name": parent}
    return made | fields


def no_proxy(gateway):
    return condition("NoProxy", kind="Programmed", parent=gateway)


def report(world, *conditions, reporter="xds", revision=1, **fields):
    worst = {name: conditions[0][name] for name in ("state", "reason", "message")}
    world.set_readiness(
        reporter, ROUTE, revision=revision, active=revision, conditions=conditions, **worst | fields
    )


def listed(world, key=ROUTE):
    verdict = world.verdict(key)
    if verdict.conditions:
        first = verdict.conditions[0]
        assert (first.state, first.reason) == (verdict.state, verdict.reason)
    return [(one.type, one.reason, one.scope) for one in verdict.conditions]


@pytest.fixture
def world():
    world = World("intake", "xds.a", "xds.b", "loader")
    world.register(ROUTE, 1)
    return world


def test_an_ok_resource_has_none(world):
    world.set_readiness("xds", ROUTE, "ok", 1, 1)
    assert listed(world) == []


def test_those_of_all_replicas_are_listed_once_and_the_worst_leads(world):
    parent = condition("NoMatchingParent", kind="Accepted", parent="edge")
    report(world, parent)
    report(world, condition("BackendNotFound", "error"), parent, reporter="xds.b")
    assert listed(world) == [
        ("ResolvedRefs", "BackendNotFound", ""),
        ("Accepted", "NoMatchingParent", "Gateway shop/edge"),
    ]


def test_a_rejected_edit_leads_those_of_the_revision_that_serves(world):
    report(world, condition("Shadowed"))
    own = condition("Invalid", kind="Accepted")
    world.set_readiness(
        "intake", ROUTE, "warn", 2, 1, reason="Invalid", message="m", owner="xds", conditions=[own]
    )
    assert listed(world) == [("Accepted", "Invalid", ""), ("ResolvedRefs", "Shadowed", "")]


def test_those_of_an_earlier_revision_or_a_stale_reporter_are_dropped(world):
    report(world, condition("BackendNotFound", "error"))
    world.register(ROUTE, 2)
    assert listed(world) == [("holdshort.dev/Healthy", "Pending", "")]
    report(world, condition("BackendNotFound", "error"), revision=2)
    for replica in ("xds.a", "xds.b"):
        world.report(replica, ttl=1)
    world.wait(5)
    assert listed(world) == [("holdshort.dev/Healthy", "ComponentNotReady", "")]


def test_a_report_without_any_gets_one_with_its_root_cause(world):
    world.set_readiness("loader", BUNDLE, "error", reason="DownloadFailed")
    world.set_readiness("xds", ROUTE, "ok", 1, 1, on(BUNDLE, "needs"))
    assert listed(world, BUNDLE) == [("holdshort.dev/Healthy", "DownloadFailed", "")]
    assert [str(one.cause) for one in world.verdict().conditions] == [BUNDLE]


def test_a_gateway_that_another_replica_serves_is_no_problem_but_others_stay(world):
    def sees_only(reporter, gateway, *more):
        unseen = [name for name in "abc" if name != gateway]
        places = [f"gateway.shop.{name}" for name in unseen]
        report(world, *map(no_proxy, unseen), *more, reporter=reporter, unseen=places)

    sees_only("xds.a", "a", condition("Shadowed"))
    sees_only("xds.b", "b")
    assert listed(world) == [
        ("Programmed", "NoProxy", "Gateway shop/c"),
        ("ResolvedRefs", "Shadowed", ""),
    ]
    world.report("xds.c")
    sees_only("xds.c", "c")
    assert listed(world) == [("ResolvedRefs", "Shadowed", "")]
    sees_only("xds.a", "a")
    assert world.brief() == ("ok", None, 1, 1)


def test_a_closed_listener_is_a_warning_only_if_another_replicas_gateway_serves(world):
    def sees_only(reporter, gateway, other, state):
        closed = condition("ListenerNotReady", state, "Programmed", gateway)
        found = [no_proxy(other) | {"state": state}, *[closed] * (state != "warn")]
        report(world, *found, reporter=reporter, unseen=[f"gateway.shop.{other}"])

    sees_only("xds.a", "a", "b", "not_ready")
    sees_only("xds.b", "b", "a", "not_ready")
    assert world.brief()[:2] == ("not_ready", "ListenerNotReady")
    sees_only("xds.b", "b", "a", "warn")
    assert world.brief()[:2] == ("warn", "ListenerNotReady")


def test_an_error_outlasts_the_conditions_that_another_replica_clears(world):
    report(world, no_proxy("b"), state="error", reason="Crashed", unseen=["gateway.shop.b"])
    world.set_readiness("xds.b", ROUTE, "ok", 1, 1)
    assert listed(world) == [("holdshort.dev/Healthy", "Crashed", "")]


def test_a_warning_without_conditions_is_cleared_once_all_its_places_are_seen(world):
    world.set_readiness("xds.a", ROUTE, "warn", 1, 1, unseen=["east", "west"])
    world.set_readiness("xds.b", ROUTE, "warn", 1, 1, unseen=["west"])
    assert world.verdict().state == "warn"
    world.set_readiness("xds.b", ROUTE, "warn", 1, 1, unseen=["north"])
    assert world.verdict().state == "ok"


def test_a_state_cannot_be_better_than_its_worst_condition(world):
    report(world, condition("Fine", "ok"), condition("Broken", "error"))
    assert listed(world) == [("ResolvedRefs", "Broken", "")]


def test_a_verdict_fits_in_one_message_whatever_was_reported(world):
    long = "\x00" * 2000
    key = {"kind": long, "namespace": long, "name": long}
    fields = {"message": long, "listener": long, "cause": key}
    many = (condition(f"{n}{long}", kind=long, **fields) for n in range(200))
    report(world, *(one | {"parent": key | {"section_name": long}} for one in many))
    assert len(listed(world)) > 1
    assert len(msgspec.json.encode(world.verdict())) < 100_000
