"""BindingError, and how a binding's errors fold into its readiness."""

from collections.abc import Sequence

from holdshort.contracts.health import Readiness, State
from holdshort.contracts.kinds.binding import Reference
from holdshort.contracts.reasons.binder import BinderReason

_WAITING = {
    BinderReason.RESOLVING,
    BinderReason.KIND_NOT_FOUND,
    BinderReason.SERVICE_NOT_FOUND,
    BinderReason.SERVICE_NOT_BINDABLE,
    BinderReason.SECRET_NOT_FOUND,
    BinderReason.CONFIG_MAP_NOT_FOUND,
    BinderReason.WORKLOAD_NOT_FOUND,
}
_ERRORS_SHOWN = 5
_MAX_MESSAGE_LENGTH = 2000


class BindingError(Exception):
    """Why a binding is not ready. The message names objects, fields and keys, never a value."""

    def __init__(
        self, reason: BinderReason, message: str, missing: Reference | None = None
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.missing = missing


def not_found(reason: BinderReason, reference: Reference) -> BindingError:
    message = f"{reference} does not exist in the binding's namespace; create it"
    return BindingError(reason, message, reference)


def readiness(errors: Sequence[BindingError], *, bound: bool, following: bool) -> Readiness:
    """Folds the errors of a binding's service and workloads into one state."""
    if errors:
        worst = min(errors, key=lambda error: error.reason in _WAITING)
        messages = list(dict.fromkeys(map(str, [worst, *errors])))
        if len(messages) > _ERRORS_SHOWN:
            messages[_ERRORS_SHOWN:] = [f"and {len(messages) - _ERRORS_SHOWN} more"]
        state = State.NOT_READY if worst.reason in _WAITING else State.ERROR
        return Readiness(state, worst.reason, ". ".join(messages)[:_MAX_MESSAGE_LENGTH])
    if not bound:
        return Readiness(State.OK, BinderReason.NO_WORKLOADS, "the selector matches no workload")
    if not following:
        message = "bound once; edit the binding to bind it again"
        return Readiness(State.OK, BinderReason.BOUND_ONCE, message)
    return Readiness(State.OK)
