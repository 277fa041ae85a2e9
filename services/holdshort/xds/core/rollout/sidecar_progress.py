"""How each Dataplane stands."""

from msgspec.structs import replace

from holdshort.contracts.health import Dependency, Readiness, Role, State
from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.xds.core.resolve.attachment import rules_not_ready
from holdshort.xds.core.resolve.conditions import Trouble
from holdshort.xds.core.rollout.progress import Delivery
from holdshort.xds.core.rollout.sidecars import Sidecar, Sidecars


class SidecarProgress:
    def __init__(self, sidecars: Sidecars) -> None:
        self._sidecars = sidecars
        self._active: dict[Key, int] = {}

    def judge(self, key: Key, delivery: Delivery | None) -> Readiness | None:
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
            if active is None:
                return None
            return Readiness(State.NOT_READY, XdsReason.AWAITING_PROXY, _AWAITING, active, active)

        if sidecar is None and not record.document.network.outbound:
            return Readiness(State.OK, revision=record.revision, active_revision=record.revision)
        trouble = _trouble(key, sidecar, record.revision, delivery, active)
        if trouble is None:
            return Readiness(State.OK, revision=record.revision, active_revision=active)
        causes = (Dependency.on(trouble.cause, Role.WAITS),) if trouble.cause else ()
        readiness = Readiness(
            trouble.state, trouble.reason, trouble.message, record.revision, active, causes
        )
        return replace(readiness, abstains=sidecar is None)  # another xds may have its proxy


_AWAITING = "its proxy has not acknowledged it yet"


def _trouble(
    key: Key, sidecar: Sidecar | None, revision: int, delivery: Delivery | None, active: int | None
) -> Trouble | None:
    if sidecar is None:
        message = (
            f"no proxy is connected; start an Envoy with `holdshort bootstrap dataplane {key.path}`"
        )
        return Trouble(State.NOT_READY, XdsReason.NO_PROXY, message)
    waiting = State.NOT_READY if active is None else State.WARN
    if sidecar.serving is None or sidecar.serving.revision != revision:
        held = rules_not_ready("this Dataplane")
        return Trouble(waiting, held.reason, held.message, held.cause)
    if delivery is None or delivery.acknowledged < sidecar.since:
        return Trouble(waiting, XdsReason.AWAITING_PROXY, _AWAITING)
    if refusal := next(iter(delivery.refusals.values()), None):
        return Trouble(State.ERROR, XdsReason.PROXY_REFUSED, f"Envoy refused it: {refusal}")
    return sidecar.trouble
