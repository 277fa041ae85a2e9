"""Two copies of xds, each with the proxies that happen to have reached it."""

import json
import signal
from functools import partial

import pytest

from tests.chaos.site import also_using
from tests.support.commands import holdshort
from tests.support.documents import endpoints, gateway, listener, route, rule, service
from tests.support.envoy import Envoy, echo_backend, traffic
from tests.support.ports import accepts, free_port
from tests.support.relay import Relay
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
async def copies(stack, user):
    stack.launch("xds", name="second")
    await stack.start("intake", "xds", "health-aggregator")
    await stack.ready("second")
    async with echo_backend() as backend:
        await user.apply(service("web"), endpoints("web", backend.port))
        yield


async def test_a_copy_without_the_proxy_leaves_the_verdict_to_the_other(stack, user):
    revision = await user.apply(route("web"))
    await user.verdict_becomes(route("web"), state="not_ready", reason="NoProxy")
    await Envoy.start(stack, xds="second")
    await user.readiness_becomes("xds", route("web"), reason="NoProxy")
    await user.verdict_becomes(route("web"), state="ok", active_revision=revision)

    await stack.stop("envoy")
    await user.verdict_becomes(route("web"), state="not_ready", reason="NoProxy")


async def test_a_route_on_two_gateways_needs_a_proxy_of_each_on_some_copy(stack, user):
    parents = [{"name": "inner"}, {"name": "outer"}]
    await user.apply(*(gateway(parent["name"], listener(free_port())) for parent in parents))
    await user.apply(route("web", parentRefs=parents))
    await Envoy.start(stack, "gateway.shop.inner", "inner")
    await user.verdict_becomes(route("web"), state="warn", reason="NoProxy")
    await Envoy.start(stack, "gateway.shop.outer", "outer", xds="second")
    await user.verdict_becomes(route("web"), state="ok")

    listed = await holdshort("get", "proxies", "-o", "json", bus=stack.nats_url)
    assert [proxy["node"] for proxy in listed.json()] == [
        f"gateway.shop.{p['name']}" for p in parents
    ]


async def test_explain_hears_every_copy(stack, user):
    def explain():
        url = f"http://shop.example:{stack.gateway_port}/"
        return holdshort("explain", url, "-o", "json", bus=stack.nats_url)

    await Envoy.start(stack, xds="second")
    await user.apply(route("web"))
    await user.verdict_becomes(route("web"), state="ok")
    explained = await explain()
    assert (explained.status, len(explained.json()["proxies"])) == (0, 1)

    Envoy.launch(stack, name="another")
    await eventually(
        lambda: user.readiness("xds", route("web")), lambda said: "abstains" not in said
    )
    assert len((await explain()).json()["proxies"]) == 2


async def test_a_copy_that_is_cut_off_sends_its_proxy_to_another(stack, user):
    await stack.stop("xds")
    await user.apply(route("web"))
    async with Relay(stack.nats_port) as relay:
        await stack.start("xds", name="third", nats_url=f"nats://127.0.0.1:{relay.port}")
        envoy = await Envoy.start(stack, xds="third", edit=partial(also_using, stack, ["xds"]))
        assert await envoy.status() == 200
        relay.is_open.clear()
        await stack.start("xds")
        await user.apply(route("web", rule(bundle="staff")))
        await eventually(envoy.status, lambda status: status == 503)

        # Nor is a proxy that starts with nothing given the route as it was.
        await stack.stop("envoy")
        envoy = Envoy.launch(stack, name="new", xds="third")
        await eventually(lambda: accepts(envoy.admin_port))
        await eventually(lambda: envoy.stat("^cluster.xds.upstream_rq_200$"), lambda n: n > 2)
        assert not await envoy.is_ready()
        relay.is_open.set()
        await eventually(envoy.is_ready)
        assert await envoy.status() == 503


async def test_copies_agree_on_the_furthest_revision_while_an_edit_is_held(stack, user):
    subject = "serving.httproute.shop.web"

    async def store(record):
        await user.request(f"holdshort.{subject}", json.dumps(record).encode())

    envoy = await Envoy.start(stack, xds="second")
    missed = await user.apply(route("web", rule("/one"))) + 1
    await user.verdict_becomes(route("web"), state="ok")
    first = await user.stored(subject)
    await user.apply(service("filler"))
    await user.apply(route("web", rule("/one"), rule("/new", bundle="slow")))
    await user.verdict_becomes(route("web"), state="warn", reason="BundleNotReady")

    # As a copy would store it that had seen a revision between the two.
    between = json.loads(json.dumps(first).replace("/one", "/two"))
    between["route"]["revision"] = missed
    await store(between)
    await user.verdict_becomes(route("web"), active_revision=missed)
    assert (await envoy.status("/one"), await envoy.status("/two")) == (404, 200)

    await store(first)
    await eventually(lambda: user.stored(subject), lambda stored: stored == between)
    assert await envoy.status("/two") == 200


async def test_a_copy_that_missed_the_serving_revision_does_not_let_a_held_edit_in(stack, user):
    envoy = await Envoy.start(stack, xds="second")
    stack.processes["xds"].process.send_signal(signal.SIGSTOP)
    serving = await user.apply(route("web", rule("/one")))
    await user.verdict_becomes(route("web"), state="ok")
    first = await user.stored("serving.httproute.shop.web")
    held = await user.apply(route("web", rule("/new", bundle="slow")))
    await user.verdict_becomes(route("web"), state="warn", reason="BundleNotReady")

    async with traffic(partial(envoy.status, "/one"), clients=1) as seen:
        stack.processes["xds"].process.send_signal(signal.SIGCONT)
        await user.readiness_becomes("xds", route("web"), revision=held)
        await eventually(lambda: user.stored("serving.httproute.shop.web"), lambda s: s == first)
        await user.verdict_becomes(route("web"), state="warn", active_revision=serving)
    assert set(seen) == {200}
