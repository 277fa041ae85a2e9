"""Two copies of each service that holds a lease."""

import json
import signal

import pytest

from tests.support.bindings import binding, deployment
from tests.support.documents import secret, service
from tests.support.kuma import timeout, to_service
from tests.support.waiting import eventually, has

WRITERS = ("intake", "binder", "rules-compiler", "health-aggregator")


async def reason(stack, name):
    answer = await stack.probe(name, "/readyz")
    return json.loads(answer[1]).get("reason", "") if answer and answer[0] == 200 else None


async def stands_by(stack, name):
    await eventually(lambda: reason(stack, name), lambda found: found == "Standby")


async def leads(stack, name):
    await eventually(lambda: reason(stack, name), lambda found: found == "")


async def changes_flow(stack, user, value):
    """Through all four writers."""
    await user.apply(secret("db", type=value), deployment(), service("web"))
    revision = await user.apply(binding(provider=value))
    await user.verdict_becomes(binding(), state="ok", active_revision=revision)
    assert (stack.folder / "bindings/shop/web/db/type").read_text() == value
    revision = await user.apply(timeout("t", "shop", to_service("web"), f"{len(value)}s"))
    await eventually(lambda: user.stored("output.watermark.latest"), has(revision=revision))


async def start_pairs(stack):
    await stack.start(*WRITERS)
    for component in WRITERS:
        stack.launch(component, name=f"{component}-2")
    for component in WRITERS:
        await stands_by(stack, f"{component}-2")


async def test_standbys_take_over_from_killed_writers(stack, user):
    await start_pairs(stack)
    await user.apply(binding("old"), deployment("old"), binding("old", workload="old"))
    await changes_flow(stack, user, "first")
    assert await user.readiness("binder", binding(), "binder-2") is None
    assert (await stack.probe("health-aggregator-2", "/health"))[1]

    for component in WRITERS:
        await stack.kill(component)
    await user.delete(binding("old"))
    await changes_flow(stack, user, "the second")
    await user.verdict_becomes(binding("old"), state="gone")
    assert not (stack.folder / "bindings/shop/old/old").exists()

    for component in WRITERS:
        stack.launch(component)
    for component in WRITERS:
        await stands_by(stack, component)
    assert await user.readiness("binder", binding()) is None
    await changes_flow(stack, user, "and then a third")


async def test_frozen_writers_wake_as_standbys(stack, user):
    await start_pairs(stack)
    await changes_flow(stack, user, "first")
    for component in WRITERS:
        stack.processes[component].process.send_signal(signal.SIGSTOP)
    await changes_flow(stack, user, "missed")
    await changes_flow(stack, user, "missed as well")
    accepted = await user.stored("accepted.resource.secret.shop.db")

    for component in WRITERS:
        stack.processes[component].process.send_signal(signal.SIGCONT)
    for component in WRITERS:
        await eventually(lambda name=component: "starting afresh" in stack.log(name))
        await stands_by(stack, component)
        assert "starting afresh" not in stack.log(f"{component}-2")
    assert await user.stored("accepted.resource.secret.shop.db") == accepted
    assert (stack.folder / "bindings/shop/web/db/type").read_text() == "missed as well"


async def test_a_writer_that_stops_hands_its_lease_on(stack, user):
    await stack.start("intake", lease_seconds=600)
    await stack.start("intake", name="second", lease_seconds=600)
    await stack.stop("intake")
    await leads(stack, "second")
    revision = await user.apply(service("web"))
    await eventually(
        lambda: user.readiness("intake", service("web"), "second"), has(revision=revision)
    )


async def test_a_deposed_writer_that_was_told_to_stop_does_not_start_afresh(stack, user):
    await stack.start("intake")
    stack.launch("intake", name="intake-2")
    await stands_by(stack, "intake-2")
    deposed = stack.processes["intake"].process
    deposed.send_signal(signal.SIGSTOP)
    await user.apply(service("web"))  # which it will want to store before it goes
    await leads(stack, "intake-2")
    deposed.terminate()
    deposed.send_signal(signal.SIGCONT)
    await eventually(deposed.poll, lambda status: status == 0)
    await leads(stack, "intake-2")
    assert "starting afresh" not in stack.log("intake-2")


async def test_a_standby_is_not_ready_while_nobody_works(stack):
    await stack.start("intake", lease_seconds=600)
    await stack.start("intake", name="second", lease_seconds=600)
    await stack.kill("intake")
    _, text = await eventually(lambda: stack.probe("second", "/readyz"), lambda got: got[0] == 503)
    assert "intake.test holds the lease, and is silent" in text

    await stack.start("intake", lease_seconds=600)  # under its own name it need not wait
    await stands_by(stack, "second")


async def test_the_holder_keeps_its_lease_through_a_restart_of_the_bus(stack, user):
    await stack.start("intake", lease_seconds=600)
    await stack.start("intake", name="second", lease_seconds=600)
    stack.processes["intake"].process.send_signal(signal.SIGSTOP)
    await stack.stop("nats")
    await stack.start_nats()
    await eventually(
        lambda: user.stored("report.intake.second"), has(state="not_ready", reason="Standby")
    )
    stack.processes["intake"].process.send_signal(signal.SIGCONT)
    await stands_by(stack, "second")
    assert "starting afresh" not in stack.log("intake")


async def test_two_copies_with_one_name_are_told_so(stack):
    await stack.start("intake")
    await stack.start("intake", name="twin", instance="test")
    await stack.processes["intake"].wait()
    assert "give each its own --instance" in stack.log("intake")


async def test_replicas_are_refused_without_a_cluster(stack):
    await stack.launch("intake", stream_replicas=3).wait()
    assert "not a cluster" in stack.log("intake")
    assert "Traceback" not in stack.log("intake")


class TestOnThreeNodes:
    @pytest.fixture
    def stack(self, cluster):
        return cluster

    async def test_changes_flow_after_the_leading_node_is_killed(self, stack, user):
        for component in WRITERS:  # all at once, so that they race to make the streams
            stack.launch(component)
            stack.launch(component, name=f"{component}-2")
        await changes_flow(stack, user, "first")
        for info in await user.nats.jetstream().streams_info():
            assert info.config.num_replicas == 3

        await stack.kill(await stack.leader("HOLDSHORT_ACCEPTED"))
        await changes_flow(stack, user, "the second")
        assert await user.stored("store.state") is None

    async def test_streams_with_one_replica_get_more(self, stack, user):
        await stack.start("intake", stream_replicas=1)
        await user.apply(service("web"))
        await stack.stop("intake")
        await stack.start("intake")
        for info in await user.nats.jetstream().streams_info():
            assert info.config.num_replicas == 3
        await user.readiness_becomes("intake", service("web"), state="ok", revision=1)
