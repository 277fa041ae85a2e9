import asyncio
import contextlib

from holdshort.runtime import telemetry
from holdshort.runtime.queues import BatchQueue, FairQueue, KeyQueue, back_off
from tests.support.waiting import eventually

TRACE = f"00-{'a' * 32}-{'b' * 16}-01"


@contextlib.asynccontextmanager
async def running(queue):
    task = asyncio.create_task(queue.run())
    yield queue
    task.cancel()


async def test_a_burst_costs_one_look_and_keeps_its_trace():
    batches = []

    async def handle(batch):
        batches.append(batch)

    queue = BatchQueue("test", handle, batch_size=2)
    with telemetry.continuing(TRACE):
        queue.add("a")
    queue.add_all("abcab")
    async with running(queue):
        await queue.idle()
    assert batches == [{"a": TRACE, "b": None}, {"c": None}]


async def test_a_slow_key_holds_up_no_other_and_never_runs_twice_at_once():
    looks, release = [], asyncio.Event()

    async def handle(key):
        looks.append(key)
        if key == "slow":
            await release.wait()

    async with running(KeyQueue("test", handle, workers=3)) as queue:
        queue.add("slow")
        await eventually(lambda: looks)
        queue.add_all(["slow", "quick"])
        await eventually(lambda: "quick" in looks)
        assert looks == ["slow", "quick"]
        release.set()
        await queue.idle()
    assert looks == ["slow", "quick", "slow"]


async def test_a_failure_is_tried_again_and_stops_nothing():
    looks = []

    async def handle(key):
        looks.append(key)
        if looks.count("bad") < 3 and key == "bad":
            raise OSError

    async with running(KeyQueue("test", handle)) as queue:
        queue.add_all(["bad", "good"])
        await eventually(lambda: len(looks) == 4)
    assert looks == ["bad", "good", "bad", "bad"]


async def test_an_appointment_is_replaced_by_a_later_one_and_cancelled_by_a_look():
    looks = []

    async def handle(key):
        looks.append(key)

    async with running(KeyQueue("test", handle)) as queue:
        queue.add_later("moved", 0.01)
        queue.add_later("moved", 600)
        queue.add_later("early", 0.01)
        queue.add("early")
        queue.add_later("last", 0.05)
        await eventually(lambda: "last" in looks)
    assert looks == ["early", "last"]


def test_back_off_doubles_up_to_its_limit():
    assert 0.075 <= back_off(1) <= 0.1
    assert 0.6 <= back_off(4) <= 0.8
    assert 22.5 <= back_off(10**6) <= 30


async def test_a_group_that_is_stuck_leaves_workers_for_the_others():
    begun = []

    async def handle(key):
        begun.append(key)
        if key.startswith("a"):
            await asyncio.Future()

    queue = FairQueue("test", handle, lambda key: key[0], workers=3, workers_for_a_group=2)
    queue.add_all([*(f"a{n}" for n in range(100)), "b0", "b1", "c0"])
    async with running(queue):
        await eventually(lambda: len(begun) == 5)
    assert begun == ["a0", "b0", "c0", "a1", "b1"]
