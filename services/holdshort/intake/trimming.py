"""Trims the log behind intake, so that it keeps each namespace's history, room, and no Secret."""

import asyncio
from collections.abc import Awaitable, Callable

from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.streams import HISTORY_BYTES, LOG
from holdshort.intake.core.history import History
from holdshort.intake.log import envelopes, resource_of, stored_size
from holdshort.runtime import jetstream
from holdshort.runtime.connection import Connection

_REMOVALS_AT_ONCE = 64  # a publisher may wait behind them

_Flush = Callable[[], Awaitable[None]]


class LogTrimmer:
    def __init__(self, connection: Connection) -> None:
        self.history = History(HISTORY_BYTES)
        self._connection = connection
        self._discarded: list[tuple[int, bool]] = []  # since the last checkpoint
        self._removals: asyncio.Queue[list[tuple[int, bool]]] = asyncio.Queue()
        self._grown = asyncio.Event()

    def discard(self, sequence: int, is_secret: bool = False) -> None:
        """For an event that is to be no part of the history."""
        self._discarded.append((sequence, is_secret))

    def release(self, is_needed: Callable[[str], bool]) -> None:
        """Call it with each checkpoint. A namespace is needed while it has an open batch."""
        self.history.release(is_needed)
        self._grown.set()
        if self._discarded:
            self._removals.put_nowait(self._discarded)
            self._discarded = []

    async def run(self, unnoted_to: int, flush: _Flush) -> None:
        """Events up to `unnoted_to` are an earlier run's. `flush` stores the last checkpoint."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._remove_discarded(flush))
            async for event in envelopes(self._connection, [f"{SECRET.token}."], unnoted_to):
                self.discard(event.sequence, is_secret=True)
            await self._keep_history(unnoted_to, flush)

    async def _remove_discarded(self, flush: _Flush) -> None:
        while discarded := await self._removals.get():
            await flush()
            for start in range(0, len(discarded), _REMOVALS_AT_ONCE):
                some = discarded[start : start + _REMOVALS_AT_ONCE]
                erase = any(is_secret for _, is_secret in some)
                await jetstream.remove(self._connection, LOG, [one for one, _ in some], erase)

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
        async for event in envelopes(self._connection, [""], up_to):
            history.note(resource_of(event), event.sequence, stored_size(event, has_body=False))
        history.release(lambda _: False)
        return history
