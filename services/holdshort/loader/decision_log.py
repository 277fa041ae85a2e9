"""Publishes decisions on the bus. A decision never waits for its log entry."""

import asyncio
import time
from collections import deque
from typing import Any

import msgspec

from holdshort.contracts import subjects
from holdshort.contracts.records import DecisionEntry
from holdshort.contracts.timestamps import timestamp
from holdshort.loader.bundle import Bundle
from holdshort.loader.core.decision import Decision
from holdshort.loader.core.failures import MIB
from holdshort.loader.core.masking import masked_input, masked_result
from holdshort.runtime import telemetry
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import RefusedError

_MAX_WAITING_BYTES = 8 * MIB

_dropped = telemetry.meter.create_counter(
    "holdshort.loader.decision_logs.dropped", description="Log entries that the bus did not take"
)


class DecisionLog:
    def __init__(self) -> None:
        self._waiting: deque[tuple[str, bytes]] = deque()
        self._bytes = 0
        self._wanted = asyncio.Event()

    def record(
        self,
        bundle: Bundle,
        decision_id: str,
        document: dict[str, Any],
        outcome: Decision | Exception,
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
        )
        if isinstance(outcome, Decision):
            entry.result = masked_result(outcome)
        else:
            entry.error = str(outcome)
        data = msgspec.json.encode(entry)
        if self._bytes + len(data) > _MAX_WAITING_BYTES:
            _dropped.add(1)
            return
        self._bytes += len(data)
        self._waiting.append((subjects.decisions(bundle.key), data))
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
