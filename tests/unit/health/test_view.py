import random

import msgspec
import pytest

from holdshort.contracts.health import MAX_MESSAGE_LENGTH
from holdshort.contracts.keys import Key
from holdshort.health_aggregator.core import browsing
from holdshort.health_aggregator.core.causes import evaluate
from holdshort.health_aggregator.core.registry import (
    MAX_COMPONENTS,
    MAX_INSTANCES,
    IgnoredReportError,
)
from tests.support.health_view import BUNDLE, ROUTE, SECRET, World
from tests.support.speaking import on


@pytest.fixture
def world():
    return World("intake", "xds", "loader", required=["intake", "xds", "loader"])


class TestComponents:
    def test_a_declared_component_is_missing_until_it_reports(self):
        world = World(required=["db"], optional=["cache"])
        assert world.component("db") == ("not_ready", "Missing")
        assert not world.overall().ready
        world.report("db", "OK")
        assert (world.overall().state, world.overall().ready) == ("warn", True)
        assert [cause.name for cause in world.overall().causes] == ["cache"]

    def test_a_report_ages_from_when_it_was_stored(self):
        world = World(required=["db"])
        world.report("db", ttl=6, age=5)
        assert world.overall().ready
        world.wait(1)
        assert world.component("db") == ("error", "Stale")
        assert world.overall().state == "error"

    def test_time_alone_never_turns_a_failure_green(self):
        world = World()
        world.report("cache", ttl=6)
        for _ in range(3):
            world.wait(10_000)
        assert world.component("cache") == ("error", "Stale")

    def test_an_undeclared_component_that_stops_is_no_trouble_and_is_forgotten(self):
        world = World()
        world.report("job", "gone")
        assert world.overall(plugins=True).state == "ok"
        world.wait(60)
        assert world.overall().components == {}

    def test_replicas_fold_by_the_minimum_ready_count(self):
        world = World("db.a", required=["db:2"])
        assert world.component("db") == ("not_ready", "TooFewReplicas")
        world.report("db.b")
        world.report("db.c", ttl=1)
        assert world.component("db") == ("ok", None)
        world.wait(1)
        assert world.component("db") == ("warn", "Stale")
        world.wait(60)
        assert world.component("db") == ("ok", None)

    def test_it_worsens_at_once_and_recovers_after_an_unbroken_hold(self):
        world = World(hold=2)
        world.report("db", "not_ready")
        world.report("db")
        assert world.component("db") == ("ok", None)
        for _ in range(3):
            world.report("db", "error")
            assert world.component("db") == ("error", "Reported")
            world.report("db")
            world.wait(1.5)
            assert world.component("db") == ("not_ready", "Recovering")
        world.wait(0.5)
        assert world.component("db") == ("ok", None)

    @pytest.mark.parametrize(("boot", "counter"), [("new", 2), ("new", 1), ("old", 9)])
    def test_a_late_report_changes_nothing(self, boot, counter):
        world = World()
        world.report("db", boot="old", counter=8)
        world.report("db", "error", boot="new", counter=2)
        with pytest.raises(IgnoredReportError):
            world.report("db", boot=boot, counter=counter)
        assert world.component("db")[0] == "error"

    def test_an_outage_of_our_own_gives_a_report_grace_once(self):
        world = World()
        world.report("db", ttl=6, age=5)
        for expected in ("ok", "error"):
            world.view.registry.grant_grace(world.now, longest=30)
            world.wait(4)
            assert world.component("db")[0] == expected

    def test_limits_hold_and_never_shut_out_a_declared_component(self):
        world = World(*(f"c{number}" for number in range(MAX_COMPONENTS - 1)), required=["db"])
        with pytest.raises(IgnoredReportError):
            world.report("more")
        for number in range(MAX_INSTANCES):
            world.report(f"db.{number}", message="\0" * 60_000, reason="\0" * 1000)
        with pytest.raises(IgnoredReportError):
            world.report("db.more")
        world.report("db.0", "gone")
        world.report("db.more")
        for number in range(MAX_COMPONENTS - 1):
            world.report(f"c{number}", "warn", message="\0" * 60_000, reason="\0" * 1000)

        verdict = world.view.component("db", world.now)
        assert len(verdict.instances["1"].message) == MAX_MESSAGE_LENGTH
        assert max(len(msgspec.json.encode(one)) for one in (verdict, world.overall())) < 10**6

    def test_a_group_is_as_ready_as_its_worst_required_member(self):
        world = World("db", groups=["shop=db+cache+ads?"])
        assert world.view.group("shop", 0).state == "not_ready"
        assert world.overall().ready
        world.report("cache")
        assert world.view.group("shop", 0).state == "warn"
        assert not world.view.group("other", 0).ready

    def test_callers_may_demand_more_or_less(self, world):
        world.report("cache", "warn")
        world.set_readiness("loader", BUNDLE, "not_ready", tags=["bundles"])
        assert world.overall().ready
        assert world.overall(plugins=True).reason == "PluginsNotOk"
        assert world.overall(plugins=True, excluded=["cache"]).ready
        assert world.overall(bundles=True).message == "not activated: shop/b"
        world.set_readiness("loader", BUNDLE, "warn", tags=["bundles"])
        assert world.overall(bundles=True).ready


