"""The fault of nats-py for which `runtime/consumer.py` exists.

If this fails after an upgrade, the library may be repaired, and could replace our own consumer.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import nats

from tests.support.waiting import eventually


async def replace_stream(url, messages):
    async with await nats.connect(url) as client:
        js = client.jetstream()
        for stream in await js.streams_info():
            await js.delete_stream(stream.config.name)
        await js.add_stream(name="events", subjects=["events"])
        for message in messages:
            await js.publish("events", message.encode())


async def test_its_ordered_consumer_skips_the_start_of_a_stream_that_was_wiped(stack):
    """Its key-value watcher is this consumer, with a heartbeat too slow for a test."""
    received = []

    async def on_message(message):
        received.append(message.data.decode())

    await replace_stream(stack.nats_url, ["old-1", "old-2"])
    async with await nats.connect(stack.nats_url) as client:
        await client.jetstream().subscribe(
            "events", cb=on_message, ordered_consumer=True, idle_heartbeat=0.2
        )
        await eventually(lambda: "old-2" in received)
        # This blocks our loop, so the consumer cannot resubscribe before the stream is refilled.
        with ThreadPoolExecutor() as threads:
            wipe = replace_stream(stack.nats_url, ["new-1", "new-2", "new-3"])
            threads.submit(asyncio.run, wipe).result()
        await eventually(lambda: "new-3" in received)
    assert set(received) == {"old-1", "old-2", "new-3"}
