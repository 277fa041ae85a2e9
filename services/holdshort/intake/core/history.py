"""Decides which events leave the log, so that churn costs nobody else their history."""

from array import array
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.core import ENDPOINT_SLICE, ENDPOINTS

_ENDPOINT_KINDS = frozenset({ENDPOINT_SLICE.token, ENDPOINTS.token})
_ENDPOINTS_SHARE = 1 / 8


class _Group(NamedTuple):
    namespace: str
    of_endpoints: bool


@dataclass(slots=True)
class _Events:
    """Oldest first. A full log has some 300,000 events, so they are not objects."""

    sequences: "array[int]" = field(default_factory=lambda: array("Q"))
    sizes: "array[int]" = field(default_factory=lambda: array("I"))
    size: int = 0

    def append(self, sequence: int, size: int) -> None:
        self.sequences.append(sequence)
        self.sizes.append(size)
        self.size += size

    def extend(self, later: "_Events") -> None:
        self.sequences += later.sequences
        self.sizes += later.sizes
        self.size += later.size


class History:
    """The log's events in groups: each namespace has one for its endpoints, and one for others."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0  # of those that may be removed
        self.all_needed = 0  # and of the others
        self._groups: dict[_Group, _Events] = defaultdict(_Events)
        # By namespace and group: those that intake would read again after a crash.
        self._needed: dict[str, dict[_Group, _Events]] = {}

    def note(self, key: Key, sequence: int, size: int) -> None:
        group = _Group(key.namespace, key.kind in _ENDPOINT_KINDS)
        groups = self._needed.setdefault(key.namespace, defaultdict(_Events))
        groups[group].append(sequence, size)
        self.all_needed += size

    def needed_size(self, namespace: str) -> int:
        return sum(events.size for events in self._needed.get(namespace, {}).values())

    def release(self, is_needed: Callable[[str], bool]) -> None:
        """What was noted may now be removed, except in the namespaces that are still needed."""
        for namespace in [one for one in self._needed if not is_needed(one)]:
            for group, events in self._needed.pop(namespace).items():
                self._groups[group].extend(events)
                self.size += events.size
                self.all_needed -= events.size

    def begin_with(self, earlier: "History") -> None:
        for group, events in earlier._groups.items():
            events.extend(self._groups.get(group, _Events()))
            self._groups[group] = events
        self.size += earlier.size

    def take_oldest(self, most: int, down_to: int) -> list[int]:
        """Of the largest group, and of endpoints for as long as those are over their share."""
        sizes = {group: events.size for group, events in self._groups.items()}
        endpoints = {group: size for group, size in sizes.items() if group.of_endpoints}
        if sum(endpoints.values()) > self.limit * _ENDPOINTS_SHARE:
            sizes = endpoints
        events = self._groups[group := max(sizes, key=sizes.__getitem__)]
        wanted, count, size = min(events.size // 8, self.size - down_to), 0, 0
        while size <= wanted and count < min(most, len(events.sizes)):
            size += events.sizes[count]
            count += 1
        taken = events.sequences[:count].tolist()
        del events.sequences[:count], events.sizes[:count]
        events.size -= size
        self.size -= size
        if not events.sizes:
            del self._groups[group]
        return taken
