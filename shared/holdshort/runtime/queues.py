"""Work queues of keys. A key waits at most once, so a burst of changes costs one reconcile."""

import asyncio
import itertools
import logging
import random
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Generic, TypeVar

from holdshort.runtime import telemetry

K = TypeVar("K", bound=Hashable)

log = logging.getLogger(__name__)


def back_off(failures: int, first: float = 0.1, longest: float = 30) -> float:
    """Seconds to wait after that many failures in a row, with jitter."""
    return min(first * 2.0 ** min(failures - 1, 32), longest) * random.uniform(0.75, 1)


class Queue(ABC, Generic[K]):
    """Work that raises is tried again with back-off. No key is worked on twice at a time."""

    def __init__(self, name: str, workers: int, batch_size: int) -> None:
        self.name = name
        self._workers = workers
        self._batch_size = batch_size
        self._waiting: OrderedDict[K, telemetry.Trace] = OrderedDict()
        self._running: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._wanted = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self._waiting[key] = telemetry.current_trace() or self._waiting.get(key)
        self._idle.clear()
        self._wanted.set()

    def add_all(self, keys: Iterable[K]) -> None:
        for key in keys:
            self.add(key)

    def add_later(self, key: K, seconds: float) -> None:
        """Replaces the key's earlier timer. An `add` in the meantime cancels it."""
        if timer := self._timers.get(key):
            timer.cancel()
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, self.add, key)

    async def idle(self) -> None:
        """Returns when no key waits or runs. Keys that are due later do not count."""
        await self._idle.wait()

    async def run(self, gate: Callable[[], Awaitable[None]] | None = None) -> None:
        """`gate` is awaited before each piece of work, and may hold it back."""
        async with asyncio.TaskGroup() as workers:
            for _ in range(self._workers):
                workers.create_task(self._work(gate))

    @abstractmethod
    async def _handle(self, batch: dict[K, telemetry.Trace]) -> None: ...

    async def _work(self, gate: Callable[[], Awaitable[None]] | None) -> None:
        while True:
            if gate:
                await gate()
            if keys := self._next_keys():
                await self._attempt({key: self._waiting.pop(key) for key in keys})
                if not self._waiting and not self._running:
                    self._idle.set()
                await asyncio.sleep(0)  # a handler that never waits must not starve the heartbeat
            else:
                self._wanted.clear()
                await self._wanted.wait()

    def _next_keys(self) -> list[K]:
        free = (key for key in self._waiting if key not in self._running)
        return list(itertools.islice(free, self._batch_size))

    async def _attempt(self, batch: dict[K, telemetry.Trace]) -> None:
        self._running.update(batch)
        try:
            await self._handle(batch)
        except Exception:
            log.exception("%s: failed on %s; will try again", self.name, next(iter(batch)))
            for key in batch:
                self._failures[key] = self._failures.get(key, 0) + 1
                self.add_later(key, back_off(self._failures[key]))
        else:
            for key in batch:
                self._failures.pop(key, None)
        finally:
            self._running.difference_update(batch)


class KeyQueue(Queue[K]):
    """Reconciles one key at a time, to as many workers as asked for."""

    def __init__(
        self, name: str, handler: Callable[[K], Awaitable[None]], workers: int = 1
    ) -> None:
        super().__init__(name, workers, batch_size=1)
        self._handler = handler

    async def _handle(self, batch: dict[K, telemetry.Trace]) -> None:
        ((key, trace),) = batch.items()
        with telemetry.span(self.name, trace, key):
            await self._handler(key)


class BatchQueue(Queue[K]):
    """Reconciles the waiting keys together, each with its trace, for work that shares a cost."""

    def __init__(
        self,
        name: str,
        handler: Callable[[dict[K, telemetry.Trace]], Awaitable[None]],
        batch_size: int = 1000,
    ) -> None:
        super().__init__(name, workers=1, batch_size=batch_size)
        self._handler = handler

    async def _handle(self, batch: dict[K, telemetry.Trace]) -> None:
        await self._handler(batch)


class FairQueue(KeyQueue[K]):
    """Takes its keys from their groups in turn, and leaves workers free for the other groups."""

    def __init__(
        self,
        name: str,
        handler: Callable[[K], Awaitable[None]],
        group_of: Callable[[K], Hashable],
        workers: int,
        workers_for_a_group: int,
    ) -> None:
        super().__init__(name, handler, workers)
        self._group_of = group_of
        self._workers_for_a_group = workers_for_a_group
        self._groups: OrderedDict[Hashable, OrderedDict[K, None]] = OrderedDict()

    def add(self, key: K) -> None:
        self._groups.setdefault(self._group_of(key), OrderedDict())[key] = None
        super().add(key)

    def _next_keys(self) -> list[K]:
        busy = Counter(map(self._group_of, self._running))
        for group, keys in self._groups.items():
            if busy[group] < self._workers_for_a_group:
                for key in itertools.filterfalse(self._running.__contains__, keys):
                    del keys[key]
                    self._groups.move_to_end(group)
                    if not keys:
                        del self._groups[group]
                    return [key]
        return []
