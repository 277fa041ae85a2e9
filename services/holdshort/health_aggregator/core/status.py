"""A health state with its reason and message."""

from typing import Self

from msgspec import Struct

from holdshort.contracts.health import MAX_MESSAGE_LENGTH, MAX_REASON_LENGTH, State, clip
from holdshort.contracts.reasons.health import HealthReason


class Status(Struct, frozen=True, gc=False):
    state: State
    reason: str | None = None
    message: str | None = None

    @classmethod
    def reported(
        cls, reporter: object, state: State, reason: str | None, message: str | None
    ) -> Self:
        """Clips a reported status. Every state but `ok` gets a reason and a message."""
        if state is not State.OK:
            reason = reason or HealthReason.REPORTED
            message = message or f"{reporter} says {state} and gives no message; see its log"
        return cls(state, clip(reason, MAX_REASON_LENGTH), clip(message, MAX_MESSAGE_LENGTH))

    @property
    def ready(self) -> bool:
        return self.state.ready


OK = Status(State.OK)
