"""The cluster that other tests stand on."""

import contextlib

import nats
import pytest

from holdshort.contracts.records import Position
from holdshort.contracts.streams import ACCEPTED
from holdshort.runtime.connection import connect
from holdshort.runtime.errors import BusError
from holdshort.runtime.provisioning import ensure_streams
from holdshort.runtime.store_guard import has_reached
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster


async def test_a_replicated_stream_outlives_a_killed_leader_and_a_frozen_one(cluster):
    client = await nats.connect(cluster.nats_urls, reconnect_time_wait=0.05, ping_interval=1)
    stream = client.jetstream(timeout=1)

    async def attempt(call, *arguments, **options):
        with contextlib.suppress(nats.errors.Error):
            return await call(*arguments, **options)

    await eventually(lambda: attempt(stream.add_stream, name="S", subjects=["s"], num_replicas=3))
    await eventually(lambda: attempt(stream.publish, "s", b"first"))

    killed = await cluster.leader("S")
    await cluster.kill(killed)
    assert await cluster.leader("S") != killed
    await cluster.start_node(killed)
    frozen = await cluster.leader("S")
    cluster.freeze(frozen)
    assert await cluster.leader("S") != frozen

    assert (await eventually(lambda: attempt(stream.get_msg, "S", 1))).data == b"first"
    await client.close()


@pytest.mark.parametrize("survivor_leads", [True, False])
async def test_a_server_in_a_minority_is_not_taken_for_an_older_store(cluster, survivor_leads):
    """It goes on answering about its streams, while the majority may have written more."""

    async def provision():
        with contextlib.suppress(BusError):
            async with connect(cluster.nats_url, "holdshort", "test") as connection:
                return await ensure_streams(connection, replicas=3)

    ahead = Position((await eventually(provision))[ACCEPTED], "timeline", 5, 0)
    leader = await cluster.leader("HOLDSHORT_ACCEPTED")
    survivor = next(node for node in cluster.nodes if (node == leader) == survivor_leads)
    for node in set(cluster.nodes) - {survivor}:
        await cluster.kill(node)

    async def refusal():
        url = f"nats://{cluster.address(survivor, 'clients')}"
        async with connect(url, "holdshort", "test") as connection:
            with pytest.raises(BusError) as raised:
                await has_reached(connection, ahead)
        return str(raised.value)

    await eventually(refusal, lambda why: "no leader" in why or "majority" in why, seconds=60)
