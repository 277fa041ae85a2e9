"""A service's heartbeat: its own health, sent to the aggregator periodically and on change."""

import asyncio
import contextlib
import itertools
import logging
import secrets
from collections.abc import Awaitable, Callable, Hashable

import msgspec

from holdshort.contracts.health import (
    HEARTBEAT_SECONDS,
    MAX_MESSAGE_LENGTH,
    TTL_SECONDS,
    Report,
    State,
    clip,
)
from holdshort.contracts.keys import Instance
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.tables import OWN_REPORTS
from holdshort.runtime.connection import Connection

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_WORST_FIRST = (State.GONE, State.ERROR, State.NOT_READY, State.WARN, State.OK)
# These last for as long as anything else holds up the start, and must not hide it.
_NO_CAUSE = (RuntimeReason.STARTING, RuntimeReason.CATCHING_UP)


class Reporter:
    """Holds the current problems, each under its owner's key, and reports the worst."""

    def __init__(self, instance: Instance) -> None:
        self._subject = OWN_REPORTS.subject(instance)
        self.boot = secrets.token_hex(8)
        self._counter = itertools.count(1)
        self._problems: dict[Hashable, Report] = {}
        self._changed = asyncio.Event()

    @property
    def current(self) -> Report:
        problems = reversed(self._problems.values())  # of equals, the newest explains most
        return min(
            problems,
            key=lambda one: (_WORST_FIRST.index(one.state), one.reason in _NO_CAUSE),
            default=Report(State.OK),
        )

    def set(self, owner: Hashable, state: State, reason: str, message: str) -> None:
        problem = Report(state, reason, clip(message, MAX_MESSAGE_LENGTH))
        if self._problems.get(owner) != problem:
            self._problems.pop(owner, None)
            self._problems[owner] = problem
            self._changed.set()
            if state in (State.ERROR, State.WARN):
                log.warning("%s: %s", reason, message)

    def clear(self, owner: Hashable) -> None:
        if self._problems.pop(owner, None):
            self._changed.set()

    async def run(self, connection: Connection) -> None:
        while True:
            self._changed.clear()
            await self.send(connection)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._changed.wait()

    async def run_until(self, connection: Connection, done: Callable[[], Awaitable[bool]]) -> None:
        """Reports for a service that may do nothing else, until the store is as it should be."""
        async with asyncio.TaskGroup() as tasks:
            reporting = tasks.create_task(self.run(connection))
            while not await done():  # noqa: ASYNC110 - the state is remote
                await asyncio.sleep(_POLL_SECONDS)
            reporting.cancel()

    async def send(self, connection: Connection) -> None:
        report = msgspec.structs.replace(
            self.current, ttl=TTL_SECONDS, boot=self.boot, counter=next(self._counter)
        )
        await connection.publish(self._subject, msgspec.json.encode(report))
