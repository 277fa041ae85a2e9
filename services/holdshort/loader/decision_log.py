"""Decision logs, published on the bus. A decision never waits for its log entry."""

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

import msgspec

from holdshort.contracts import subjects
from holdshort.contracts.keys import Key
from holdshort.contracts.records import DecisionEntry
from holdshort.contracts.timestamps import timestamp
from holdshort.loader.bundle import Bundle
from holdshort.loader.core import log_rules
from holdshort.loader.core.decision import Decision, UndecidedError, read_decision
from holdshort.loader.core.failures import MIB
from holdshort.loader.core.masking import masked_input, masked_result
from holdshort.loader.opa import LOG_RULES, OpaInstance
from holdshort.runtime import telemetry
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import RefusedError

_MAX_WAITING_BYTES = 8 * MIB
_MAX_MASKING_BYTES = 8 * MIB  # of one bundle, so that its slow rules cost no other an entry

_dropped = telemetry.meter.create_counter(
    "holdshort.loader.decision_logs.dropped",
    description="Log entries that could not be masked, or that the bus did not take",
)


class Evaluated(NamedTuple):
    decision: Decision
    answer: bytes  # as OPA gave it, which is the form that the bundle's log rules name


class DecisionLog:
    def __init__(
        self, spawn: Callable[[Coroutine[Any, Any, None]], object], seconds: float
    ) -> None:
        self._spawn = spawn
        self._seconds = seconds
        self._waiting: deque[tuple[str, bytes]] = deque()
        self._bytes = 0
        self._masking_bytes: Counter[Key] = Counter()
        self._wanted = asyncio.Event()

    def record(
        self,
        bundle: Bundle,
        opa: OpaInstance,
        decision_id: str,
        document: dict[str, Any],
        outcome: Evaluated | Exception,
        dry_run: bool,
    ) -> None:
        entry = DecisionEntry(
            decision_id=decision_id,
            timestamp=timestamp(time.time()),
            bundle=bundle.key.path,
            revision=bundle.revision,
            path=bundle.source.spec.decision,
            dry_run=dry_run,
            input=masked_input(document),
            error=None if isinstance(outcome, Evaluated) else str(outcome),
        )
        if not opa.has_log_rules:
            if isinstance(outcome, Evaluated):
                entry.result = masked_result(outcome.decision)
            self._enqueue(bundle.key, entry)
            return
        results = {}
        if isinstance(outcome, Evaluated):
            results["result"] = msgspec.json.decode(outcome.answer)["result"]
        event = {**msgspec.to_builtins(entry), "input": document, **results}
        query = msgspec.json.encode({"input": event})
        if self._masking_bytes[bundle.key] + len(query) > _MAX_MASKING_BYTES:
            _dropped.add(1)
        else:
            self._masking_bytes[bundle.key] += len(query)
            self._spawn(self._mask(bundle.key, opa, entry, results, query))

    async def _mask(
        self,
        key: Key,
        opa: OpaInstance,
        entry: DecisionEntry,
        results: dict[str, Any],
        query: bytes,
    ) -> None:
        """An entry that the bundle's rules could not mask is not published."""
        try:
            drop, masks = await asyncio.gather(
                *(self._evaluate(opa, rule, query) for rule in (b"/drop", b"/mask"))
            )
            if not log_rules.read_drop(drop):
                _apply(log_rules.read_masks(masks), entry, results)
                self._enqueue(key, entry)
        except (OSError, ValueError, RecursionError):
            _dropped.add(1)
        finally:
            self._masking_bytes -= Counter({key: len(query)})

    async def _evaluate(self, opa: OpaInstance, rule: bytes, query: bytes) -> bytes:
        status, answer = await opa.evaluate(query, self._seconds, LOG_RULES + rule)
        if status != 200:
            raise ValueError("the rule failed")
        return answer

    def _enqueue(self, key: Key, entry: DecisionEntry) -> None:
        data = msgspec.json.encode(entry)
        if self._bytes + len(data) > _MAX_WAITING_BYTES:
            _dropped.add(1)
            return
        self._bytes += len(data)
        self._waiting.append((subjects.decisions(key), data))
        self._wanted.set()

    async def publish(self, connection: Connection) -> None:
        """An entry waits until the bus has it, or a silent bus would fill the client's buffer."""
        while True:
            while batch := list(self._waiting):
                for subject, data in batch:
                    try:
                        await connection.publish(subject, data)
                    except RefusedError:
                        _dropped.add(1)
                await connection.flush()
                for _ in batch:
                    self._bytes -= len(self._waiting.popleft()[1])
            self._wanted.clear()
            await self._wanted.wait()


def _apply(masks: list[log_rules.Mask], entry: DecisionEntry, results: dict[str, Any]) -> None:
    """Masks name the result as the policy gave it, so they come before it is put in our form."""
    # A copy, as parts of the input are shared between requests.
    event = {"input": msgspec.json.decode(msgspec.json.encode(entry.input)), **results}
    for mask in log_rules.apply(masks, event):
        (entry.erased if mask.op == "remove" else entry.masked).append(mask.path)
    entry.input = event.get("input", {})
    with contextlib.suppress(UndecidedError):  # too little is left of it to be a decision
        entry.result = masked_result(read_decision(msgspec.json.encode(event)))
