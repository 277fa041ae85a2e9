"""Where a reader's consumer is made, and how often it is asked for."""

import asyncio
import contextlib
import time

import pytest

from holdshort.contracts.durations import SECOND
from holdshort.contracts.streams import ACCEPTED
from holdshort.runtime import jetstream
from holdshort.runtime.connection import connect
from holdshort.runtime.errors import BusError
from holdshort.runtime.placement import create_on_leader
from holdshort.runtime.provisioning import ensure_streams
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster

CONFIG = {"ack_policy": "none", "mem_storage": True, "num_replicas": 1}


async def unless_it_fails(call):
    try:
        return await call
    except BusError:
        return None


@pytest.fixture
async def leader(cluster):
    async with connect(cluster.nats_url, "holdshort", "test") as connection:
        await eventually(lambda: unless_it_fails(ensure_streams(connection, replicas=3)))
    return await cluster.leader("HOLDSHORT_ACCEPTED")


@pytest.fixture
async def connection(cluster, leader):
    async with connect(f"nats://{cluster.address(leader, 'clients')}", "holdshort", "test") as made:
        yield made


async def place(connection):
    """Tries again as a service does, since an election fails a request."""
    return await eventually(lambda: unless_it_fails(create_on_leader(connection, ACCEPTED, CONFIG)))


async def kill_a_follower(cluster, leader, connection):
    await cluster.kill(next(node for node in cluster.nodes if node != leader))

    async def longest_silence():
        followers = (await jetstream.info(connection, ACCEPTED)).cluster.replicas
        return max(each.active for each in followers)

    await eventually(lambda: unless_it_fails(longest_silence()), lambda ns: (ns or 0) > 2 * SECOND)


@contextlib.asynccontextmanager
async def unanswered_placement(connection, monkeypatch):
    """Gives the times at which a consumer was asked for, and at which the stream was looked at."""
    request, asked, looked = connection.request, [], []

    async def without_consumers(subject, *arguments):
        if "CONSUMER.CREATE" in subject:
            asked.append(time.monotonic())
            await asyncio.Future()
        looked.append(time.monotonic())
        return await request(subject, *arguments)

    monkeypatch.setattr(connection, "request", without_consumers)
    placing = asyncio.create_task(create_on_leader(connection, ACCEPTED, CONFIG))
    try:
        yield asked, looked
    finally:
        placing.cancel()
        await asyncio.gather(placing, return_exceptions=True)


async def test_a_slow_cluster_is_not_asked_again_and_again(connection, monkeypatch):
    async with unanswered_placement(connection, monkeypatch) as (asked, looked):
        # Each look at the stream follows a wait that ran out, and is a chance to ask again.
        await eventually(lambda: len(looked) >= 16 or len(asked) > 3)
    # One, unless this machine is so busy that a server misses its heartbeats.
    assert 1 <= len(asked) <= 3


async def test_a_slow_cluster_with_a_dead_server_is_asked_ever_less_often(
    cluster, leader, connection, monkeypatch
):
    await kill_a_follower(cluster, leader, connection)
    async with unanswered_placement(connection, monkeypatch) as (asked, _):
        await eventually(lambda: len(asked) >= 7)
    assert 2 <= sum(at - asked[0] < 4 for at in asked) <= 6


async def test_consumers_land_on_the_leader_though_a_dead_server_is_given_some(
    cluster, leader, connection
):
    await kill_a_follower(cluster, leader, connection)
    placed = await asyncio.gather(*(place(connection) for _ in range(10)))
    assert {made.cluster.leader for _, made in placed} == {leader}