class TestOneResource:
    def test_an_owner_that_is_behind_is_never_ok(self, world):
        world.register(ROUTE, 1)
        assert world.brief() == ("not_ready", "Pending", 1, None)
        world.set_readiness("xds", ROUTE, "ok", 1, 1)
        world.register(ROUTE, 2)
        assert world.brief() == ("warn", "Pending", 2, 1)
        world.set_readiness("xds", ROUTE, "error", 1, 1)
        assert world.brief() == ("not_ready", "Pending", 2, 1)

    def test_the_lowest_of_the_live_instances_is_in_effect(self, world):
        world.report("xds.b", ttl=6)
        world.register(ROUTE, 2)
        world.set_readiness("xds", ROUTE, "ok", 2, 2)
        world.set_readiness("xds.b", ROUTE, "warn", 2, 1, reason="Held")
        assert world.brief() == ("warn", "Held", 2, 1)
        world.wait(6)
        assert world.brief() == ("ok", None, 2, 2)

    @pytest.mark.parametrize(
        ("owner", "active", "state"),
        [("ok", 1, "warn"), ("not_ready", 1, "not_ready"), ("not_ready", None, "error")],
    )
    def test_a_rejection_shows_over_the_owners_state(self, world, owner, active, state):
        world.set_readiness("xds", ROUTE, owner, 1, active)
        world.reject(ROUTE, 2, accepted=1)
        assert world.brief() == (state, "Invalid", 2, active)
        assert (world.verdict().message, world.cause()) == ("spec.x: unknown", None)

    def test_a_first_revision_that_is_rejected_is_an_error(self, world):
        world.reject(ROUTE, 2, accepted=None)
        assert world.brief() == ("error", "Invalid", 2, None)

    def test_a_late_report_does_not_bring_a_deleted_resource_back(self, world):
        world.delete(ROUTE, 2)
        assert world.brief() == ("gone", "Deleted", 2, None)
        world.set_readiness("xds", ROUTE, "ok", 1, 1)
        assert world.brief() == ("not_ready", "Deleting", 2, 1)
        world.set_readiness("xds", ROUTE, "gone")
        assert world.brief() == ("gone", "Deleted", 2, None)
        assert not world.view.resources.records

    def test_what_settings_imply_outlives_the_deletion_of_its_override(self, world):
        world.delete(ROUTE, 2)
        world.set_readiness("xds", ROUTE, "ok", 0, 0)
        assert world.verdict().state == "ok"

    def test_revisions_may_begin_again(self, world):
        world.delete(ROUTE, 90)
        world.register(ROUTE, 1)
        world.set_readiness("xds", ROUTE, "ok", 1, 1)
        assert world.brief() == ("ok", None, 1, 1)

    @pytest.mark.parametrize("state", ["not_ready", "error", "gone"])
    def test_a_ready_report_is_only_as_good_as_its_reporter(self, world, state):
        world.set_readiness("xds", ROUTE, "ok", 1, 1)
        world.report("xds", state, reason="Down")
        assert world.brief() == ("not_ready", "ComponentNotReady", 1, 1)
        assert world.cause() == ("Component", "xds", "Down")

    def test_bad_news_counts_while_its_reporter_lives(self, world):
        world.report("xds", "not_ready", ttl=6)
        world.set_readiness("xds", ROUTE, "error", reason="Broken")
        assert (world.verdict().reason, world.cause()) == ("Broken", None)
        world.wait(6)
        assert world.cause() == ("Component", "xds", "Stale")

    def test_a_resource_is_not_gone_while_its_registrar_is_being_replaced(self, world):
        world.register(SECRET, 1, owner="intake")
        world.report("intake", "gone")
        world.report("intake.b")
        assert world.verdict(SECRET).state == "not_ready"
        world.set_readiness("intake.b", SECRET, "ok", 1, 1, owner="intake")
        assert world.verdict(SECRET).state == "ok"

    def test_a_replaced_owner_does_not_hold_up_a_deletion(self, world):
        world.set_readiness("xds", ROUTE, "ok", 1, 1)
        world.report("xds", "gone")
        world.delete(ROUTE, 2)
        assert world.verdict().reason == "Deleting"
        world.report("xds.b")
        assert world.verdict().state == "gone"


