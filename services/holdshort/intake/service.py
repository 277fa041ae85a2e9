"""Follows the log of change events, and stores what each one comes to."""

import asyncio
import logging

from msgspec import Raw

from holdshort.contracts import streams, tables
from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.problems import InvalidError
from holdshort.contracts.records import Mark, Recovery, Unread
from holdshort.intake.core.events import judge
from holdshort.intake.core.ledger import Ledger
from holdshort.intake.settings import Settings
from holdshort.intake.trimming import LogTrimmer
from holdshort.runtime import jetstream, telemetry
from holdshort.runtime.connection import Connection
from holdshort.runtime.consumer import consume
from holdshort.runtime.jetstream import Entry
from holdshort.runtime.service import Runtime

log = logging.getLogger(__name__)

_MAX_MESSAGE_LENGTH = 2000
_RESOURCES = tables.accepted(Raw)

_events = telemetry.meter.create_counter(
    "holdshort.intake.events", description="Change events, by what they came to"
)


class Intake:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self.caught_up = asyncio.Event()
        self._runtime = runtime
        self._site = settings.site
        self._store = runtime.writer(streams.ACCEPTED)
        self._ledger = Ledger()

    async def follow_log(self, connection: Connection) -> None:
        """The store is the truth on each connection, so a lost write is simply made again."""
        await self._runtime.leading()
        checkpoint = await self._restore(connection)
        trimmer = LogTrimmer(connection)
        prefix = f"{streams.LOG.root}."
        newest = (await jetstream.info(connection, streams.LOG))["state"]["last_seq"]
        async with consume(connection, streams.LOG, [prefix], after=checkpoint) as events:
            async for batch in events:
                if batch:
                    await self._take(batch, trimmer)
                    checkpoint = batch[-1].sequence
                if events.caught_up:
                    if checkpoint < newest:  # the log ends in events that were judged and erased
                        checkpoint = newest
                        self._store.put(tables.CHECKPOINT, tables.LATEST, Mark(checkpoint))
                    self.caught_up.set()

    async def _restore(self, connection: Connection) -> int:
        await self._store.flush()
        known = self._ledger.resources()
        rules_mark = await self._load_mark(connection, tables.RULES_MARK)
        checkpoint = await self._load_mark(connection, tables.CHECKPOINT)
        self._ledger = Ledger(
            await self._store.load(connection, tables.accepted(Unread)),
            await self._store.load(connection, tables.REJECTIONS),
            rules_mark,
        )
        if self._ledger.rules_mark != rules_mark:
            self._store.put(tables.RULES_MARK, tables.LATEST, Mark(self._ledger.rules_mark))
        for key in known - self._ledger.resources():
            self._runtime.retract(key)
        for key in self._ledger.resources():
            self._runtime.vouch(key, self._ledger.readiness(key))
        return checkpoint

    async def _load_mark(self, connection: Connection, table: streams.Table[str, Mark]) -> int:
        return (await self._store.load(connection, table)).get(tables.LATEST, Mark(0)).revision

    async def _take(self, batch: list[Entry], trimmer: LogTrimmer) -> None:
        outcomes: dict[Key, tuple[Readiness, telemetry.Trace]] = {}
        for event in batch:
            key = _resource_of(event)
            trimmer.note(event, key)
            if key and event.sequence > self._ledger.newest(key):
                if key in outcomes:
                    await self._store.flush()  # or its first revision would lose its place
                with telemetry.span("intake", event.headers.get(telemetry.TRACE_HEADER), key):
                    outcomes[key] = self._judge(key, event), telemetry.current_trace()
        await self._store.flush()

        for key, (readiness, trace) in outcomes.items():
            with telemetry.continuing(trace):
                if readiness.state is State.GONE:
                    self._runtime.retract(key, readiness)
                else:
                    self._runtime.vouch(key, readiness)
        await trimmer.trim()
        self._store.put(tables.CHECKPOINT, tables.LATEST, Mark(batch[-1].sequence))

    def _judge(self, key: Key, event: Entry) -> Readiness:
        try:
            record = self._ledger.accepted.get(key)
            accepted = record.revision if record else 0
            admitted = judge(key, event.data, event.headers, accepted, self._site)
        except InvalidError as error:
            return self._reject(key, event, str(error))
        except Exception:
            log.exception("could not judge revision %d of %s", event.sequence, key)
            return self._reject(key, event, "intake could not judge this event; see its log")

        ledger, rules_mark = self._ledger, self._ledger.rules_mark
        if key in ledger.rejections:
            self._store.delete(tables.REJECTIONS, key)
        if admitted is not None:
            self._store.put(_RESOURCES, key, ledger.accept(admitted, event.sequence))
            readiness = ledger.readiness(key)
        else:
            if key in ledger.accepted:
                self._store.delete(_RESOURCES, key)
            readiness = ledger.delete(key, event.sequence)
        if ledger.rules_mark != rules_mark:
            self._store.put(tables.RULES_MARK, tables.LATEST, Mark(ledger.rules_mark))
        _events.add(1, {"outcome": "deleted" if admitted is None else "accepted"})
        return readiness

    def _reject(self, key: Key, event: Entry, message: str) -> Readiness:
        message = message[:_MAX_MESSAGE_LENGTH]
        log.info("rejected revision %d of %s: %s", event.sequence, key, message)
        _events.add(1, {"outcome": "rejected"})
        self._store.put(tables.REJECTIONS, key, self._ledger.reject(key, event.sequence, message))
        return self._ledger.readiness(key)


def _resource_of(event: Entry) -> Key | None:
    try:
        return Key.parse(event.subject.removeprefix(f"{streams.LOG.root}."))
    except ValueError as error:
        log.warning("skipped event %d: %s", event.sequence, error)
        _events.add(1, {"outcome": "unaddressed"})
        return None


async def run(runtime: Runtime, settings: Settings) -> None:
    runtime.use_lease()
    runtime.bus.store.resumes_at = Recovery.LOST  # an export is restored through it
    intake = Intake(runtime, settings)
    runtime.on_connection(intake.follow_log)
    await runtime.load()
    await intake.caught_up.wait()
    await runtime.serve()
