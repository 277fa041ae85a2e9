"""The cluster that other tests stand on."""

import contextlib

import nats
import pytest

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
