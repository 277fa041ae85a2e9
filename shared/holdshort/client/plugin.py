"""The `Plugin`: sends an outside program's heartbeat and observations to the health aggregator."""

import asyncio
import contextlib
import itertools
import logging
import secrets

import msgspec

from holdshort.client.connector import prepare_streams
from holdshort.contracts.health import (
    MAX_MESSAGE_LENGTH,
    MAX_REASON_LENGTH,
    Readiness,
    Report,
    State,
    clip,
)
from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.tables import READINESS, REPORTS
from holdshort.runtime import jetstream
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import DeniedError, RefusedError

log = logging.getLogger(__name__)

_BEATS_PER_TTL = 3
_ADMISSION_SECONDS = 2
# A report that never expires is still repeated, as a restarted bus has forgotten it.
_SLOWEST_BEAT_SECONDS = 10


class Plugin:
    """Made by `Client.plugin`. The heartbeat runs on the caller's event loop, so a program
    whose loop is stuck goes stale."""

    def __init__(self, instance: Instance, ttl: float) -> None:
        self._subject = REPORTS.subject(instance)
        self._instance = instance
        self._observations: dict[Key, Readiness] = {}
        self._unsent: set[Key] = set()
        self._counter = itertools.count(1)
        self._changed = asyncio.Event()
        self._tried = asyncio.Event()
        self._denial: DeniedError | None = None
        self._report = Report(State.NOT_READY, ttl=ttl, boot=secrets.token_hex(8))
        self.report(State.NOT_READY, "starting", RuntimeReason.STARTING)

    def report(
        self, state: State | str, message: str | None = None, reason: str | None = None
    ) -> None:
        """Sent at once, and then as the heartbeat until the next call."""
        self._report = msgspec.structs.replace(
            self._report,
            state=State(state),
            reason=_sendable(reason, MAX_REASON_LENGTH),
            message=_sendable(message, MAX_MESSAGE_LENGTH),
        )
        self._changed.set()

    def observe(
        self,
        resource: Key | str,
        state: State | str,
        message: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Says what this program sees of a resource, such as `httproute.shop.orders`.

        It can only lower the verdict. It stands until the next call or the end of the heartbeat,
        and the state `gone` withdraws it. Only a change is sent.
        """
        key = Key.parse(str(resource))
        reason, message = (
            _sendable(reason, MAX_REASON_LENGTH),
            _sendable(message, MAX_MESSAGE_LENGTH),
        )
        seen = Readiness(State(state), reason, message, observed=True, boot=self._report.boot)
        if self._observations.get(key) != seen:
            self._observations[key] = seen
            self._unsent.add(key)
            self._changed.set()

    async def _first_attempt(self) -> None:
        """Raises if the first report is denied. A bus that is away holds nothing up."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ADMISSION_SECONDS):
                await self._tried.wait()
        self._tried.set()
        if self._denial:
            raise self._denial

    def _on_failure(self, error: BaseException) -> None:
        if isinstance(error, DeniedError):
            if self._denial is None and self._tried.is_set():
                log.error("cannot report: %s", error)
            self._denial = error
        self._tried.set()

    async def _heartbeat(self, connection: Connection) -> None:
        await prepare_streams(connection)
        pause = min(self._report.ttl / _BEATS_PER_TTL or float("inf"), _SLOWEST_BEAT_SECONDS)
        self._unsent = set(self._observations)  # a restarted bus has forgotten them
        while True:
            self._changed.clear()
            await self._send(connection)
            await self._send_observations(connection)
            self._denial = None
            self._tried.set()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._changed.wait()

    async def _send(self, connection: Connection) -> None:
        report = msgspec.structs.replace(self._report, counter=next(self._counter))
        await connection.request(self._subject, msgspec.json.encode(report))

    async def _send_observations(self, connection: Connection) -> None:
        unsent, self._unsent = self._unsent, set()
        sent = {key: self._observations[key] for key in unsent}
        messages = (
            (READINESS.subject(ReportKey(self._instance, key)), msgspec.json.encode(seen), None)
            for key, seen in sent.items()
        )
        outcomes = await jetstream.store(connection, messages)
        for (key, seen), outcome in zip(sent.items(), outcomes, strict=True):
            if isinstance(outcome, RefusedError):
                self._unsent.add(key)  # the stream may have room by the next heartbeat
            elif seen.state is State.GONE and key not in self._unsent:
                del self._observations[key]


def _sendable(text: str | None, length: int) -> str | None:
    """A report that cannot be sent or stored would leave the last one standing."""
    return None if text is None else clip(str(text).encode(errors="replace").decode(), length)
