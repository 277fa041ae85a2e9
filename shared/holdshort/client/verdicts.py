"""Queries verdicts and subscribes to them. A topic is what follows `health.` in a subject."""

import asyncio
import contextlib
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace

from holdshort.contracts import subjects
from holdshort.contracts.health import (
    TTL_SECONDS,
    ComponentVerdict,
    GroupVerdict,
    OverallVerdict,
    ResourceVerdict,
    State,
)
from holdshort.contracts.reasons.health import HealthReason
from holdshort.contracts.timestamps import timestamp
from holdshort.runtime.connection import Connection, Message
from holdshort.runtime.errors import DeniedError

Verdict = OverallVerdict | ComponentVerdict | GroupVerdict | ResourceVerdict

OVERALL = "overall"
SILENCE = "the health-aggregator cannot be heard; check that it and NATS are running"

_TYPES: dict[str, type[Verdict]] = {
    OVERALL: OverallVerdict,
    "component": ComponentVerdict,
    "group": GroupVerdict,
    "resource": ResourceVerdict,
}
_QUERIES_AT_ONCE = 500
_MAX_SUBSCRIPTIONS = 64


def decode(topic: str, data: bytes) -> Verdict | None:
    try:
        return msgspec.json.decode(data, type=_TYPES[topic.partition(".")[0]])
    except (KeyError, ValueError, RecursionError):
        return None


async def ask(connection: Connection, topics: Sequence[str]) -> dict[str, Verdict]:
    """Leaves out what no aggregator answers."""
    found: dict[str, Verdict] = {}
    for start in range(0, len(topics), _QUERIES_AT_ONCE):
        some = topics[start : start + _QUERIES_AT_ONCE]
        sent = [await connection.send(subjects.query(f"{subjects.HEALTH}.{t}")) for t in some]
        try:
            await asyncio.wait(sent, timeout=TTL_SECONDS)
            answers = {t: a.result() for t, a in zip(some, sent, strict=True) if a.done()}
        finally:
            for answer in sent:
                answer.cancel()
        found |= {t: v for t, answer in answers.items() if (v := decode(t, answer.data))}
        if len(answers) < len(some):
            break
    return found


class Subscription:
    """Keeps the newest unread verdict of each topic, so a slow reader skips and never lags."""

    def __init__(self, topics: Collection[str]) -> None:
        self._patterns = {topic for topic in topics if topic.endswith(">") or "*" in topic}
        self._literals = set(topics) - self._patterns
        self._last: dict[str, Verdict] = {}
        self._unread: OrderedDict[str, Verdict] = OrderedDict()
        self._arrived = asyncio.Event()
        self._to_query: set[str] = set()  # topics whose present verdict we may have missed
        self._denial: DeniedError | None = None
        self._heartbeat = asyncio.Event()
        self._last_message_at = time.monotonic()

    async def next(self) -> tuple[str, Verdict]:
        while not self._unread:
            if self._denial:
                raise self._denial
            self._arrived.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._arrived.wait()
            if time.monotonic() - self._last_message_at > TTL_SECONDS:
                self._mark_unknown()
        return self._unread.popitem(last=False)

    async def run(self, connection: Connection) -> None:
        self._to_query = set(self._literals)
        await connection.subscribe(subjects.OVERALL, self._on_heartbeat)
        for pattern in self._patterns:
            await connection.subscribe(f"{subjects.HEALTH}.{pattern}", self._on_verdict)
        for topic in self._literals if len(self._literals) <= _MAX_SUBSCRIPTIONS else [">"]:
            await connection.subscribe(f"{subjects.HEALTH}.{topic}", self._on_literal)
        while True:
            self._heartbeat.clear()
            for topic, verdict in (await ask(connection, sorted(self._to_query))).items():
                if topic in self._to_query:  # or something newer was published meanwhile
                    self._keep(topic, verdict)
            await self._heartbeat.wait()

    def on_failure(self, error: BaseException) -> None:
        if isinstance(error, DeniedError):
            self._denial = error
            self._arrived.set()

    def _on_heartbeat(self, _: Message) -> None:
        self._last_message_at = time.monotonic()
        self._heartbeat.set()

    def _on_literal(self, message: Message) -> None:
        if _topic(message) in self._literals:
            self._on_verdict(message)

    def _on_verdict(self, message: Message) -> None:
        if verdict := decode(topic := _topic(message), message.data):
            self._keep(topic, verdict)

    def _keep(self, topic: str, verdict: Verdict) -> None:
        self._to_query.discard(topic)
        self._last_message_at = time.monotonic()
        self._offer(topic, verdict)

    def _offer(self, topic: str, verdict: Verdict) -> None:
        last = self._last.get(topic)
        if last is None or replace(last, at=verdict.at) != verdict:
            self._last[topic] = self._unread[topic] = verdict
            self._arrived.set()
        if verdict.state is State.GONE and topic not in self._literals:
            del self._last[topic]

    def _mark_unknown(self) -> None:
        self._to_query |= self._literals
        now = timestamp(time.time())
        unknown = OverallVerdict.blind(HealthReason.UNKNOWN, SILENCE, now)
        for topic in self._literals:
            if topic == OVERALL:
                self._offer(topic, unknown)
            elif last := self._last.get(topic):
                fields = {"reason": unknown.reason, "message": unknown.message, "at": now}
                self._offer(topic, replace(last, state=State.NOT_READY, ready=False, **fields))


def _topic(message: Message) -> str:
    return message.subject.removeprefix(f"{subjects.HEALTH}.")
