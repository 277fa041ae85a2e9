"""Events that found no room in the backlog, until they are rejected."""

import math
from typing import NamedTuple

from holdshort.contracts.keys import Key
from holdshort.contracts.streams import MIB
from holdshort.intake.core import reading
from holdshort.intake.core.changes import Change

_EVERY_SECONDS = 1
_MOST_BYTES = 4 * MIB  # they leave the log only once they are rejected
_MOST_RESOURCES = 256


class Refused(NamedTuple):
    change: Change
    message: str
    may_hold_a_secret: bool


class Overflow:
    """They are rejected together, so that a flood of edits costs one write for each resource."""

    def __init__(self) -> None:
        self.firsts: dict[str, int] = {}  # each namespace's first revision
        self._events: list[Refused] = []
        self._resources: set[Key] = set()
        self._size = 0
        self._due_at = -math.inf

    def add(self, change: Change, message: str) -> None:
        is_secret = reading.may_hold_a_secret(change.key, change.data)
        self._events.append(Refused(change, message, is_secret))
        self.firsts.setdefault(change.key.namespace, change.sequence)
        self._resources.add(change.key)
        self._size += change.size
        if is_secret or self._size >= _MOST_BYTES or len(self._resources) >= _MOST_RESOURCES:
            self._due_at = -math.inf

    def is_due(self, now: float) -> bool:
        return bool(self._events) and now >= self._due_at

    def precedes(self, change: Change) -> bool:
        return self.firsts.get(change.key.namespace, math.inf) < change.sequence

    def take(self, now: float) -> list[Refused]:
        events = self._events
        self.firsts, self._events, self._resources, self._size = {}, [], set(), 0
        self._due_at = now + _EVERY_SECONDS
        return events
