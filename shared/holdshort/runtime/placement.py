"""Consumer placement: gets a JetStream consumer onto the server that leads its stream.

A cluster puts a consumer on any of the stream's servers. One that lags would show a part as the
whole, and for minutes a dead one is still given its share, so that the request gets no answer.
"""

import asyncio

from holdshort.contracts.streams import Stream
from holdshort.runtime import jetstream
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import BusError
from holdshort.runtime.replies import ConsumerInfo, StreamInfo

Placed = tuple[str, ConsumerInfo]  # the inbox, and the consumer
_Attempt = asyncio.Task[Placed | None]

_ATTEMPTS = 40
_FIRST_TIMEOUT_SECONDS = 0.25
_TIMEOUT_GROWTH = 1.5


async def create_on_leader(
    connection: Connection, stream: Stream, config: dict[str, object]
) -> Placed:
    """The consumers that we pass over have no subscriber, and expire."""
    pending: set[_Attempt] = set()
    wait_seconds = _FIRST_TIMEOUT_SECONDS
    try:
        for _ in range(_ATTEMPTS):
            pending.add(asyncio.create_task(_attempt(connection, stream, config)))
            done = await _until_answered_or_lost(connection, stream, pending, wait_seconds)
            if placed := next(filter(None, (task.result() for task in done)), None):
                return placed
            pending -= done
            wait_seconds = _FIRST_TIMEOUT_SECONDS if done else wait_seconds * _TIMEOUT_GROWTH
    finally:
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)
    name = jetstream.stream_name(connection, stream)
    raise BusError(f"cannot read the stream {name} from its leader")


async def _attempt(
    connection: Connection, stream: Stream, config: dict[str, object]
) -> Placed | None:
    name, inbox = jetstream.stream_name(connection, stream), connection.new_inbox()
    request = {"stream_name": name, "config": config | {"deliver_subject": inbox}}
    made = await jetstream.call(connection, f"CONSUMER.CREATE.{name}", ConsumerInfo, request)
    server = made.cluster.leader
    if server is None or server == (await jetstream.info(connection, stream)).cluster.leader:
        return inbox, made
    return None


async def _until_answered_or_lost(
    connection: Connection, stream: Stream, pending: set[_Attempt], wait_seconds: float
) -> set[_Attempt]:
    """Each request is a write to the cluster's own log, so asking a slow cluster again slows it
    further. A request counts as lost only while one of the stream's servers is silent."""
    seconds = wait_seconds if connection.is_cluster else None
    while True:
        done, _ = await asyncio.wait(pending, timeout=seconds, return_when="FIRST_COMPLETED")
        if done or _has_a_silent_server(await jetstream.info(connection, stream)):
            return {task for task in pending if task.done()}


def _has_a_silent_server(info: StreamInfo) -> bool:
    return any(follower.is_silent for follower in info.cluster.replicas)
