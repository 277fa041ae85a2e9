"""Shares some workers fairly: a namespace has one at a time, and then waits its turn again."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

from holdshort.query_server.jobs import Job, Result

# Even a quick query makes consumers in NATS, or work for xds, so their rate is limited too.
_PAUSE_SECONDS = 0.2


class Runner(Protocol):
    async def run(self, job: Job) -> Result: ...


class Pool:
    def __init__(self, size: int, new_worker: Callable[[], Runner]) -> None:
        self._idle = [new_worker() for _ in range(size)]
        self._vacancies = asyncio.Semaphore(size)
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._ended_at: dict[str, float] = defaultdict(float)

    async def run(self, job: Job) -> Result:
        async with self._turns[job.namespace]:
            await asyncio.sleep(self._ended_at[job.namespace] + _PAUSE_SECONDS - time.monotonic())
            async with self._vacancies:
                worker = self._idle.pop()  # the last that was used, so that the others may stop
                try:
                    return await worker.run(job)
                finally:
                    self._idle.append(worker)
                    self._ended_at[job.namespace] = time.monotonic()
