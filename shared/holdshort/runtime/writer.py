"""Stores writes to one stream in order, retrying until the server has acknowledged each."""

import asyncio
import contextlib
import itertools
import time
from collections import OrderedDict, deque
from typing import NamedTuple, TypeVar

import msgspec

from holdshort.contracts.health import State
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.streams import Stream, Table
from holdshort.runtime import consumer, jetstream, telemetry
from holdshort.runtime.connection import Connection, Headers
from holdshort.runtime.consumer import Entry
from holdshort.runtime.errors import RefusedError
from holdshort.runtime.reporter import Reporter

K = TypeVar("K")
V = TypeVar("V")

_BATCH_SIZE = 256
_RETRY_SECONDS = 1
# Long enough for every connected reader to see it. The others replay, and notice the absence.
TOMBSTONE_SECONDS = 300


class _Write(NamedTuple):
    number: int  # of the oldest write that this one stands for
    data: bytes
    headers: Headers


class Writer:
    """Keeps only the newest unsent write of each subject, so the keys bound its memory.

    That write takes the newest place in the order. Where the older one's place matters, flush.
    """

    def __init__(self, stream: Stream, health: Reporter) -> None:
        self.stream = stream
        self._health = health
        self._unacknowledged: OrderedDict[str, _Write] = OrderedDict()
        self._count = 0
        self._epoch: str | None = None
        self._wanted = asyncio.Event()
        self._progress = asyncio.Event()
        self._tombstones: deque[tuple[float, int]] = deque()

    def put(self, table: Table[K, V], key: K, value: V) -> None:
        self.write(table.subject(key), msgspec.json.encode(value))

    def delete(self, table: Table[K, V], key: K) -> None:
        self.write(table.subject(key), b"", tombstone=True)

    def write(self, subject: str, data: bytes, *, tombstone: bool = False) -> None:
        headers = telemetry.trace_headers()
        if tombstone:
            headers[jetstream.TOMBSTONE_HEADER] = "true"
        self._count += 1
        replaced = self._unacknowledged.pop(subject, None)
        number = replaced.number if replaced else self._count
        self._unacknowledged[subject] = _Write(number, data, headers)
        self._wanted.set()

    async def flush(self) -> None:
        """Returns once all that was written before the call is stored."""
        count = self._count
        while any(write.number <= count for write in self._unacknowledged.values()):
            self._progress.clear()
            await self._progress.wait()

    async def scan(self, connection: Connection, prefix: str) -> dict[str, Entry]:
        """What is stored under a prefix. Tombstones found there become ours to remove."""
        entries = await consumer.scan(connection, self.stream, prefix)
        for subject, entry in list(entries.items()):
            if entry.is_tombstone:
                self._expire_later(entries.pop(subject).sequence)
        return entries

    async def load(self, connection: Connection, table: Table[K, V]) -> dict[K, V]:
        """What an earlier run stored in a table."""
        return consumer.decode(table, await self.scan(connection, table.prefix))

    async def run(self, connection: Connection, epoch: str) -> None:
        if self._epoch not in (None, epoch):
            self._tombstones.clear()  # in a new stream their sequences mean other messages
        self._epoch = epoch
        while True:
            if self._unacknowledged:
                await self._store_batch(connection)
            else:
                self._wanted.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0 if self._expired() else TOMBSTONE_SECONDS):
                        await self._wanted.wait()
            if self._expired():
                _, sequence = self._tombstones.popleft()
                await jetstream.remove(connection, self.stream, [sequence])

    async def _store_batch(self, connection: Connection) -> None:
        batch = list(itertools.islice(self._unacknowledged.items(), _BATCH_SIZE))
        count = self._count
        outcomes = await jetstream.store(
            connection, ((subject, write.data, write.headers or None) for subject, write in batch)
        )
        refusal = None
        for (subject, write), outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, RefusedError):
                refusal = f"the bus refused {subject}: {outcome}"
                self._unacknowledged.move_to_end(subject)
                continue
            if (newest := self._unacknowledged[subject]) is write:
                del self._unacknowledged[subject]
            else:
                self._unacknowledged[subject] = newest._replace(number=count + 1)
            if jetstream.TOMBSTONE_HEADER in write.headers:
                self._expire_later(outcome)
        self._progress.set()
        if refusal is None:
            self._health.clear(self)
        else:
            self._health.set(self, State.ERROR, RuntimeReason.WRITE_REFUSED, refusal)
            await asyncio.sleep(_RETRY_SECONDS)

    def _expire_later(self, sequence: int) -> None:
        self._tombstones.append((time.monotonic() + TOMBSTONE_SECONDS, sequence))

    def _expired(self) -> bool:
        return bool(self._tombstones) and self._tombstones[0][0] <= time.monotonic()
