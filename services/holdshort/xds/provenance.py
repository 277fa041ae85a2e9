"""Keeps a proxy's configuration from being replaced by that of an emptier store.

If xds starts after the store was wiped, only the proxies remember that there was another. Each
holds an unused cluster that names its store, and lists its clusters when it connects.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from holdshort.contracts.health import State
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.records import Recovery
from holdshort.runtime.errors import BusError
from holdshort.runtime.service import Runtime
from holdshort.runtime.store_guard import REMEDY, recovery
from holdshort.xds.core import resources
from holdshort.xds.core.resources import Resource, Type

_MARK = "holdshort/store/"
_LOOK_SECONDS = 0.5


class Provenance:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @cached_property
    def mark(self) -> Resource:
        name = _MARK + self._runtime.bus.store.identity
        return resources.build(Type.CLUSTER, {"name": name, "type": "STATIC"})

    async def vetted(self, requests: AsyncIterator[Any], peer: str) -> AsyncIterator[Any]:
        """Leaves a proxy of another store unanswered, until an operator has accepted this one."""
        async for request in requests:
            held = request.initial_resource_versions
            if self.mark.name not in held and any(name.startswith(_MARK) for name in held):
                await self._until_restored(peer)
            yield request

    async def _until_restored(self, peer: str) -> None:
        health, raiser = self._runtime.health, object()
        message = f"the proxy at {peer} has the routes of a lost store, and keeps them; {REMEDY}"
        try:
            while not await self._is_restored():
                # Not an error, or one stray proxy would make every route unready.
                health.set(raiser, State.WARN, RuntimeReason.STORE_LOST, message)
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            health.clear(raiser)

    async def _is_restored(self) -> bool:
        with suppress(BusError):
            if connection := self._runtime.bus.connection:
                return await recovery(connection) is Recovery.DONE
        return False
