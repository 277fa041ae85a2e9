"""Follows the log of change events: takes them in by turns, and moves the checkpoint."""

import asyncio
import logging
import time
from collections.abc import Callable

from holdshort.admission.batches import Batches, Due, batch_of, deletions_first, is_commit
from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.quotas import Quota
from holdshort.contracts.reasons.intake import IntakeReason
from holdshort.contracts.records import Cause, Checkpoint
from holdshort.contracts.streams import LOG, MIB
from holdshort.intake.core import reading
from holdshort.intake.core.backlog import Backlog, Waiting
from holdshort.intake.core.changes import Change
from holdshort.intake.core.floods import Floods
from holdshort.intake.core.ledger import Refusal
from holdshort.intake.core.overflow import Overflow
from holdshort.intake.judge import Judge
from holdshort.intake.log import resource_of, stored_size
from holdshort.intake.settings import Settings
from holdshort.intake.store import Store
from holdshort.intake.trimming import LogTrimmer
from holdshort.runtime import jetstream, telemetry
from holdshort.runtime.connection import Connection
from holdshort.runtime.consumer import Consumer, consume
from holdshort.runtime.jetstream import Entry
from holdshort.runtime.service import Runtime
from holdshort.runtime.workers import Processes, WorkerError

log = logging.getLogger(__name__)

_READ_SECONDS = 0.05
_TURN_SECONDS = 0.003
_SETTLE_SECONDS = 0.02
_START_SECONDS = 10  # how long a backlog may keep intake from being ready
_WAITING_BYTES = LOG.max_bytes * 5 // 8  # for all namespaces; the rest is for history
_MOST_BACKLOG = _WAITING_BYTES * 9 // 8  # only what was published during an outage reaches it
_LEAST_WAITING_MIB = 16
_SMALL_EVENT = 32  # bytes, enough for a deletion
_BETWEEN_PAUSES = 256


