"""A pipelined JetStream publisher: stores writes in order, and retries each until it is acked."""

import asyncio
import contextlib
import itertools
import math
import time
from collections import OrderedDict, deque
from typing import NamedTuple, TypeVar

import msgspec

from holdshort.contracts.health import State
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.streams import Stream, Table
from holdshort.runtime import consumer, jetstream, telemetry
from holdshort.runtime.connection import Connection, Headers
from holdshort.runtime.errors import BusError, RefusedError
from holdshort.runtime.fence import Fence
from holdshort.runtime.jetstream import Entry
from holdshort.runtime.reporter import Reporter

K = TypeVar("K")
V = TypeVar("V")

_BATCH_SIZE = 256
_RETRY_SECONDS = 1
# Long enough for every connected reader to see it. The others replay, and notice the absence.
TOMBSTONE_SECONDS = 300
# When they crowd the stream, they stay only for longer than a reader may be frozen.
_CROWDED_TOMBSTONE_SECONDS = 65
_MANY_TOMBSTONES = 10_000


class _Write(NamedTuple):
    number: int  # of the oldest write that this one stands for
    data: bytes
    headers: Headers


class Writer:
    """Keeps only the newest unsent write of each subject, so the keys bound its memory.

    That write takes the newest place in the order. Where the older one's place matters, flush.
    Unless the stream is strictly ordered, a refused write waits aside and holds up no later one.
    """

    def __init__(self, stream: Stream, health: Reporter, fence: Fence | None = None) -> None:
        self.stream = stream
        self._health = health
        self._fence = fence
        self._unacknowledged: OrderedDict[str, _Write] = OrderedDict()
        self._refused: OrderedDict[str, _Write] = OrderedDict()
        self._retry_at = 0.0
        self._count = 0
        self._epoch: str | None = None
        self._is_unanswered = False
        self._wanted = asyncio.Event()
        self._progress = asyncio.Event()
        self._tombstones: deque[tuple[float, str, int]] = deque()

    def put(self, table: Table[K, V], key: K, value: V) -> None:
        self.write(table.subject(key), msgspec.json.encode(value))

    def delete(self, table: Table[K, V], key: K) -> None:
        self.write(table.subject(key), b"", tombstone=True)

    def write(self, subject: str, data: bytes, *, tombstone: bool = False) -> None:
        headers = telemetry.trace_headers()
        if tombstone:
            headers[jetstream.TOMBSTONE_HEADER] = "true"
        self._count += 1
        replaced = self._unacknowledged.pop(subject, None) or self._refused.pop(subject, None)
        number = replaced.number if replaced else self._count
        self._unacknowledged[subject] = _Write(number, data, headers)
        self._wanted.set()

    async def flush(self) -> None:
        """Returns once all that was written before the call is stored."""
        count = self._count
        waiting = self._refused.values(), self._unacknowledged.values()
        while any(write.number <= count for write in itertools.chain(*waiting)):
            self._progress.clear()
            await self._progress.wait()

    async def erase(self, connection: Connection, subject: str) -> None:
        """Removes a subject's message and overwrites its bytes. Readers are not told.

        It goes by the fence's sequence, so a deposed writer cannot erase its successor's.
        """
        assert self._fence
        await self.flush()
        if sequence := self._fence.sequence(subject):
            await jetstream.remove(connection, self.stream, [sequence], erase=True)
            self._fence.removed(subject, sequence)

    async def scan(self, connection: Connection, prefix: str) -> dict[str, Entry]:
        """What is stored under a prefix. Tombstones found there become ours to remove.

        Behind a fence, scan each prefix once on each connection, and before writing under it.
        """
        if self._fence:
            await self._fence.listen(connection, prefix)
        entries = await consumer.scan(connection, self.stream, prefix)
        if self._fence:
            self._fence.observe(prefix, entries.values())
        for subject, entry in list(entries.items()):
            if entry.is_tombstone:
                self._expire_later(subject, entries.pop(subject).sequence)
        return entries

    async def load(self, connection: Connection, table: Table[K, V]) -> dict[K, V]:
        """What an earlier run stored in a table."""
        return consumer.decode(table, await self.scan(connection, table.prefix))

    async def run(self, connection: Connection, epoch: str) -> None:
        if self._epoch not in (None, epoch):
            self._tombstones.clear()  # in a new stream their sequences mean other messages
        self._epoch = epoch
        if self._is_unanswered:
            self._report_silence(connection)  # afresh, or "catching up" would hide it
        async with asyncio.TaskGroup() as tasks:
            if self._fence:
                tasks.create_task(self._fence.run(connection))
            await self._keep_storing(connection)

    async def _keep_storing(self, connection: Connection) -> None:
        while True:
            if self._refused and time.monotonic() >= self._retry_at:
                self._retry_refused()
            if self._unacknowledged:
                await self._store_batch(connection)
            else:
                self._wanted.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._next_due() - time.monotonic()):
                        await self._wanted.wait()
            if self._expired():
                await self._remove_tombstones(connection)

    def _retry_refused(self) -> None:
        for _ in range(min(len(self._refused), _BATCH_SIZE)):
            subject, write = self._refused.popitem(last=False)
            self._unacknowledged[subject] = write

    async def _remove_tombstones(self, connection: Connection) -> None:
        due: list[tuple[str, int]] = []
        while self._expired() and len(due) < _BATCH_SIZE:
            due.append(self._tombstones.popleft()[1:])
        await jetstream.remove(connection, self.stream, [sequence for _, sequence in due])
        if self._fence:
            for subject, sequence in due:
                self._fence.removed(subject, sequence)

    async def _store_batch(self, connection: Connection) -> None:
        if self._fence:
            await self._fence.open(connection)
        batch = list(itertools.islice(self._unacknowledged.items(), _BATCH_SIZE))
        count = self._count
        messages = [
            (subject, write.data, self._headers(connection, subject, write, place))
            for place, (subject, write) in enumerate(batch)
        ]
        refusal = None
        try:
            outcomes = await jetstream.store(connection, messages)
        except BusError:
            self._report_silence(connection)
            raise
        self._is_unanswered = False
        for (subject, write), outcome in zip(batch, outcomes, strict=True):
            if not isinstance(outcome, RefusedError):
                self._acknowledge(subject, write, outcome, sent_at=count)
                continue
            if self._fence and outcome.code in jetstream.CONFLICTS:
                await self._fence.refresh(connection, subject)
            else:
                refusal = f"the bus refused {subject}: {outcome}"
                self._set_aside(subject, write)
            if self.stream.strictly_ordered:
                break
        self._progress.set()
        await self._report_refusal(refusal)

    def _set_aside(self, subject: str, write: _Write) -> None:
        """The writes behind it may make room."""
        if not self.stream.strictly_ordered and self._unacknowledged[subject] is write:
            self._refused[subject] = self._unacknowledged.pop(subject)

    async def _report_refusal(self, refusal: str | None) -> None:
        if refusal is not None:
            self._health.set(self, State.ERROR, RuntimeReason.WRITE_REFUSED, refusal)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            if self.stream.strictly_ordered:
                await asyncio.sleep(_RETRY_SECONDS)
        elif not self._refused:
            self._health.clear(self)

    def _report_silence(self, connection: Connection) -> None:
        """The problem stays until a write is acked: a bus that takes none may still serve reads."""
        name = jetstream.stream_name(connection, self.stream)
        message = f"the bus does not acknowledge writes to {name}; see NATS's log and disk"
        self._is_unanswered = True
        self._health.clear(self)
        self._health.set(self, State.NOT_READY, RuntimeReason.WRITE_UNANSWERED, message)

    def _acknowledge(self, subject: str, write: _Write, sequence: int, sent_at: int) -> None:
        if self._fence:
            self._fence.stored(subject, sequence)
        if (newest := self._unacknowledged[subject]) is write:
            del self._unacknowledged[subject]
        else:
            self._unacknowledged[subject] = newest._replace(number=sent_at + 1)
        if jetstream.TOMBSTONE_HEADER in write.headers:
            self._expire_later(subject, sequence)

    def _headers(
        self, connection: Connection, subject: str, write: _Write, place: int
    ) -> Headers | None:
        added = self._fence.headers(subject, place) if self._fence else {}
        if (
            not self.stream.is_copied
        ):  # the republished message keeps it, so no other stream takes it
            added[jetstream.EXPECTED_STREAM_HEADER] = jetstream.stream_name(connection, self.stream)
        return write.headers | added or None

    def _expire_later(self, subject: str, sequence: int) -> None:
        self._tombstones.append((time.monotonic(), subject, sequence))

    def _expired(self) -> bool:
        return self._next_expiry() <= time.monotonic()

    def _next_expiry(self) -> float:
        if not self._tombstones:
            return math.inf
        is_crowded = self._refused or len(self._tombstones) > _MANY_TOMBSTONES
        life = _CROWDED_TOMBSTONE_SECONDS if is_crowded else TOMBSTONE_SECONDS
        return self._tombstones[0][0] + life

    def _next_due(self) -> float:
        retry_at = self._retry_at if self._refused else time.monotonic() + TOMBSTONE_SECONDS
        return min(retry_at, self._next_expiry())
