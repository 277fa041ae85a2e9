"""Follows a stream that users' programs write, and keeps each component within its share of it."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from holdshort.contracts.health import Readiness, Report, State
from holdshort.contracts.streams import Table
from holdshort.health_aggregator.core.shares import Held, Shares, component_of
from holdshort.runtime import jetstream
from holdshort.runtime.connection import Connection
from holdshort.runtime.feed import Change, Follower, Pacer
from holdshort.runtime.jetstream import Entry

K = TypeVar("K")
V = TypeVar("V", bound=Report | Readiness)

_PAUSE_SECONDS = 0.25
_REMOVALS = 256
_OVERHEAD_BYTES = 64  # what NATS counts for a message beside its subject and body


class PublicFollower(Follower[K, V]):
    """A message whose subject `admits` refuses is removed unread.

    `on_loss` is called with a component that loses a report which still counted.
    """

    def __init__(
        self,
        table: Table[K, V],
        handler: Callable[[Change[K, V]], object],
        admits: Callable[[str], bool],
        on_loss: Callable[[str], object] = lambda _: None,
    ) -> None:
        super().__init__(table, handler, keep_absent=True)
        self._admits = admits
        self._on_loss = on_loss
        self._shares = Shares(table.stream)
        self._unwanted: list[int] = []
        self._is_withdrawal = False

    def begin_replay(self, new_epoch: bool) -> None:
        super().begin_replay(new_epoch)
        self._shares, self._unwanted = Shares(self.table.stream), []

    def receive(self, entry: Entry) -> None:
        subject = entry.subject
        if not self._admits(subject):
            self._shares.remove(subject)
            self._unwanted.append(entry.sequence)
            return
        self._is_withdrawal = False
        super().receive(entry)
        size = len(subject) + len(entry.data) + _OVERHEAD_BYTES
        size += sum(len(name) + len(value) for name, value in entry.headers.items())
        is_spent = self._is_withdrawal or subject not in self._sequences
        for held in self._shares.add(subject, entry.sequence, size, is_spent):
            self._evict(held)

    def evict_all(self, prefix: str) -> None:
        for subject in [one for one in self._sequences if one.startswith(prefix)]:
            if held := self._shares.remove(subject):
                self._unwanted.append(held.sequence)
            self.drop(subject)

    async def keep_room(self, connection: Connection, standing: Callable[[str], int]) -> None:
        async def remove_unwanted() -> None:
            unwanted, self._unwanted = self._unwanted, []
            await jetstream.remove(connection, self.table.stream, unwanted)

        while True:
            pacer = Pacer()
            for held in self._shares.make_room(standing):
                self._evict(held)
                await (remove_unwanted() if len(self._unwanted) >= _REMOVALS else pacer.pause())
            await remove_unwanted()
            await asyncio.sleep(_PAUSE_SECONDS)

    def _evict(self, held: Held) -> None:
        self._unwanted.append(held.sequence)
        if held.subject in self._sequences:
            self.drop(held.subject)
        if not held.is_spent:
            self._on_loss(component_of(held.subject))

    def _forget(self, subject: str) -> None:
        super()._forget(subject)
        self._shares.remove(subject)

    def _dispatch(self, change: Change[K, V]) -> None:
        self._is_withdrawal = change.value is None or change.value.state is State.GONE
        super()._dispatch(change)