class LogFollower:
    """Lasts for one connection."""

    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        store: Store,
        connection: Connection,
        workers: Processes,
    ) -> None:
        self._runtime = runtime
        self._settings = settings
        self._site = settings.admission
        self._store = store
        self._connection = connection
        self._workers = workers
        self._slow: asyncio.Queue[Waiting] = asyncio.Queue()  # one event at most of each namespace
        self._resumed = resumed = store.checkpoint
        self._trimmer = LogTrimmer(connection)
        self._judge = Judge(store, self._trimmer.discard)
        self._batches: Batches[Change] = Batches(resumed)
        # A commit that was interrupted goes first, as the next checkpoint says that none is.
        self._backlog = Backlog(resumed.committing and (resumed.commit or resumed.revision + 1))
        self._floods = Floods()
        self._overflow = Overflow()
        self._verdicts: dict[Key, tuple[Readiness, telemetry.Trace]] = {}
        self._found = 0  # the newest event when this connection began
        self._read = resumed.read_after
        self._taken = resumed.revision  # the newest event that has left the backlog
        self._server_clock = 0.0  # less our monotonic one, as of the last event
        self._settled_at = 0.0

    async def run(self, on_caught_up: Callable[[], object]) -> None:
        connection, after = self._connection, self._resumed.read_after
        self._found = (await jetstream.info(connection, LOG)).state.last_seq
        ready_by = time.monotonic() + _START_SECONDS
        async with (
            consume(connection, LOG, [f"{LOG.root}."], after) as events,
            asyncio.TaskGroup() as tasks,
        ):
            tasks.create_task(self._trimmer.run(after, self._store.flush))
            tasks.create_task(self._read_slow_events(events))
            # The next checkpoint must know all that the last one did.
            known = max(self._resumed.revision, self._backlog.first)
            while self._read <= known and not events.caught_up:
                await self._read_some(events)
            while True:
                has_served = await self._take_a_turn(events)
                await self._expire(events)
                if self._overflow.is_due(now := time.monotonic()):
                    self._reject_overflow()
                if (
                    has_served
                    or not self._backlog.next()
                    or now > self._settled_at + _SETTLE_SECONDS
                ):
                    await self._settle()
                    if self._store.checkpoint.complete_to >= self._found or now > ready_by:
                        on_caught_up()
                await self._read_what_has_arrived(events)

    async def _read_what_has_arrived(self, events: Consumer) -> None:
        """Waits for more only if there is nothing else to do."""
        if self._backlog.next():
            await asyncio.sleep(0)
        elif self._backlog.size < _MOST_BACKLOG:
            await self._read_some(events)
        else:
            await asyncio.sleep(_TURN_SECONDS)
        until = time.monotonic() + _READ_SECONDS
        while (
            events.has_arrived and self._backlog.size < _MOST_BACKLOG and time.monotonic() < until
        ):
            await self._read_some(events)

    async def _read_some(self, events: Consumer) -> None:
        for entry in await anext(events):
            self._read, self._server_clock = entry.sequence, entry.stored_at - time.monotonic()
            self._receive(entry)
        if events.caught_up:  # the log may end in events that were removed
            self._read = max(self._read, self._found)

    def _receive(self, entry: Entry) -> None:
        key, size = resource_of(entry), stored_size(entry)
        change = Change(key, entry.sequence, entry.stored_at, size, entry.data, entry.headers)
        if self._resumed.covers(key.namespace, entry.sequence):
            self._batches.take(key, change)
            if reading.is_of_a_secret(key):
                self._trimmer.discard(entry.sequence, is_secret=True)
            else:
                self._trimmer.history.note(key, entry.sequence, size)
        elif message := self._lack_of_room(change):
            self._overflow.add(change, message)
        else:
            self._backlog.add(change, self._batches.namespaces(batch_of(change)))

    def _lack_of_room(self, change: Change) -> str | None:
        """Events that wait cannot leave the log, so one namespace's must not fill it."""
        if change.sequence <= self._found:  # nobody could have taken it in
            return None
        namespace, history = change.key.namespace, self._trimmer.history
        waiting = self._backlog.size_of(namespace) + history.needed_size(namespace)
        quota = max(2 * self._settings.quota_stored_mib.of(namespace), _LEAST_WAITING_MIB) * MIB
        # A small namespace always finds room, as the large ones stop first.
        free = _WAITING_BYTES - self._backlog.size - history.all_needed
        limit = min(quota, max(2 * free, MIB))
        if waiting < limit * (1.5 if len(change.data) <= _SMALL_EVENT else 1):
            return None
        why = f"twice its quota {Quota.STORED_MIB}" if limit == quota else "its share of the log"
        return (
            f"{namespace} has {waiting // MIB:,} MiB of events that wait for intake or for a "
            f"commit, which is {why}, so this one was not read; publish it again"
        )

    def _reject_overflow(self) -> None:
        for change, message, may_hold_a_secret in self._overflow.take(time.monotonic()):
            refusal = Refusal(message, reason=IntakeReason.QUOTA_EXCEEDED)
            self._report(change.key, self._judge.refuse_unread(change, refusal))
            self._store.note_refusal(change.key, change.sequence, Cause.QUOTA)
            self._trimmer.discard(change.sequence, may_hold_a_secret)

    async def _take_a_turn(self, events: Consumer) -> bool:
        """Returns whether somebody waits: for a commit, or for a namespace's last event."""
        backlog, has_served = self._backlog, False
        until = (now := time.perf_counter()) + _TURN_SECONDS
        while now < until and (change := backlog.next()):
            waiting = backlog.set_aside()
            if self._pause_if_flooding(waiting, now, events):
                continue
            if not self._read_content(change, at_once=change.sequence == backlog.first):
                self._slow.put_nowait(waiting)
                now = time.perf_counter()
                continue
            await self._take(change)
            if change.holds_a_secret:  # before its verdict, and in its own namespace's time
                await self._store.flush()
                await jetstream.remove(self._connection, LOG, [change.sequence], erase=True)
            else:
                self._trimmer.history.note(change.key, change.sequence, change.stored_size)
            self._taken = max(self._taken, change.sequence)
            began, now = now, time.perf_counter()
            self._floods.charge(change.key.namespace, now - began, now)
            has_served |= backlog.done(waiting, now - began)
            if is_commit(change):
                return True
        return has_served

    def _pause_if_flooding(self, waiting: Waiting, now: float, events: Consumer) -> bool:
        def wake() -> None:
            self._backlog.wake(change.key.namespace)
            events.interrupt()

        change = waiting.change
        # Start-up waits for the events that it found, and a slow one has just been charged for.
        if change.sequence <= self._found or change.content is not None:
            return False
        seconds = self._floods.pause(change.key.namespace, now)
        if is_paused := seconds > 0 and self._backlog.pause(waiting):
            asyncio.get_running_loop().call_later(seconds, wake)
        return is_paused

    def _read_content(self, change: Change, at_once: bool = True) -> bool:
        """False if it is slow to read, and need not be read at once."""
        if change.content is None:
            read = reading.read if at_once else reading.read_if_quick
            if (content := read(change.key, change.data, change.headers, self._site)) is not None:
                change.set_content(content)
        return change.content is not None

    async def _read_slow_events(self, events: Consumer) -> None:
        while True:
            change = (waiting := await self._slow.get()).change
            arguments = change.key, change.data, change.headers, self._site
            began = time.perf_counter()
            try:
                change.set_content(await self._workers.run(reading.read, *arguments))
            except WorkerError as error:  # the event may be sound, so it is not rejected for that
                log.warning("reading revision %d here, as %s", change.sequence, error)
                self._read_content(change)
            now = time.perf_counter()
            self._floods.charge(change.key.namespace, now - began, now)
            self._backlog.resume(waiting)
            events.interrupt()

    async def _take(self, change: Change) -> None:
        if is_commit(change) or self._overflow.precedes(change):
            self._reject_overflow()
        self._store.ledger.now = change.stored_at
        if self._batches.has_expired(change.stored_at - self._settings.batch_seconds):
            await self._give_up_batches(
                min(one.stored_at for one in self._backlog.heads().values())
            )
        if not is_commit(change):
            await self._judge_all(self._batches.take(change.key, change))
            return
        # xds leaves routes as they are for as long as the checkpoint says `committing`.
        await self._settle(commit=change.sequence)
        await self._store.flush()
        members = self._batches.take(change.key, change)
        await self._judge_all(deletions_first(members), change.sequence)

    async def _judge_all(self, events: list[Due[Change]], committed_at: int = 0) -> None:
        for count, due in enumerate(events, 1):
            key, change = due.key, due.event
            if change.sequence <= self._store.ledger.active(key):
                continue
            # Outside a batch, its earlier revision must not lose its place among the writes.
            if (key in self._verdicts and not committed_at) or count % _BETWEEN_PAUSES == 0:
                await self._store.flush()
            if not due.refusal:
                self._read_content(change)  # a member that an earlier run took in
            with telemetry.span("intake", change.headers.get(telemetry.TRACE_HEADER), key):
                self._report(key, await self._judge.judge(due, committed_at))

    def _report(self, key: Key, verdict: Readiness | None) -> None:
        if verdict:
            self._verdicts[key] = verdict, telemetry.current_trace()

    async def _give_up_batches(self, now: float) -> None:
        await self._judge_all(self._batches.expire(now - self._settings.batch_seconds))

    async def _expire(self, events: Consumer) -> None:
        """What time alone ends: a batch that was left open, a passing rejection, a tombstone."""
        server_time = self._server_clock + time.monotonic()
        is_late = self._batches.has_expired(server_time - self._settings.batch_seconds)
        # We may have been frozen, with the commit on its way.
        if is_late and not self._backlog and not events.has_arrived and await events.has_read_all():
            await self._give_up_batches(server_time)
        for key, verdict in self._judge.expire(time.time() - self._settings.notice_seconds).items():
            self._report(key, verdict)
        self._store.usage.expire(time.monotonic())

    async def _settle(self, commit: int = 0) -> None:
        """Stores the outcome of each event, reports it, and moves the checkpoint."""
        await self._store.flush()
        verdicts, self._verdicts = self._verdicts, {}
        for key, (readiness, trace) in verdicts.items():
            with telemetry.continuing(trace):
                if readiness.state is State.GONE:
                    self._runtime.clear_readiness(key, readiness)
                else:
                    self._runtime.set_readiness(key, readiness)
        self._store.set_checkpoint(self._checkpoint(commit))
        if not commit:
            self._trimmer.release(self._batches.involves)
        self._settled_at = time.monotonic()

    def _checkpoint(self, commit: int) -> Checkpoint:
        heads = {name: change.sequence for name, change in self._backlog.heads().items()}
        for name, first in self._overflow.firsts.items():
            heads[name] = min(heads.get(name, first), first)
        # After a crash, no refused event may be read again ahead of an interrupted commit.
        revision = max(self._taken, commit - 1, min(heads.values(), default=self._read + 1) - 1)
        behind = {namespace: first for namespace, first in heads.items() if first <= revision}
        return Checkpoint(revision, self._batches.firsts, bool(commit), commit, behind)
