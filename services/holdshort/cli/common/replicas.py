"""Asks every copy of xds, since each knows only the proxies that are connected to it."""

import asyncio
import contextlib

from holdshort.client.verdicts import ask
from holdshort.contracts.components import Component
from holdshort.contracts.health import ComponentVerdict
from holdshort.runtime.connection import REQUEST_SECONDS, Connection, Message
from holdshort.runtime.errors import BusError

_STRAGGLER_SECONDS = 2


async def ask_every_xds(connection: Connection, subject: str, body: bytes = b"") -> list[bytes]:
    """Raises as `Connection.request` does if none answers."""
    expected = await _ready_copies(connection)
    if expected <= 1:
        return [await connection.request(subject, body)]
    arrived: asyncio.Queue[Message] = asyncio.Queue()
    inbox = connection.new_inbox()
    await connection.subscribe(inbox, arrived.put_nowait)
    await connection.publish(subject, body, reply=inbox)
    answers: list[bytes] = []
    with contextlib.suppress(TimeoutError):
        while len(answers) < expected:
            async with asyncio.timeout(_STRAGGLER_SECONDS if answers else REQUEST_SECONDS):
                answers.append((await arrived.get()).data)
    return [answer for answer in answers if answer] or [await connection.request(subject, body)]


async def _ready_copies(connection: Connection) -> int:
    topic = f"component.{Component.XDS}"
    with contextlib.suppress(BusError):
        if isinstance(verdict := (await ask(connection, [topic])).get(topic), ComponentVerdict):
            return sum(instance.ready for instance in verdict.instances.values())
    return 0
