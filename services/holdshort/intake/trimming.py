"""Trims the log behind intake, so that it keeps each namespace's history, room, and no Secret."""

import asyncio
from collections.abc import Awaitable, Callable

from holdshort.contracts.streams import HISTORY_BYTES, LOG
from holdshort.intake.core.history import History
from holdshort.intake.log import resource_of, stored_size
from holdshort.runtime import jetstream
from holdshort.runtime.connection import Connection
from holdshort.runtime.consumer import consume

_REMOVALS_AT_ONCE = 64  # a publisher may wait behind them

_Flush = Callable[[], Awaitable[None]]


class LogTrimmer:
    def __init__(self, connection: Connection) -> None:
        self.history = History(HISTORY_BYTES)
        self._connection = connection
        self._secrets: list[int] = []
        self._unread: list[int] = []
        self._grown = asyncio.Event()
        self._has_unread = asyncio.Event()

    def discard(self, sequence: int, is_secret: bool) -> None:
        """For an event that is to be no part of the history."""
        (self._secrets if is_secret else self._unread).append(sequence)

    async def erase_secrets(self) -> None:
        """Call it once the outcome of each discarded event is stored."""
        await jetstream.remove(self._connection, LOG, self._secrets, erase=True)
        self._secrets.clear()

    def release(self, is_needed: Callable[[str], bool]) -> None:
        """Call it with each checkpoint. A namespace is needed while it has an open batch."""
        self.history.release(is_needed)
        self._grown.set()
        if self._unread:
            self._has_unread.set()

    async def run(self, unnoted_to: int, flush: _Flush) -> None:
        """Events up to `unnoted_to` are an earlier run's. `flush` stores the last checkpoint."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._remove_unread(flush))
            await self._keep_history(unnoted_to, flush)

    async def _remove_unread(self, flush: _Flush) -> None:
        while await self._has_unread.wait():
            self._has_unread.clear()
            unread, self._unread = self._unread, []
            await flush()
            for start in range(0, len(unread), _REMOVALS_AT_ONCE):
                await jetstream.remove(
                    self._connection, LOG, unread[start : start + _REMOVALS_AT_ONCE]
                )

    async def _keep_history(self, unnoted_to: int, flush: _Flush) -> None:
        history = self.history
        log = await jetstream.info(self._connection, LOG)
        if 0 < log.config.max_bytes < LOG.max_bytes:
            history.limit = log.config.max_bytes * HISTORY_BYTES // LOG.max_bytes
        await self._until_over(history.limit // 2 - log.state.bytes)  # reading them takes seconds
        history.begin_with(await self._read_history(unnoted_to))
        while True:
            await self._until_over(history.limit)
            enough = history.limit - history.limit // 128
            while history.size > enough:
                oldest = history.take_oldest(_REMOVALS_AT_ONCE, enough)
                await flush()
                await jetstream.remove(self._connection, LOG, oldest)

    async def _until_over(self, size: int) -> None:
        while self.history.size <= size:
            self._grown.clear()
            await self._grown.wait()

    async def _read_history(self, up_to: int) -> History:
        history = History(self.history.limit)
        async with consume(self._connection, LOG, [f"{LOG.root}."], headers_only=True) as events:
            reached = 0
            while not events.caught_up and reached < up_to:
                for event in await anext(events):
                    if (reached := event.sequence) <= up_to:
                        size = stored_size(event, has_body=False)
                        history.note(resource_of(event), event.sequence, size)
        history.release(lambda _: False)
        return history
