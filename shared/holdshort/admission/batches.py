"""Batches: events that take effect together at their commit, or not at all."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

from holdshort.admission.events import is_malformed, is_plain_deletion
from holdshort.admission.headers import header
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import BATCHED, BATCHED_TOKENS
from holdshort.contracts.records import Checkpoint
from holdshort.contracts.subjects import BATCH_HEADER, COMMIT_HEADER, SOURCE_HEADER

# The checkpoint names each open batch, and has to fit in a message.
MAX_OPEN = 4096
MAX_OPEN_IN_A_NAMESPACE = 64

_LONGEST_DELETION = 64
_ID = re.compile(r"[-A-Za-z0-9_]{1,64}")


class Event(Protocol):
    @property
    def sequence(self) -> int: ...
    @property
    def stored_at(self) -> float: ...
    @property
    def data(self) -> bytes: ...
    @property
    def headers(self) -> Mapping[str, str]: ...


E = TypeVar("E", bound=Event)


class Due(NamedTuple, Generic[E]):
    """An event whose turn it is to be admitted. With a `refusal`, it is rejected unread."""

    key: Key
    event: E
    refusal: str | None = None
    abandoned: bool = False  # with its batch, through no fault of its own


@dataclass
class _Batch(Generic[E]):
    opened_in: str  # the namespace whose limit it counts against
    namespaces: set[str] = field(default_factory=set)
    members: list[Due[E]] = field(default_factory=list)
    overtaken: set[int] = field(default_factory=set)  # revisions of resources deleted since


def batch_of(event: Event) -> str | None:
    return header(event.headers, BATCH_HEADER)


def _source(event: Event) -> str | None:
    return header(event.headers, SOURCE_HEADER)


def is_commit(event: Event) -> bool:
    return header(event.headers, COMMIT_HEADER) is not None


def may_be_batched(key: Key) -> bool:
    """A malformed subject closes nothing, so its batch must fail by its count and open nothing."""
    return key.kind in BATCHED_TOKENS and not is_malformed(key)


def deletions_first(members: list[Due[E]]) -> list[Due[E]]:
    """So that what a batch removes makes room for what it adds, as when a route is renamed."""
    events = Counter(member.key for member in members)

    def makes_room(member: Due[E]) -> bool:
        data, headers = member.event.data, member.event.headers
        is_short = 0 < len(data) <= _LONGEST_DELETION  # a long event may be slow to read
        return events[member.key] == 1 and is_short and is_plain_deletion(data, headers)

    return sorted(members, key=makes_room, reverse=True)


class Batches(Generic[E]):
    """Takes each namespace's events in order, and a commit after all of its members.

    An open batch holds back nothing but its own.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        """The events are to begin after `checkpoint.read_after`."""
        self._checkpoint = checkpoint
        self._open: dict[str, _Batch[E]] = {}  # oldest first
        self._namespaces: Counter[str] = Counter()
        self._involved: Counter[str] = Counter()
        self._waiting: dict[Key, dict[int, _Batch[E]]] = defaultdict(dict)

    @property
    def waiting(self) -> set[Key]:
        """The resources that have an event in an open batch."""
        return set(self._waiting)

    @property
    def firsts(self) -> dict[str, int]:
        """The first revision of each open batch."""
        return {name: batch.members[0].event.sequence for name, batch in self._open.items()}

    def namespaces(self, name: str | None) -> set[str]:
        """Those in which a batch has members so far."""
        return batch.namespaces if (batch := self._open.get(name or "")) else set()

    def involves(self, namespace: str) -> bool:
        """Whether an open batch has a member in the namespace."""
        return namespace in self._involved

    def take(self, key: Key, event: E) -> list[Due[E]]:
        name = batch_of(event)
        if self._checkpoint.covers(key.namespace, event.sequence):
            self._recall(key, event, name)
            return []
        if name is None and not is_commit(event):
            self._overtake(key, event)
            return [Due(key, event)]
        if refusal := self._refusal(key, name or ""):
            return [Due(key, event, f"{BATCH_HEADER}: {refusal}")]
        assert name is not None
        self._add(name, key, event)
        return self._commit(name, event) if is_commit(event) else []

    def expire(self, begun_before: float) -> list[Due[E]]:
        """Gives up the batches whose first event was stored before that time."""
        late = (n for n, b in self._open.items() if b.members[0].event.stored_at < begun_before)
        return [due for name in list(late) for due in self._abandon(name, "was never committed")]

    def has_expired(self, begun_before: float) -> bool:
        oldest = next(iter(self._open.values()), None)
        return oldest is not None and oldest.members[0].event.stored_at < begun_before

    def _recall(self, key: Key, event: E, name: str | None) -> None:
        """Of what was read before the checkpoint, only open batches are still to be admitted."""
        first = self._checkpoint.batches.get(name or "")
        if name and first and first <= event.sequence and may_be_batched(key):
            self._add(name, key, event)
        else:
            self._overtake(key, event)

    def _refusal(self, key: Key, name: str) -> str | None:
        if not _ID.fullmatch(name):
            return "must be 1 to 64 letters, digits, '-' and '_'"
        if key.kind not in BATCHED_TOKENS:
            return f"a batch holds only the kinds {', '.join(kind.name for kind in BATCHED)}"
        if is_malformed(key):
            return "a batch takes no event on a malformed subject"
        is_full = self._namespaces[key.namespace] >= MAX_OPEN_IN_A_NAMESPACE
        if name not in self._open and (is_full or len(self._open) >= MAX_OPEN):
            return "too many batches are open; commit them, or wait until they expire"
        return None

    def _add(self, name: str, key: Key, event: E) -> None:
        if name not in self._open:
            self._open[name] = _Batch(key.namespace)
            self._namespaces[key.namespace] += 1
        batch = self._waiting[key][event.sequence] = self._open[name]
        bisect.insort(batch.members, Due(key, event), key=lambda due: due.event.sequence)
        if key.namespace not in batch.namespaces:
            batch.namespaces.add(key.namespace)
            self._involved[key.namespace] += 1

    def _overtake(self, key: Key, event: Event) -> None:
        """A deletion leaves no revision that would keep an earlier event from undoing it."""
        if key in self._waiting and is_plain_deletion(event.data, event.headers):
            for revision, batch in self._waiting[key].items():
                # Nobody may take a member out of the batch of a source that they are not.
                if revision < event.sequence and _source(event) == _source(batch.members[0].event):
                    batch.overtaken.add(revision)

    def _commit(self, name: str, event: Event) -> list[Due[E]]:
        count = len(self._open[name].members)
        if header(event.headers, COMMIT_HEADER) != str(count):
            return self._abandon(name, f"has {count} events, and {COMMIT_HEADER} differs")
        members = list(self._close(name))
        for member in members:
            self._overtake(member.key, member.event)
        return members

    def _abandon(self, name: str, why: str) -> list[Due[E]]:
        refusal = f"its batch {why}, so none of that took effect; apply or delete it all again"
        return [Due(member.key, member.event, refusal, True) for member in self._close(name)]

    def _close(self, name: str) -> Iterator[Due[E]]:
        batch = self._open.pop(name)
        self._namespaces -= Counter([batch.opened_in])
        self._involved -= Counter(batch.namespaces)
        for member in batch.members:
            del self._waiting[member.key][member.event.sequence]
            if not self._waiting[member.key]:
                del self._waiting[member.key]
            if member.event.sequence not in batch.overtaken:
                yield member
