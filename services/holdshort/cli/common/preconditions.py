"""`--if-revision`. A stale write is stopped here; one that loses a race is stopped by intake."""

import asyncio
import time
from collections.abc import Sequence

from holdshort.admission.events import conflict
from holdshort.cli.common import snapshot, stored
from holdshort.cli.common.terminal import complain, resource_name
from holdshort.contracts import tables
from holdshort.contracts.keys import Key
from holdshort.contracts.records import Unread
from holdshort.runtime.errors import UsageError
from holdshort.runtime.settings import CommonSettings

_INTAKE_SECONDS = 10
_PAUSE_SECONDS = 0.05


def require_one(expected: int | None, keys: Sequence[Key], pruning: bool = False) -> None:
    if expected is not None and (len(keys) != 1 or pruning):
        raise UsageError("--if-revision is for exactly one resource")


def holds(expected: int | None, key: Key, now: snapshot.Snapshot) -> bool:
    if expected is None or expected == now.revision(key):
        return True
    complain(f"{resource_name(key)} was left as it is: {conflict(expected, now.revision(key))}")
    return False


async def held(settings: CommonSettings, key: Key, revision: int, deleting: bool) -> bool:
    """Waits for intake to accept or reject a conditional event."""
    deadline = time.monotonic() + _INTAKE_SECONDS
    async with stored.connected(settings) as connection:
        while (await snapshot.checkpoint(connection)).revision < revision:
            if time.monotonic() > deadline:
                complain(f"revision {revision} is stored, but intake has not processed it yet")
                return False
            await asyncio.sleep(_PAUSE_SECONDS)
        record = (await stored.read(connection, tables.accepted(Unread), [key])).get(key)
    if (record is None and deleting) or (record and record.revision == revision):
        return True
    found = f"revision {record.revision} is the accepted one" if record else "it does not exist"
    complain(f"{resource_name(key)}: revision {revision} lost to another write; {found}")
    return False
