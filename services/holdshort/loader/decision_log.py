"""Decision logs, published on the bus. A decision never waits for its log entry."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from holdshort.contracts import subjects
from holdshort.contracts.keys import Key
from holdshort.contracts.records import DecisionEntry
from holdshort.contracts.timestamps import timestamp
from holdshort.loader.bundle import Bundle
from holdshort.loader.core import log_entries, log_rules
from holdshort.loader.core.evaluation import Input, Result
from holdshort.loader.core.failures import MIB
from holdshort.loader.core.shares import BufferLimits
from holdshort.loader.opa import LOG_RULES, OpaInstance
from holdshort.loader.scheduler import Scheduler
from holdshort.runtime import telemetry
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import RefusedError
from holdshort.runtime.workers import WorkerError

_dropped = telemetry.meter.create_counter(
    "holdshort.loader.decision_logs.dropped",
    description="Log entries that could not be masked, or that the bus did not take",
)


class DecisionLog:
    def __init__(
        self,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        scheduler: Scheduler,
        seconds: float,
    ) -> None:
        self._spawn = spawn
        self._scheduler = scheduler
        self._seconds = seconds
        self._waiting: deque[tuple[Key, bytes]] = deque()
        self._waiting_bytes = BufferLimits(
            bundle=8 * MIB, namespace=8 * MIB, total=8 * MIB, assured=MIB
        )
        self._masking_bytes = BufferLimits(
            bundle=8 * MIB, namespace=16 * MIB, total=32 * MIB, assured=4 * MIB
        )
        self._wanted = asyncio.Event()

    def record(
        self,
        bundle: Bundle,
        opa: OpaInstance,
        decision_id: str,
        asked: Input,
        outcome: Result | Exception,
        dry_run: bool,
    ) -> None:
        result = outcome if isinstance(outcome, Result) else None
        entry = DecisionEntry(
            decision_id=decision_id,
            timestamp=timestamp(time.time()),
            bundle=bundle.key.path,
            revision=bundle.revision,
            path=bundle.source.spec.decision,
            dry_run=dry_run,
            input={},
            error=None if result else str(outcome),
        )
        if not opa.has_log_rules:
            masked_result = result.masked if result else b""
            self._enqueue(bundle.key, log_entries.encode(entry, asked.masked, masked_result))
            return
        answer = result.answer if result else b""
        query = log_entries.query(entry, asked.document, answer)
        if self._masking_bytes.take(bundle.key, len(query)):
            self._spawn(self._mask(bundle.key, opa, query, entry, asked.masked, answer))
        else:
            _dropped.add(1)

    async def _mask(
        self,
        key: Key,
        opa: OpaInstance,
        query: bytes,
        entry: DecisionEntry,
        document: bytes,
        answer: bytes,
    ) -> None:
        """An entry that the bundle's rules could not mask is not published."""
        try:
            drop, masks = await asyncio.gather(
                *(self._evaluate(opa, rule, query) for rule in (b"/drop", b"/mask"))
            )
            if not log_rules.read_drop(drop):
                weight = len(document) // 16 + len(answer) + len(masks)
                masked = await self._scheduler.run(
                    key, weight, log_entries.masked_by_rules, entry, document, answer, masks
                )
                self._enqueue(key, masked)
        except (OSError, ValueError, RecursionError, MemoryError, WorkerError):
            _dropped.add(1)
        finally:
            self._masking_bytes.release(key, len(query))

    async def _evaluate(self, opa: OpaInstance, rule: bytes, query: bytes) -> bytes:
        status, answer = await opa.evaluate(query, self._seconds, LOG_RULES + rule)
        if status != 200:
            raise ValueError("the rule failed")
        return answer

    def _enqueue(self, key: Key, entry: bytes) -> None:
        if self._waiting_bytes.take(key, len(entry)):
            self._waiting.append((key, entry))
            self._wanted.set()
        else:
            _dropped.add(1)

    async def publish(self, connection: Connection) -> None:
        """An entry waits until the bus has it, or a silent bus would fill the client's buffer."""
        while True:
            while batch := list(self._waiting):
                for key, entry in batch:
                    try:
                        await connection.publish(subjects.decisions(key), entry)
                    except RefusedError:
                        _dropped.add(1)
                await connection.flush()
                for key, entry in batch:
                    self._waiting.popleft()
                    self._waiting_bytes.release(key, len(entry))
            self._wanted.clear()
            await self._wanted.wait()
