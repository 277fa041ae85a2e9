"""Keeps a proxy's configuration from being replaced by that of an emptier or older store.

If xds starts after the store was wiped or put back, only the proxies remember that there was
another. Each holds an unused cluster, whose name is its store's and whose version says how far
that had come, and lists its clusters when it connects.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

import msgspec

from holdshort.contracts.health import State
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.contracts.records import Position, Recovery
from holdshort.runtime.errors import BusError
from holdshort.runtime.service import Runtime
from holdshort.runtime.store_guard import REMEDY, has_reached, recovery
from holdshort.xds.core.ads.requests import DiscoveryRequest
from holdshort.xds.core.ads.snapshot import Diff
from holdshort.xds.core.envoy import protos, resources
from holdshort.xds.core.envoy.resources import PushPhase, Type
from holdshort.xds.server import UnavailableError

_MARK = "holdshort/store/"
_LOOK_SECONDS = 0.5


class StoreIdentityCheck:
    def __init__(self, runtime: Runtime) -> None:
        self.position: Position | None = None  # of the inputs that were last planned with
        self._runtime = runtime

    @property
    def mark(self) -> Diff:
        name = _MARK + self._runtime.bus.store.identity
        body = protos.encode(Type.CLUSTER, {"name": name, "type": "STATIC"})
        version = msgspec.json.encode(self.position).decode()
        mark = resources.from_bytes(Type.CLUSTER, name, body, phase=PushPhase.LAST, version=version)
        return {mark.id: mark}

    async def vetted(
        self, requests: AsyncIterator[DiscoveryRequest], peer: str
    ) -> AsyncIterator[DiscoveryRequest]:
        """Leaves a proxy of another store unanswered, until an operator has accepted this one."""
        async for request in requests:
            held = _position(request.initial_versions, self._runtime.bus.store.identity)
            if held and not await self._is_in_our_past(held):
                await self._until_restored(peer, held)
            yield request

    async def _is_in_our_past(self, held: Position) -> bool:
        store, own = self._runtime.bus.store, self._runtime.bus.store.position
        if held.store != store.identity:
            return False
        if own and own.timeline == held.timeline and own.sequence >= held.sequence:
            return True
        with suppress(BusError):
            if connection := self._runtime.bus.connection:
                return await has_reached(connection, held)
        raise UnavailableError("this xds cannot reach the bus; see holdshort status")

    async def _until_restored(self, peer: str, held: Position) -> None:
        health, raiser = self._runtime.health, object()
        message = f"the proxy at {peer} has the routes of a lost store, and keeps them; {REMEDY}"
        try:
            while not await self._is_restored(held):
                # Not an error, or one stray proxy would make every route unready.
                health.set(raiser, State.WARN, RuntimeReason.STORE_LOST, message)
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            health.clear(raiser)

    async def _is_restored(self, held: Position) -> bool:
        with suppress(BusError):
            if connection := self._runtime.bus.connection:
                return await recovery(connection, since=held.at) is Recovery.DONE
        return False


def _position(versions: Mapping[str, str], own_store: str) -> Position | None:
    """A proxy has two marks while it moves to our store, and then ours counts."""
    if not (names := [name for name in versions if name.startswith(_MARK)]):
        return None
    name = _MARK + own_store if _MARK + own_store in names else names[0]
    try:
        return msgspec.json.decode(versions[name], type=Position)
    except msgspec.DecodeError:  # the store was empty, or of format 1
        return Position(name.removeprefix(_MARK), "", 0, 0)
