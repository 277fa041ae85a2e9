"""A writer that still trusts its lease, while another has written in its place."""

import asyncio
import shutil

import pytest

from holdshort.contracts import streams
from holdshort.contracts.streams import Table
from holdshort.runtime import fence, writer
from holdshort.runtime.bus import first_error
from holdshort.runtime.errors import RestartError
from holdshort.runtime.host import host
from holdshort.runtime.service import Runtime
from holdshort.runtime.settings import ServiceSettings, loopback
from tests.support.ports import free_port
from tests.support.waiting import eventually

NUMBERS = Table(streams.OUTPUT, "output.number", str, int)


class Scribe:
    def __init__(self, stack):
        settings = ServiceSettings(
            nats_url=stack.nats_url, http=loopback(free_port()), lease_seconds=600
        )
        self.runtime, self.stop = Runtime("scribe", settings), asyncio.Event()
        self.runtime.use_lease()
        self.numbers = self.runtime.outputs(NUMBERS)
        self.task = asyncio.create_task(
            host(self.runtime, lambda runtime, _: runtime.serve(), settings, self.stop)
        )

    async def put(self, key, number):
        self.numbers.put(key, number)
        await self.numbers.flush()

    async def starts_afresh(self):
        await eventually(self.task.done)
        return isinstance(first_error(self.task.exception()), RestartError)


@pytest.fixture
async def scribe(stack):
    scribe = Scribe(stack)
    await scribe.put("a", 1)
    yield scribe
    scribe.stop.set()
    await asyncio.wait([scribe.task])


@pytest.mark.parametrize("key", ["a", "new"])
async def test_a_deposed_writer_cannot_overwrite_its_successor(scribe, user, monkeypatch, key):
    monkeypatch.setattr(fence, "_STORING_SECONDS", 600)  # as if it had not heard
    await user.request(f"holdshort.output.number.{key}", b"7")
    scribe.numbers.put(key, 2)
    assert await scribe.starts_afresh()
    assert await user.stored(f"output.number.{key}") == 7


async def test_a_late_write_of_a_predecessor_is_noticed(scribe, user):
    await user.request("holdshort.output.number.left", b"7")
    assert await scribe.starts_afresh()


async def test_a_rival_that_wrote_during_an_outage_is_noticed(stack, scribe, user, monkeypatch):
    monkeypatch.setattr(fence, "_STORING_SECONDS", 600)
    await user.request("holdshort.output.number.a", b"7")
    await stack.stop("nats")
    await stack.start_nats()
    assert await scribe.starts_afresh()
    assert await eventually(lambda: user.stored("output.number.a")) == 7


async def test_a_store_that_has_lost_its_last_writes_is_noticed(stack, scribe):
    """As after a power cut, on a server that does not sync."""
    store, earlier = stack.folder / "nats", stack.folder / "earlier"
    await stack.stop("nats")
    shutil.copytree(store, earlier)
    await stack.start_nats()
    await scribe.put("a", 2)
    await stack.stop("nats")
    shutil.rmtree(store)
    earlier.rename(store)
    await stack.start_nats()
    assert await scribe.starts_afresh()


async def test_its_own_write_is_no_rival_though_the_acknowledgement_was_lost(scribe, user):
    headers = {"Holdshort-Writer": scribe.runtime.health.boot}
    await user.request("holdshort.output.number.a", b"2", headers)
    await scribe.put("a", 3)
    assert await user.stored("output.number.a") == 3
    assert not scribe.task.done()


async def test_a_key_can_come_back_after_its_tombstone_has_gone(scribe, user, monkeypatch):
    async def messages():
        return (await user.nats.jetstream().stream_info("HOLDSHORT_OUTPUT")).state.messages

    monkeypatch.setattr(writer, "TOMBSTONE_SECONDS", 0)
    scribe.numbers.delete("a")
    await eventually(messages, lambda count: count == 0)
    await scribe.put("a", 2)
    assert await user.stored("output.number.a") == 2
