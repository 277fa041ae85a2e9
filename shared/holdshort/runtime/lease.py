"""Leader election by lease: one replica writes, and the others stand by with inputs loaded.

No clocks are compared: a standby takes over once it has seen no renewal for a whole TTL, and the
holder stops acting a little before that. A process wins at most once. If it then loses the lease,
it starts afresh, since what it remembers having written is no longer so.
"""

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec

from holdshort.contracts.health import TTL_SECONDS, State
from holdshort.contracts.keys import Instance
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.records import LeaseRecord
from holdshort.contracts.tables import LEASES
from holdshort.runtime import jetstream
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import RestartError, StartupError
from holdshort.runtime.reporter import Reporter

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_TRUSTED_SHARE = 0.9  # of the TTL; the rest allows for clocks that run at different rates


class Lease:
    def __init__(self, instance: Instance, ttl: float, health: Reporter) -> None:
        self.won = asyncio.Event()
        self.leader_is_ready = asyncio.Event()
        self._instance = instance
        self._ttl = ttl
        self._health = health
        self._subject = LEASES.subject(instance.component)
        self._sequence = 0
        self._trusted_until = 0.0
        self._renewed = asyncio.Event()
        self._leader: LeaseRecord | None = None
        self._is_released = False
        self._writing = asyncio.Lock()

    async def held(self) -> None:
        """Returns when nobody else can have the lease at this moment."""
        while time.monotonic() >= self._trusted_until:
            self._renewed.clear()
            await self._renewed.wait()

    async def win(self, connection: Connection, may_lead: Callable[[], bool]) -> None:
        seen, silent_since = None, 0.0
        while True:
            record = await self._read(connection)
            if self._sequence != seen:
                seen, silent_since = self._sequence, time.monotonic()
            silence = time.monotonic() - silent_since
            # A restart of the bus loses the record. Its holder gets the time to write it again.
            leader = self._leader = record or self._leader
            # A leader with our own name was an earlier run, and need not be waited for.
            if (
                leader
                and leader.instance not in (None, self._instance.name)
                and silence < leader.ttl
            ):
                self._report_standby(leader, is_renewing=bool(record) and silence < TTL_SECONDS / 2)
            elif may_lead() and await self._renew(connection):
                log.info("took the lease")
                self._health.set(self, State.NOT_READY, RuntimeReason.STARTING, "taking over")
                self.won.set()
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def keep(self, connection: Connection) -> None:
        while not self._is_released:
            record = await self._read(connection)
            if record and record.boot != self._health.boot:
                self._trusted_until = 0
                self._sequence = 0  # so that a release cannot replace the other's record
                if record.instance == self._instance.name:
                    raise StartupError(
                        f"another process runs as {self._instance}; give each its own --instance"
                    )
                raise RestartError("another copy has taken the lease")
            while not self._is_released and await self._renew(connection):  # noqa: ASYNC110
                await asyncio.sleep(min(1, self._ttl / 3))

    async def release(self, connection: Connection) -> None:
        """Gives the lease up, so that a standby need not wait for it to expire."""
        if self.won.is_set():
            self._is_released = True
            await self._write(connection, LeaseRecord(None, self._health.boot, self._ttl))
            self._trusted_until = 0

    def _report_standby(self, leader: LeaseRecord, is_renewing: bool) -> None:
        """A standby is only as ready as the holder, or it would hide that nobody is working."""
        name = f"{self._instance.component}.{leader.instance}"
        if is_renewing and leader.ready:
            self._health.set(self, State.OK, RuntimeReason.STANDBY, f"{name} holds the lease")
            self.leader_is_ready.set()
        else:
            message = f"{name} holds the lease, and is {'not ready' if is_renewing else 'silent'}"
            self._health.set(self, State.NOT_READY, RuntimeReason.STANDBY, message)
            self.leader_is_ready.clear()

    async def _renew(self, connection: Connection) -> bool:
        began = time.monotonic()
        ready = self.won.is_set() and self._health.current.state.ready
        record = LeaseRecord(self._instance.name, self._health.boot, self._ttl, ready)
        if stored := await self._write(connection, record):
            self._trusted_until = began + self._ttl * _TRUSTED_SHARE
            self._renewed.set()
        return stored

    async def _write(self, connection: Connection, record: LeaseRecord) -> bool:
        async with self._writing:
            data = msgspec.json.encode(record)
            sequence = await jetstream.swap(connection, self._subject, data, self._sequence)
            self._sequence = sequence or self._sequence
            return sequence is not None

    async def _read(self, connection: Connection) -> LeaseRecord | None:
        async with self._writing:
            entry = await jetstream.last(connection, LEASES.stream, self._subject)
            self._sequence = entry.sequence if entry else 0
        try:
            return msgspec.json.decode(entry.data, type=LeaseRecord) if entry else None
        except msgspec.DecodeError:
            return None
