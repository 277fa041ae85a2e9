"""The events that wait for intake, queued by namespace, so that a flood delays only its own."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from holdshort.admission.batches import batch_of, is_commit
from holdshort.intake.core.changes import Change

# A namespace keeps its place in the log's order until its waiting events have taken this long.
SLICE_SECONDS = 0.1


@dataclass(slots=True)
class Waiting:
    change: Change
    namespaces: tuple[str, ...]  # whose queues it is in
    heads: int = 0  # how many of those it has come to the head of


@dataclass(slots=True)
class _Queue:
    waiting: deque[Waiting] = field(default_factory=deque)
    size: int = 0
    shared: int = 0  # how many of them are in other namespaces' queues too
    paused: Waiting | None = None
    spent: float = 0  # seconds, since it was last empty


class Backlog:
    """A namespace's events keep their order. So does a commit, in each namespace of its batch."""

    def __init__(self, first: int = 0) -> None:
        """The event `first` goes before all others, once it can."""
        self.size = 0
        self.first = first
        self._queues: dict[str, _Queue] = defaultdict(_Queue)
        self._due: list[tuple[int, int, Waiting]] = []  # a heap, by slices spent and by revision
        self._members: dict[str, Counter[str]] = defaultdict(Counter)  # by batch and namespace

    def __bool__(self) -> bool:
        return bool(self._queues)

    def size_of(self, namespace: str) -> int:
        return queue.size if (queue := self._queues.get(namespace)) else 0

    def heads(self) -> dict[str, Change]:
        """The first event that each namespace waits for."""
        return {namespace: queue.waiting[0].change for namespace, queue in self._queues.items()}

    def add(self, change: Change, batch_namespaces: Iterable[str] = ()) -> None:
        """A commit is given the namespaces of its batch's members that have left the backlog."""
        namespace, batch = change.key.namespace, batch_of(change)
        namespaces = {namespace}
        if batch:
            self._members[batch][namespace] += 1
            if is_commit(change):
                namespaces.update(self._members[batch], batch_namespaces)
        waiting = Waiting(change, tuple(namespaces))
        self.size += change.size
        self._queues[namespace].size += change.size
        for queue in [self._queues[one] for one in namespaces]:
            queue.waiting.append(waiting)
            queue.shared += len(namespaces) > 1
            if len(queue.waiting) == 1:
                self._reach_head(waiting)
        if len(namespaces) > 1:
            for one in namespaces:
                self.wake(one)

    def next(self) -> Change | None:
        return self._due[0][2].change if self._due else None

    def set_aside(self) -> Waiting:
        """The next event and all behind it wait until it goes to `resume`, `pause` or `done`."""
        return heapq.heappop(self._due)[2]

    def resume(self, waiting: Waiting) -> None:
        revision = waiting.change.sequence
        spent = min(self._queues[namespace].spent for namespace in waiting.namespaces)
        slices = -1 if revision == self.first else int(spent / SLICE_SECONDS)
        heapq.heappush(self._due, (slices, revision, waiting))

    def pause(self, waiting: Waiting) -> bool:
        """Keeps an event that was set aside until `wake`, unless another namespace waits for it."""
        queue = self._queues[waiting.change.key.namespace]
        if not queue.shared:
            queue.paused = waiting
        return not queue.shared

    def wake(self, namespace: str) -> None:
        if (queue := self._queues.get(namespace)) and (waiting := queue.paused):
            queue.paused = None
            self.resume(waiting)

    def done(self, waiting: Waiting, seconds: float) -> bool:
        """Removes an event that was set aside. Returns whether a namespace has none left now."""
        change, has_emptied = waiting.change, False
        self.size -= change.size
        self._queues[change.key.namespace].size -= change.size
        if batch := batch_of(change):
            self._forget_member(batch, change.key.namespace)
        for namespace in waiting.namespaces:
            queue = self._queues[namespace]
            queue.waiting.popleft()
            queue.shared -= len(waiting.namespaces) > 1
            queue.spent += seconds
            if queue.waiting:
                self._reach_head(queue.waiting[0])
            else:
                del self._queues[namespace]
                has_emptied = True
        return has_emptied

    def _reach_head(self, waiting: Waiting) -> None:
        waiting.heads += 1
        if waiting.heads == len(waiting.namespaces):
            self.resume(waiting)

    def _forget_member(self, batch: str, namespace: str) -> None:
        members = self._members[batch]
        members[namespace] -= 1
        if not members[namespace]:
            del members[namespace]
        if not members:
            del self._members[batch]
