"""A state with its explanation, and the limits on what a speaker can make us hold."""

from typing import Self

from msgspec import Struct

from holdshort.contracts.health import State
from holdshort.contracts.reasons.health import HealthReason

MAX_REASON_LENGTH = 64
MAX_MESSAGE_LENGTH = 1024

SEVERITY = {State.OK: 0, State.WARN: 1, State.GONE: 2, State.NOT_READY: 3, State.ERROR: 4}


class Status(Struct, frozen=True, gc=False):
    state: State
    reason: str | None = None
    message: str | None = None

    @classmethod
    def said(cls, speaker: object, state: State, reason: str | None, message: str | None) -> Self:
        """What a speaker said, cut to size. Every state but `ok` gets a reason and a message."""
        if state is not State.OK:
            reason = reason or HealthReason.REPORTED
            message = message or f"{speaker} says {state} and gives no message; see its log"
        return cls(state, clip(reason, MAX_REASON_LENGTH), clip(message, MAX_MESSAGE_LENGTH))

    @property
    def ready(self) -> bool:
        return self.state.ready


OK = Status(State.OK)


def clip(text: str | None, length: int) -> str | None:
    return text if text is None or len(text) <= length else text[: length - 1] + "…"