class TestCauses:
    def test_one_cause_behind_many_routes_is_listed_once(self, world):
        world.set_readiness("loader", BUNDLE, "not_ready", 1, None, on(SECRET))
        for number in range(500):
            world.set_readiness("xds", f"{ROUTE}{number}", "not_ready", 1, None, on(BUNDLE))
        (cause,) = world.overall().causes
        assert (cause.kind, cause.name, cause.reason, cause.count) == (
            "Secret",
            "s",
            "NotFound",
            501,
        )
        assert world.overall().state == "warn"

        world.register(SECRET, 2, owner="intake")
        assert world.cause(f"{ROUTE}7") == ("PolicyBundle", "b", "Reported")
        assert world.cause(BUNDLE) is None

    def test_needs_spreads_and_uses_does_not(self, world):
        world.set_readiness("xds", ROUTE, "ok", 1, 1, on(BUNDLE, "needs"))
        world.set_readiness("xds", f"{ROUTE}2", "ok", 1, 1, on(BUNDLE, "uses"))
        world.set_readiness("loader", BUNDLE, "ok", 1, 1)
        assert world.verdict().state == "ok"
        world.report("loader", "error", reason="Down")
        assert world.brief() == ("not_ready", "DependencyNotReady", 1, 1)
        assert world.cause() == ("Component", "loader", "Down")
        assert world.verdict(f"{ROUTE}2").state == "ok"

    def test_a_cycle_does_not_keep_itself_broken(self, world):
        world.set_readiness("xds", ROUTE, "ok", 1, 1, on(BUNDLE, "needs"))
        world.set_readiness("loader", BUNDLE, "ok", 1, 1, on(ROUTE, "needs"), on(SECRET, "needs"))
        assert world.cause() == ("Secret", "s", "NotFound")
        world.register(SECRET, 2, owner="intake")
        assert world.overall().resources == {"ok": 3, "warn": 0, "not_ready": 0, "error": 0}

    def test_a_change_reconciles_only_what_it_touches(self, world):
        for number in range(100):
            world.set_readiness(
                "xds", f"{ROUTE}{number}", "ok", 1, 1, on(f"{BUNDLE}{number}", "needs")
            )
        world.reconcile()
        world.report("xds")
        world.set_readiness("loader", f"{BUNDLE}7")
        assert set(map(str, world.view.resources.dirty)) == {f"{ROUTE}7", f"{BUNDLE}7"}

    def test_the_picture_marks_the_way_to_the_root_however_wide_the_chain(self, world):
        wide = [on(f"service.shop.s{number}", "uses") for number in range(100)]
        world.set_readiness("xds", ROUTE, "not_ready", 1, None, *wide, on(BUNDLE))
        world.set_readiness("loader", BUNDLE, "not_ready", 1, None, on(SECRET))
        top = browsing.detail(world.view.resources, Key.parse(ROUTE), 0).chain

        (bundle,) = [link for link in top.links if link.broken]
        assert [(link.key, link.broken, link.at_fault) for link in bundle.links] == [
            (SECRET, True, True)
        ]
        assert len(top.links) + top.left_out == 101


@pytest.mark.parametrize("seed", range(40))
def test_whatever_the_order_of_events_the_verdicts_are_those_of_a_fresh_evaluation(seed):
    chance, world = random.Random(seed), World(hold=1)
    keys = [f"thing.shop.n{number}" for number in range(6)]
    reporters = ["intake.a", "intake.b", "xds.a", "xds.b", "loader.a"]
    states = ["ok", "ok", "ok", "warn", "not_ready", "error", "gone"]
    for _ in range(300):
        reporter, state = chance.choice(reporters), chance.choice(states)
        if chance.random() < 0.3:
            world.report(reporter, state, ttl=chance.choice([0, 6]))
            world.wait(chance.choice([0, 0, 4, 70]))
        else:
            targets = chance.sample([*keys, "component._.loader"], chance.randrange(3))
            needs = [on(key, chance.choice(["waits", "needs", "uses"])) for key in targets]
            owner = chance.choice(["xds", "intake"]) if reporter.startswith("intake") else None
            revisions = chance.choices([None, 1, 2, 3], k=2)
            world.set_readiness(
                reporter, chance.choice(keys), state, *revisions, *needs, owner=owner
            )
        if chance.random() < 0.5:
            continue
        counts = world.overall().resources
        find = world.view.resources.lookup()
        fresh = {key: evaluate(Key.parse(key), find) for key in keys}
        for key, evaluation in fresh.items():
            last = world.published.get(key)
            assert (last.state if last else "gone") == evaluation.status.state
            assert (last and last.cause) == evaluation.cause
        assert counts == {s: sum(j.status.state == s for j in fresh.values()) for s in counts}
