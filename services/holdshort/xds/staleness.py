"""Closes the ADS streams while this replica lags behind the bus, so no proxy gets old config.

Another replica may know more, such as that a route has become protected. A proxy whose stream is
closed keeps its configuration, and tries the next address that it has for xds.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from holdshort.contracts.health import TTL_SECONDS
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import BusError
from holdshort.runtime.service import Runtime
from holdshort.xds.server import UnavailableError

_BEHIND = "this xds is behind the bus; see holdshort status"
_CATCH_UP_SECONDS = 5


class StalenessGate:
    def __init__(self, runtime: Runtime, pushed: Callable[[], Awaitable[object]]) -> None:
        """`pushed` returns once every change that has been read is in the configuration."""
        self._runtime = runtime
        self._pushed = pushed
        self._is_following = False
        self._current_as_of = 0.0
        self._checking = asyncio.Lock()
        self._deadlines: set[asyncio.Timeout] = set()
        runtime.on_connection(self._follow)

    @contextlib.asynccontextmanager
    async def while_current(self) -> AsyncIterator[None]:
        """Raises UnavailableError at once, or when the bus has been away for a while."""
        if not await self._catch_up():
            raise UnavailableError(_BEHIND)
        try:
            async with asyncio.timeout(None if self._is_following else TTL_SECONDS) as deadline:
                self._deadlines.add(deadline)
                try:
                    yield
                finally:
                    self._deadlines.remove(deadline)
        except TimeoutError:
            raise UnavailableError(_BEHIND) from None

    async def _catch_up(self) -> bool:
        """Proxies that arrive during one check share the next."""
        arrived = time.monotonic()
        with contextlib.suppress(BusError, TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS), self._checking:
                if self._current_as_of < arrived:
                    now = time.monotonic()
                    await self._runtime.confirm_current()
                    await self._pushed()
                    self._current_as_of = now
        return self._current_as_of >= arrived

    async def _follow(self, _: Connection) -> None:
        await self._runtime.caught_up()
        self._is_following = True
        self._end_streams_at(None)
        try:
            await asyncio.Future()
        finally:
            self._is_following = False
            self._end_streams_at(asyncio.get_running_loop().time() + TTL_SECONDS)

    def _end_streams_at(self, when: float | None) -> None:
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(when)
