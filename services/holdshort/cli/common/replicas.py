"""Asks every replica of xds or the loader, since each knows only its own proxies or bundles."""

import contextlib

from holdshort.client.verdicts import ask
from holdshort.contracts.health import ComponentVerdict
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import BusError


async def ask_every(
    connection: Connection, component: str, subject: str, body: bytes = b""
) -> list[bytes]:
    """Raises as `Connection.request` does if none answers."""
    expected = await _ready_copies(connection, component)
    answers = await connection.request_all(subject, body, expected) if expected > 1 else []
    return answers or [await connection.request(subject, body)]


async def _ready_copies(connection: Connection, component: str) -> int:
    topic = f"component.{component}"
    with contextlib.suppress(BusError):
        if isinstance(verdict := (await ask(connection, [topic])).get(topic), ComponentVerdict):
            return sum(instance.ready for instance in verdict.instances.values())
    return 0
