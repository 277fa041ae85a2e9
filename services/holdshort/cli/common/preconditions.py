"""`--if-revision`. A stale write is stopped here; one that loses a race is stopped by intake."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import ClassVar

from holdshort.admission.events import conflict
from holdshort.cli.common import queries, snapshot, stored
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


def holds(expected: int, key: Key, accepted: int) -> bool:
    if expected != accepted:
        complain(f"{resource_name(key)} was left as it is: {conflict(expected, accepted)}")
    return expected == accepted


class AcceptedAfter(queries.Query[int | None], frozen=True):
    """The accepted revision, or 0, once intake has processed an event. None if it has not."""

    operation: ClassVar = "revision"
    answer: ClassVar = int | None

    key: Key
    revision: int

    def keys(self) -> Iterable[Key]:
        return [self.key]

    async def run(self, settings: CommonSettings, namespace: str | None) -> int | None:
        key, revision, deadline = self.key, self.revision, time.monotonic() + _INTAKE_SECONDS
        async with stored.connected(settings) as connection:
            while not (await snapshot.checkpoint(connection)).covers(key.namespace, revision):
                if time.monotonic() > deadline:
                    return None
                await asyncio.sleep(_PAUSE_SECONDS)
            record = (await stored.read(connection, tables.accepted(Unread), [key])).get(key)
        return record.revision if record else 0


async def held(settings: CommonSettings, key: Key, revision: int, deleting: bool) -> bool:
    """Waits for intake to accept or reject a conditional event."""
    accepted = await queries.ask(settings, AcceptedAfter(key, revision))
    if accepted is None:
        complain(f"revision {revision} is stored, but intake has not processed it yet")
        return False
    if accepted == revision or (deleting and not accepted):
        return True
    found = f"revision {accepted} is the accepted one" if accepted else "it does not exist"
    complain(f"{resource_name(key)}: revision {revision} lost to another write; {found}")
    return False
