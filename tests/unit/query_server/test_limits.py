"""The query-server's limits, each of which is a namespace's own."""

import asyncio
import zlib

import msgspec
import pytest

from holdshort.cli.common.paging import Failure, Page, Pending, Poll, Upload
from holdshort.query_server import exchanges, pool
from holdshort.query_server.exchanges import MAX_OPEN, Exchanges
from holdshort.query_server.jobs import Job
from holdshort.query_server.processes import Worker
from holdshort.query_server.settings import Settings
from holdshort.runtime.connection import Message
from holdshort.runtime.processes import ProcessGroup
from tests.support.waiting import eventually


class Recorder:
    def __init__(self):
        self.started, self.ending = [], asyncio.Semaphore(0)

    async def run(self, job):
        self.started.append(job.namespace)
        await self.ending.acquire()
        return job.query


@pytest.fixture
def recorder(monkeypatch):
    monkeypatch.setattr(pool, "_PAUSE_SECONDS", 0)
    return Recorder()


def send(server, namespace, request):
    subject = f"query.namespace.{namespace}.get"
    return server.answer(Message(subject, msgspec.json.encode(request), {}, "_INBOX.x"))


@pytest.mark.parametrize("size", [1, 2])
async def test_a_namespace_waits_for_at_most_one_query_of_another(recorder, size):
    shared = pool.Pool(size, lambda: recorder)
    jobs = [Job(namespace, "get", b"") for namespace in [*["busy"] * 10, "shop"]]
    running = asyncio.gather(*map(shared.run, jobs))
    await eventually(lambda: len(recorder.started) == size)
    for _ in jobs:
        recorder.ending.release()
    await running
    assert recorder.started[:2] == ["busy", "shop"]


async def test_a_namespace_fills_only_its_own_room_and_fetches_only_its_own(recorder, monkeypatch):
    monkeypatch.setattr(exchanges, "MAX_HELD_BYTES", 100)
    server = Exchanges(asyncio.create_task, recorder.run)
    for number in range(MAX_OPEN - 1):
        assert send(server, "busy", Upload(str(number), 0, False, b"x")) == Pending()
    assert "ask for less" in send(server, "busy", Upload("large", 0, False, b"x" * 80)).message
    assert send(server, "busy", Upload("last", 0, False, b"")) == Pending()
    assert "under way" in send(server, "busy", Upload("more", 0, False, b"")).message

    assert send(server, "shop", Upload("id", 0, True, b"y" * 80)) == Pending()
    recorder.ending.release()
    assert isinstance(send(server, "busy", Poll("id")), Failure)
    await eventually(lambda: send(server, "shop", Poll("id")) == Page(True, b"y" * 80))


async def test_a_query_that_nobody_polls_for_is_stopped(recorder, monkeypatch):
    monkeypatch.setattr(exchanges, "_ABANDONED_SECONDS", 0)
    async with asyncio.TaskGroup() as tasks:  # which ends only when the query does
        server = Exchanges(tasks.create_task, recorder.run)
        send(server, "shop", Upload("id", 0, True, b""))
        dropping = asyncio.create_task(server.drop_abandoned())
    dropping.cancel()
    assert "dropped" in send(server, "shop", Poll("id")).message


async def test_a_query_past_its_memory_ends_only_its_worker():
    packer = zlib.compressobj(level=1)
    large = b"".join(packer.compress(b" " * 2**20) for _ in range(130)) + packer.flush()
    with ProcessGroup() as group:
        worker = Worker(group, Settings(query_mib=128))
        assert "--query-mib" in (await worker.run(Job("shop", "get", large))).message
        assert "cannot be read" in (await worker.run(Job("shop", "get", b"x"))).message
        worker.stop()
