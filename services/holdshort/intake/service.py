"""Follows the log of change events, and stores what each one comes to."""

import asyncio
import logging
import time

from holdshort.admission.batches import Batches, Due, is_commit
from holdshort.admission.events import admit_event, is_plain_deletion
from holdshort.admission.ownership import USER, Author, author_of, owned_by
from holdshort.contracts import streams
from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.problems import InvalidError
from holdshort.contracts.reasons.intake import IntakeReason
from holdshort.contracts.records import Origin, Recovery
from holdshort.intake.core.ledger import Refusal
from holdshort.intake.settings import Settings
from holdshort.intake.store import Store
from holdshort.intake.trimming import LogTrimmer
from holdshort.runtime import jetstream, telemetry
from holdshort.runtime.connection import Connection
from holdshort.runtime.consumer import Consumer, consume
from holdshort.runtime.jetstream import Entry
from holdshort.runtime.service import Runtime

log = logging.getLogger(__name__)

_MAX_MESSAGE_LENGTH = 2000
_BETWEEN_PAUSES = 256

_events = telemetry.meter.create_counter(
    "holdshort.intake.events", description="Change events, by what they came to"
)


class Intake:
    """Lasts for one connection."""

    def __init__(
        self, runtime: Runtime, settings: Settings, store: Store, connection: Connection
    ) -> None:
        self._runtime = runtime
        self._settings = settings
        self._store = store
        self._connection = connection
        self._trimmer = LogTrimmer(connection)
        self._batches = Batches(store.checkpoint)
        self._outcomes: dict[Key, tuple[Readiness, telemetry.Trace]] = {}
        # When each rejection that expires was made, the longest ago first.
        expiring = filter(store.ledger.expires, store.ledger.rejections)
        self._expiring = dict.fromkeys(expiring, time.time())

    async def follow_log(self, caught_up: asyncio.Event) -> None:
        store, connection = self._store, self._connection
        newest = (await jetstream.info(connection, streams.LOG)).state.last_seq
        prefixes, after = [f"{streams.LOG.root}."], store.checkpoint.read_after
        server_clock = 0.0  # less our monotonic one, as of the last event
        async with consume(connection, streams.LOG, prefixes, after) as events:
            async for some in events:
                if some:
                    server_clock = some[-1].stored_at - time.monotonic()
                    await self._take(some)
                if events.caught_up:
                    if store.checkpoint.revision < newest:  # it ends in events that were erased
                        await self._settle(newest)
                    await self._expire(events, server_clock + time.monotonic())
                    caught_up.set()

    async def _take(self, events: list[Entry]) -> None:
        for event in events:
            key = _resource_of(event)
            self._store.ledger.now = event.stored_at
            if event.sequence > self._store.checkpoint.revision:
                self._trimmer.note(event, key)
                await self._give_up_batches(now=event.stored_at)
            if key and is_commit(event) and event.sequence > self._store.checkpoint.revision:
                await self._commit(key, event)
            elif key:
                for due in self._batches.take(key, event):
                    if event.sequence > self._store.ledger.newest(key):
                        await self._judge(due)
        if events[-1].sequence > self._store.checkpoint.revision:
            await self._settle(events[-1].sequence)

    async def _commit(self, key: Key, commit: Entry) -> None:
        """xds leaves routes as they are for as long as the checkpoint says `committing`."""
        await self._settle(commit.sequence - 1, committing=True)
        await self._store.flush()
        await self._judge_members(self._batches.take(key, commit), commit.sequence)
        await self._settle(commit.sequence)

    async def _judge_members(self, members: list[Due], committed_at: int = 0) -> None:
        for count, due in enumerate(members, 1):
            if due.event.sequence > self._store.ledger.active(due.key):
                await self._judge(due, committed_at)
            if count % _BETWEEN_PAUSES == 0:
                await self._store.flush()

    async def _give_up_batches(self, now: float) -> None:
        if self._batches.has_expired(limit := now - self._settings.batch_seconds):
            await self._judge_members(self._batches.expire(limit))

    async def _expire(self, events: Consumer, server_time: float) -> None:
        """What time alone ends: a batch that was left open, and a passing rejection."""
        limit = server_time - self._settings.batch_seconds
        # We may have been frozen, with the commit on its way.
        if self._batches.has_expired(limit) and await events.has_read_all():
            await self._give_up_batches(server_time)
        while self._expiring:
            key, made_at = next(iter(self._expiring.items()))
            if time.time() - made_at < self._settings.notice_seconds:
                break
            del self._expiring[key]
            if self._store.ledger.expires(key):
                self._outcomes[key] = self._store.expire_rejection(key), None
        checkpoint = self._store.checkpoint
        if self._outcomes or self._batches.checkpoint(checkpoint.revision) != checkpoint:
            await self._settle(checkpoint.revision)

    async def _settle(self, revision: int, committing: bool = False) -> None:
        """Stores the outcome of each event, reports it, and moves the checkpoint."""
        await self._store.flush()
        outcomes, self._outcomes = self._outcomes, {}
        for key, (readiness, trace) in outcomes.items():
            with telemetry.continuing(trace):
                if readiness.state is State.GONE:
                    self._runtime.clear_readiness(key, readiness)
                else:
                    self._runtime.set_readiness(key, readiness)
        checkpoint = self._batches.checkpoint(revision, committing)
        await self._trimmer.trim(checkpoint.read_after)
        self._store.set_checkpoint(checkpoint)

    async def _judge(self, due: Due, committed_at: int = 0) -> None:
        if due.key in self._outcomes:
            await self._store.flush()  # or its first revision would lose its place
        with telemetry.span("intake", due.event.headers.get(telemetry.TRACE_HEADER), due.key):
            readiness = await self._apply(due, committed_at)
            self._outcomes[due.key] = readiness, telemetry.current_trace()

    async def _apply(self, due: Due, committed_at: int) -> Readiness:
        (key, event, refusal, _), ledger = due, self._store.ledger
        author, site = USER, self._settings.admission
        try:
            author = author_of(event.headers)
            if refusal:  # its content was not judged, so a source is to publish that again
                unread = Author(Origin(author.source)) if author.source else USER
                return self._reject(due, Refusal(refusal, expires=due.abandoned), unread)
            if ledger.is_stranger(key, author):
                return self._refuse_stranger(due, author)
            admitted = admit_event(key, event.data, event.headers, ledger.active(key), site)
        except InvalidError as error:
            return self._reject(due, Refusal(str(error), event.data), author)
        except Exception:
            log.exception("could not process revision %d of %s", event.sequence, key)
            message = "intake could not process this event; see its log"
            return self._reject(due, Refusal(message, event.data), author)
        _events.add(1, {"outcome": "accepted" if admitted else "deleted"})
        if admitted:
            await self._store.accept(admitted, event.sequence, committed_at, author)
            return ledger.readiness(key)
        tombstone = await self._store.delete(key, event.sequence, committed_at)
        return ledger.readiness(key) if key in ledger.rejections else tombstone

    def _refuse_stranger(self, due: Due, author: Author) -> Readiness:
        """A source's deletion is of its own copy, and so only ends the rejection of that."""
        (key, event, *_), ledger = due, self._store.ledger
        if author.source and is_plain_deletion(event.data, event.headers):
            if key in ledger.rejections and ledger.rejections[key].source == author.source:
                self._expiring.pop(key, None)
                return self._store.expire_rejection(key)
            return ledger.readiness(key)
        message = f"{author.source or 'a user'} may not write it: {owned_by(ledger.owner(key))}"
        return self._reject(due, Refusal(message, event.data, IntakeReason.OWNED_ELSEWHERE), author)

    def _reject(self, due: Due, refusal: Refusal, author: Author) -> Readiness:
        key, revision = due.key, due.event.sequence
        refusal = refusal._replace(message=refusal.message[:_MAX_MESSAGE_LENGTH])
        log.info("rejected revision %d of %s: %s", revision, key, refusal.message)
        _events.add(1, {"outcome": "rejected"})
        try:
            self._store.reject(key, revision, refusal, author)
        except Exception:  # or one event would stop intake for good
            log.exception("could not read what revision %d of %s names", revision, key)
            self._store.reject(key, revision, refusal._replace(body=b""), author)
        self._expiring.pop(key, None)
        if self._store.ledger.expires(key):
            self._expiring[key] = time.time()
        return self._store.ledger.readiness(key)


def _resource_of(event: Entry) -> Key | None:
    try:
        return Key.parse(event.subject.removeprefix(f"{streams.LOG.root}."))
    except ValueError as error:
        log.warning("skipped event %d: %s", event.sequence, error)
        _events.add(1, {"outcome": "unaddressed"})
        return None


async def run(runtime: Runtime, settings: Settings) -> None:
    store: Store | None = None

    async def work(connection: Connection) -> None:
        nonlocal store
        await runtime.leading()
        opened = Store(writer, connection)
        await opened.open()
        known, store = store.ledger.resources() if store else set(), opened
        for key in known - store.ledger.resources():
            runtime.clear_readiness(key)
        for key in store.ledger.resources():
            runtime.set_readiness(key, store.ledger.readiness(key))
        await Intake(runtime, settings, store, connection).follow_log(caught_up)

    runtime.use_lease()
    runtime.bus.store.resumes_at = Recovery.LOST  # an export is restored through it
    writer, caught_up = runtime.writer(streams.ACCEPTED), asyncio.Event()
    runtime.on_connection(work)
    await runtime.load()
    await caught_up.wait()
    await runtime.serve()
