"""Threads for calls that block. A pool would have one queue for all namespaces."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future

from holdshort.loader.slots import FairSlots
from holdshort.runtime.workers import Arguments, T


class Threads:
    """A namespace has `each` at most. A call that is cancelled counts until it returns."""

    def __init__(self, each: int) -> None:
        self._slots = FairSlots(each)

    async def run(
        self, namespace: str, function: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        loop = asyncio.get_running_loop()
        release = await self._slots.acquire(namespace)
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def call() -> None:
            try:
                outcome.set_result(function(*arguments))
            except Exception as error:
                outcome.set_exception(error)
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(release)

        try:
            threading.Thread(target=call, daemon=True).start()
        except RuntimeError:
            release()
            raise
        return await asyncio.wrap_future(outcome)
