"""What the aggregator gives up when programs report too much, and what it never does."""

import pytest

from holdshort.contracts.health import Dependency, Readiness, Report, Role, State
from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.contracts.streams import Stream
from holdshort.health_aggregator.core.declarations import Declarations
from holdshort.health_aggregator.core.registry import MAX_COMPONENTS, IgnoredReportError
from holdshort.health_aggregator.core.shares import Shares, component_of
from holdshort.health_aggregator.core.view import View

STREAM = Stream("readiness", on_disk=False, max_bytes=4000, max_messages=40)


def add(shares, component, names, size=1, is_spent=False):
    added = (shares.add(f"readiness.{component}.{name}", 1, size, is_spent) for name in names)
    return [held.subject for evicted in added for held in evicted]


def test_a_component_past_its_share_loses_its_withdrawals_and_then_its_oldest():
    shares = Shares(STREAM)
    assert not add(shares, "other", range(10)) + add(shares, "a", range(9))
    assert not add(shares, "a", ["withdrawn"], is_spent=True)
    assert add(shares, "a", ["new"], size=200) == ["readiness.a.withdrawn", "readiness.a.0"]


def test_a_filling_stream_loses_first_what_has_no_standing_and_then_from_the_largest():
    shares, standing = Shares(STREAM), lambda name: name != "silent"
    for name, count in {"small": 3, "silent": 2, "b": 9, "c": 9, "d": 10}.items():
        add(shares, name, range(count))
    assert [component_of(held.subject) for held in shares.make_room(standing)] == ["silent"] * 2
    assert {component_of(held.subject) for held in shares.make_room(standing)} == {"b", "c", "d"}
    assert not list(shares.make_room(standing))


def test_a_flood_of_names_keeps_out_no_service_and_no_program_for_long():
    registry = View(Declarations.parse(["db"]), forget_after=60).registry

    def report(component, now, **options):
        registry.record(Instance(component, "a"), Report(State.OK, ttl=0), now, now, **options)

    for number in range(MAX_COMPONENTS - 1):
        report(f"flood-{number}", 0)
    registry.tick(1)
    with pytest.raises(IgnoredReportError):
        report("cache", 1)
    report("docker-source", 1, is_own=True)
    report("db", 1)
    registry.tick(60)
    report("cache", 60)
    assert all(registry.status(name).ready for name in ("docker-source", "db", "cache"))
    assert len(registry.components) == MAX_COMPONENTS + 1


def test_a_programs_long_chain_neither_fills_a_batch_nor_goes_before_our_resources():
    view = View(Declarations.parse())
    program, xds = Instance("program", "a"), Instance("xds", "a")
    view.registry.record(program, Report(State.OK, ttl=0), 0, 0)
    links = [Key("thing", "x", str(number)) for number in range(500)]
    for key, needed in zip(links, [*links[1:], links[0]], strict=True):
        needs = (Dependency.on(needed, Role.NEEDS),)
        view.resources.set_readiness(ReportKey(program, key), Readiness(State.OK, depends_on=needs))
    view.resources.set_readiness(
        ReportKey(xds, route := Key("httproute", "shop", "web")), Readiness(State.OK)
    )
    batch = [transition.key for transition, _ in view.resources.reconcile(0, 256)]
    assert batch[0] == route
    assert len(batch) < 20
