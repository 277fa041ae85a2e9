"""What stands between a resource and `ok`."""

from collections.abc import Iterable

from msgspec import Struct

from holdshort.contracts.health import State
from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.xds import XdsReason

_WORST_FIRST = (State.ERROR, State.NOT_READY, State.WARN)


class Trouble(Struct, frozen=True):
    state: State
    reason: XdsReason
    message: str
    cause: Key | None = None


def worst(troubles: Iterable[Trouble | None]) -> Trouble | None:
    """Of equally bad ones, the first."""
    return min(filter(None, troubles), key=lambda t: _WORST_FIRST.index(t.state), default=None)
