import contextlib

import pytest

from holdshort.client import Client, Key, NotReadyError, State, key_of
from tests.support.documents import document, route, rule, service
from tests.support.waiting import eventually, has


@pytest.fixture
async def client(stack):
    await stack.start("intake", "health-aggregator")
    return Client(stack.nats_url)


def component(user):
    return lambda: user.request("holdshort.query.health.component.cache")


async def test_a_plugin_keeps_its_heartbeat_through_a_bus_restart(stack, user, client):
    async with client.plugin("cache", "a", ttl=1.5) as plugin:
        await eventually(component(user), has(state="not_ready", reason="Starting"))
        plugin.report("ok")
        await eventually(component(user), has(state="ok"))
        await stack.stop("nats")
        await stack.start_nats()
        first = await eventually(lambda: user.stored("report.cache.a"))
        await eventually(lambda: user.stored("report.cache.a"), lambda report: report != first)
        await eventually(component(user), has(state="ok"))
    await eventually(component(user), has(state="gone"))


async def test_no_message_keeps_a_plugins_failure_from_being_heard(user, client):
    async with client.plugin("cache", ttl=0) as plugin:
        for message in ("x" * 100_000, "no file \udcff", OSError("disk full")):
            plugin.report("ok")
            await eventually(component(user), has(state="ok"))
            plugin.report("error", message)
            await eventually(component(user), has(state="error"))


async def test_a_plugin_that_raises_says_so(user, client):
    with pytest.raises(ZeroDivisionError):
        async with client.plugin("cache"):
            raise ZeroDivisionError
    await eventually(component(user), has(state="error", reason="Failed"))


async def test_waiting_ends_with_the_verdicts_or_with_the_reason(client):
    revisions = await client.apply(*(service(f"s{number}") for number in range(300)))
    verdicts = await client.wait(revisions)
    assert {key: verdict.active_revision for key, verdict in verdicts.items()} == revisions

    with pytest.raises(NotReadyError, match="filtres"):
        await client.wait(await client.apply(route("web", rule(filtres=[]))), seconds=600)
    with pytest.raises(NotReadyError, match="Component xds: xds has not reported"):
        await client.wait(await client.apply(route("web")), seconds=2)


async def test_a_follower_doubts_while_the_aggregator_is_silent(stack, client):
    (key,) = await client.wait(await client.apply(service("web")))
    async with contextlib.aclosing(client.verdicts(key)) as verdicts:
        assert (await anext(verdicts)).state is State.OK
        await stack.kill("health-aggregator")
        doubt = await anext(verdicts)
        assert (doubt.ready, doubt.reason) == (False, "Unknown")
        await stack.start("health-aggregator")
        assert (await anext(verdicts)).state is State.OK


def test_the_key_of_a_document():
    assert key_of(service("web", namespace=None)) == Key("service", "default", "web")
    assert key_of({"type": "Mesh", "name": "m"}) == Key("mesh", "_", "m")
    assert str(key_of(document("example.com/v1", "Db", "a.b"))) == "db_example_com.shop.a.b"
    for nameless in ({}, service("*"), service("a", namespace="b.c")):
        with pytest.raises(ValueError, match=r"needs|is not"):
            key_of(nameless)


async def test_an_observation_that_the_bus_refused_is_sent_again(user, client):
    async def limit(size):
        info = await user.nats.jetstream().stream_info("HOLDSHORT_READINESS")
        await user.nats.jetstream().update_stream(info.config.evolve(max_msg_size=size))

    web = service("web")
    await client.wait(await client.apply(web))
    attempts = await user.record("holdshort.readiness.check.>")
    await limit(1)
    async with client.plugin("check", "a", ttl=1.5) as plugin:
        plugin.report("ok")
        plugin.observe(key_of(web), "error", "it answers 500")
        await eventually(lambda: attempts)
        await limit(-1)
        await user.verdict_becomes(web, message="it answers 500")
