"""The readiness of each Dataplane."""

from msgspec.structs import replace

from holdshort.contracts.health import Condition, Readiness
from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.xds.core.resolve.conditions import (
    as_warning,
    condition,
    nacked,
    readiness,
    rules_not_ready,
)
from holdshort.xds.core.rollout.progress import AckStatus
from holdshort.xds.core.rollout.sidecars import Sidecar, Sidecars

_AWAITING = condition(XdsReason.AWAITING_PROXY, "its proxy has not acknowledged it yet")


class SidecarProgress:
    def __init__(self, sidecars: Sidecars) -> None:
        self._sidecars = sidecars
        self._active: dict[Key, int] = {}

    def readiness(self, key: Key, delivery: AckStatus | None) -> Readiness | None:
        """None for a Dataplane that is gone from every proxy."""
        record, sidecar = self._sidecars.dataplanes.get(key), self._sidecars.connected.get(key)
        is_delivered = sidecar and delivery and delivery.acknowledged >= sidecar.since
        active = self._active.get(key)
        if sidecar is None or is_delivered:
            serving = sidecar.serving if sidecar else None
            self._active.pop(key, None)
            if active := serving.revision if serving else None:
                self._active[key] = active
        if record is None:
            return None if active is None else readiness([_AWAITING], active, active)
        if sidecar is None and not record.document.network.outbound:
            return readiness((), record.revision, record.revision)
        conditions = _conditions(key, sidecar, record.revision, delivery, active)
        # Another xds may have its proxy.
        return replace(readiness(conditions, record.revision, active), abstains=sidecar is None)


def _conditions(
    key: Key, sidecar: Sidecar | None, revision: int, delivery: AckStatus | None, active: int | None
) -> list[Condition]:
    if sidecar is None:
        message = (
            f"no proxy is connected; start an Envoy with `holdshort bootstrap dataplane {key.path}`"
        )
        return [condition(XdsReason.NO_PROXY, message)]
    if sidecar.serving is None or sidecar.serving.revision != revision:
        waiting = rules_not_ready("this Dataplane")
    elif delivery is None or delivery.acknowledged < sidecar.since:
        waiting = _AWAITING
    else:
        return [*map(nacked, delivery.nacks.values()), *sidecar.conditions]
    return [waiting if active is None else as_warning(waiting)]
