"""What the binder tells the other services of each binding: its readiness and its address."""

from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from holdshort.contracts import tables
from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.contracts.records import BindingAddress
from holdshort.runtime.service import Runtime


class World(StrEnum):
    BUS = "bus"
    CLUSTER = "cluster"


class Result(NamedTuple):
    readiness: Readiness
    address: BindingAddress | None


class Results:
    """Where both worlds have a binding of one name, the one on the bus is spoken for."""

    def __init__(self, runtime: Runtime) -> None:
        # Read back for what cannot be derived again after a restart, or not at once.
        self.stored_addresses = runtime.view(tables.BINDING_ADDRESSES)
        self._runtime = runtime
        self._addresses = runtime.outputs(tables.BINDING_ADDRESSES)
        self._results: dict[World, dict[Key, Result]] = {world: {} for world in World}

    def get(self, world: World, key: Key) -> Result | None:
        return self._results[world].get(key)

    def put(self, world: World, key: Key, result: Result) -> None:
        self._results[world][key] = result
        self._publish(key)

    def drop(self, world: World, key: Key) -> None:
        self._results[world].pop(key, None)
        self._publish(key)

    def _publish(self, key: Key) -> None:
        on_bus, in_cluster = self.get(World.BUS, key), self.get(World.CLUSTER, key)
        result = _hiding(on_bus, in_cluster) if on_bus and in_cluster else on_bus or in_cluster
        if result and result.address:
            self._addresses.put(key, result.address)
        else:
            self._addresses.delete(key)
        if result:
            self._runtime.set_readiness(key, result.readiness)
        else:
            self._runtime.clear_readiness(key)


def _hiding(on_bus: Result, in_cluster: Result) -> Result:
    """A binding that the health view cannot show must not pass for a sound one."""
    if not on_bus.readiness.state.ready:
        return on_bus
    hidden = in_cluster.readiness.reason or BinderReason.BOUND
    message = f"it hides the cluster's binding of this name ({hidden}) from routes; rename one"
    warning = replace(
        on_bus.readiness, state=State.WARN, reason=BinderReason.NAMESAKE, message=message
    )
    return Result(warning, on_bus.address)
