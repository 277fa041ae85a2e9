"""One xds dies at a bad moment, and another takes its proxy over."""

import asyncio
import functools

import pytest

from holdshort.runtime.settings import loopback
from holdshort.xds import server
from holdshort.xds.core.ads.delta import DeltaStream
from holdshort.xds.core.envoy import clusters
from holdshort.xds.core.envoy.resources import Type
from tests.chaos.site import also_using
from tests.support.documents import endpoints, route, rule, service
from tests.support.envoy import Envoy, echo_backend, traffic
from tests.support.relay import Relay
from tests.support.waiting import eventually, has


def stand_in(stack, ads):
    """Serves ADS at xds's address."""

    async def hang_up(requests, peer, send):
        pass

    address = loopback(int(stack.address("xds", "grpc").rpartition(":")[2]))
    return server.serving(address, server.Handlers(ads, hang_up, hang_up))


async def send_a_cluster_and_no_endpoints(stack, envoy, name):
    cluster, _ = clusters.eds_cluster(name, [], {"connect_timeout": {"seconds": 7}})

    async def dying_xds(requests, peer, send):
        stream = DeltaStream()
        stream.receive(await anext(requests))
        stream.release([Type.CLUSTER], {cluster.id: cluster})
        await send(next(stream.responses()))
        await asyncio.Future()

    async with stand_in(stack, dying_xds):
        await eventually(lambda: envoy.stat("^cluster_manager.warming_clusters$"))


@pytest.mark.parametrize("cluster", ["service/shop/web/80", "service/shop/since-deleted/80"])
async def test_the_next_xds_finishes_a_cluster_that_was_left_warming(stack, user, cluster):
    await stack.start("intake", "xds")
    envoy = await Envoy.start(stack)
    async with echo_backend() as web:
        await user.apply(service("web"), endpoints("web", web.port), route("old", rule("/old")))
        await user.readiness_becomes("xds", route("old"), state="ok")

        async with traffic(lambda: envoy.status("/old"), clients=1) as statuses:
            await stack.kill("xds")
            await send_a_cluster_and_no_endpoints(stack, envoy, cluster)
            await stack.start("xds")
            await user.apply(new := route("new", rule("/new")))
            await user.readiness_becomes("xds", new, state="ok")

        assert set(statuses) == {200}
        assert await envoy.status("/new") == 200
        assert await envoy.stat("^cluster_manager.warming_clusters$") == 0


async def test_a_cluster_that_changed_while_xds_was_away_gets_its_endpoints_again(stack, user):
    """Envoy names the endpoints that it has only after it has asked for clusters."""
    await stack.start("intake", "xds")
    envoy = await Envoy.start(stack)
    await user.apply(service("web"), endpoints("web", 1), route("web"))
    await user.readiness_becomes("xds", route("web"), state="ok")
    await stack.kill("xds")

    name = "service/shop/web/80"
    changed = clusters.eds_cluster(name, [("127.0.0.1", 1)], {"connect_timeout": {"seconds": 7}})
    settled = asyncio.Event()

    async def quick_xds(requests, peer, send):
        stream = DeltaStream()
        stream.release([Type.CLUSTER, Type.ENDPOINTS], {one.id: one for one in changed})
        async for request in requests:
            stream.receive(request)
            for response in list(stream.responses()):
                await send(response)
            if stream.settled(Type.CLUSTER, changed):
                settled.set()

    async with stand_in(stack, quick_xds):
        await eventually(settled.is_set)
    assert await envoy.stat("^cluster_manager.cluster_modified$") == 1
    assert await envoy.stat("^cluster_manager.warming_clusters$") == 0


async def test_a_proxy_is_not_taken_back_in_time_by_an_xds_that_lags(stack, user):
    await stack.start("intake", "xds")
    envoy = await Envoy.start(stack, edit=functools.partial(also_using, stack, ["lagging"]))
    async with echo_backend() as web, Relay(stack.nats_port) as relay:
        await user.apply(service("web"), endpoints("web", web.port), route("admin"))
        await eventually(envoy.status, lambda status: status == 200)
        await stack.start("xds", name="lagging", nats_url=f"nats://127.0.0.1:{relay.port}")
        relay.is_open.clear()
        await user.apply(route("admin", rule(bundle="absent")))
        await eventually(envoy.status, lambda status: status == 503)

        async with traffic(envoy.status, clients=1) as statuses:
            await stack.kill("xds")
            reached = "^cluster.xds.upstream_rq_200$"
            before = await envoy.stat(reached)
            await eventually(lambda: envoy.stat(reached), lambda count: count > before)
            relay.is_open.set()
            await user.apply(new := route("new", rule("/new")))
            await eventually(lambda: user.readiness("xds", new, "lagging"), has(state="ok"))
        assert set(statuses) == {503}
