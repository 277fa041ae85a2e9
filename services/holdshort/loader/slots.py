"""A semaphore that is fair between its users, such as namespaces."""

import asyncio
import contextlib
import heapq
import itertools
import math
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable

Release = Callable[[], None]


class FairSlots:
    """Each owner holds at most `each` slots of the `total`, and owners that wait take turns.

    A slot that is held for over `long_seconds` counts only against its owner, so no number of
    slow owners can keep another waiting for long.
    """

    def __init__(self, each: int, total: float = math.inf, long_seconds: float = math.inf) -> None:
        self.each = each
        self.total = total
        self._long_seconds = long_seconds
        self._held: Counter[Hashable] = Counter()
        self._counted: set[object] = set()
        self._waiting: dict[Hashable, list[tuple[bool, int, asyncio.Future[Release]]]] = {}
        self._arrivals = itertools.count()

    def is_held_by(self, owner: Hashable) -> bool:
        return owner in self._held

    @contextlib.asynccontextmanager
    async def slot(self, owner: Hashable, *, urgent: bool = False) -> AsyncIterator[None]:
        release = await self.acquire(owner, urgent=urgent)
        try:
            yield
        finally:
            release()

    async def acquire(self, owner: Hashable, *, urgent: bool = False) -> Release:
        """An urgent waiter goes before its owner's others. Call the result once."""
        granted: asyncio.Future[Release] = asyncio.get_running_loop().create_future()
        queue = self._waiting.setdefault(owner, [])
        heapq.heappush(queue, (not urgent, next(self._arrivals), granted))
        self._grant()
        try:
            return await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                granted.result()()
            raise

    def _grant(self) -> None:
        while len(self._counted) < self.total:
            owner = next((one for one in self._waiting if self._held[one] < self.each), None)
            if owner is None:
                return
            queue = self._waiting[owner]
            *_, granted = heapq.heappop(queue)
            if not granted.cancelled():
                granted.set_result(self._take(owner))
                self._waiting[owner] = self._waiting.pop(owner)  # to the back of the line
            if not queue:
                del self._waiting[owner]

    def _take(self, owner: Hashable) -> Release:
        token, timer = object(), None
        self._held[owner] += 1
        self._counted.add(token)

        def stop_counting() -> None:
            self._counted.discard(token)
            self._grant()

        def release() -> None:
            if timer:
                timer.cancel()
            self._held[owner] -= 1
            if not self._held[owner]:
                del self._held[owner]
            stop_counting()

        if self._long_seconds < math.inf:
            timer = asyncio.get_running_loop().call_later(self._long_seconds, stop_counting)
        return release
