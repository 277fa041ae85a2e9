"""Each component's share of a stream that users' programs write, and which messages have to go.

NATS limits only a whole stream. So a component that is over its share loses its own oldest
messages, and a stream that is filling loses those of the components that hold most.
"""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from holdshort.contracts.streams import Stream

_COMPONENT_SHARE = 1 / 4
_HIGH_WATER, _LOW_WATER = 3 / 4, 1 / 2


class Held(NamedTuple):
    subject: str
    sequence: int
    weight: int
    is_spent: bool  # it says nothing any more, as a withdrawal does


class _Account:
    __slots__ = ("held", "weight")

    def __init__(self) -> None:
        self.held: OrderedDict[str, Held] = OrderedDict()  # the first is the next to go
        self.weight = 0


class Shares:
    def __init__(self, stream: Stream) -> None:
        self._capacity = stream.max_bytes
        # With this least weight, the one sum stands for the bytes and for the number of messages.
        self._least_weight = stream.max_bytes // stream.max_messages
        self._accounts: dict[str, _Account] = {}
        self._weight = 0

    def add(self, subject: str, sequence: int, size: int, is_spent: bool) -> list[Held]:
        """Returns the messages that its component has to give up for it."""
        weight = max(size, self._least_weight)
        if (replaced := self.remove(subject)) and not is_spent:
            weight = max(weight, replaced.weight)  # a late or malformed report leaves that in use
        account = self._accounts.setdefault(component_of(subject), _Account())
        account.held[subject] = Held(subject, sequence, weight, is_spent)
        account.held.move_to_end(subject, last=not is_spent)
        account.weight += weight
        self._weight += weight
        evicted = []
        while account.weight > self._capacity * _COMPONENT_SHARE:
            evicted.append(self._evict(account))
        return evicted

    def remove(self, subject: str) -> Held | None:
        account = self._accounts.get(component := component_of(subject))
        if account is None or (held := account.held.pop(subject, None)) is None:
            return None
        account.weight -= held.weight
        self._weight -= held.weight
        if not account.held:
            del self._accounts[component]
        return held

    def make_room(self, standing: Callable[[str], int]) -> Iterator[Held]:
        """Evicts from the components of the lowest standing, and of those from the largest.

        Messages may be added between two evictions.
        """
        if self._weight <= self._capacity * _HIGH_WATER:
            return
        order = [(standing(name), -one.weight, name) for name, one in self._accounts.items()]
        heapq.heapify(order)
        lowest = order[0][0]
        # A higher standing waits for the next call, which also ranks those that have come since.
        while order and order[0][0] == lowest and self._weight > self._capacity * _LOW_WATER:
            rank, _, name = heapq.heappop(order)
            if account := self._accounts.get(name):
                yield self._evict(account)
                heapq.heappush(order, (rank, -account.weight, name))

    def _evict(self, account: _Account) -> Held:
        held = self.remove(next(iter(account.held)))
        assert held
        return held


def component_of(subject: str) -> str:
    return subject.split(".", 2)[1]
