"""Every resource's words and verdict. A change costs a look at it and at what depends on it."""

import functools
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from holdshort.contracts.health import (
    MAX_MESSAGE_LENGTH,
    MAX_REASON_LENGTH,
    Cause,
    Dependency,
    Readiness,
    Role,
    State,
    clip,
    component_key,
)
from holdshort.contracts.keys import MAX_KEY_LENGTH, Instance, Key, ReportKey
from holdshort.health_aggregator.core.causes import Judgement, Lookup, is_component, judge
from holdshort.health_aggregator.core.folding import Finding, Word, fold
from holdshort.health_aggregator.core.roster import Roster
from holdshort.health_aggregator.core.status import Status

MAX_GRAVES = 10_000
MAX_TRANSITIONS = 10_000
_MAX_NAME_LENGTH = 253

Trace = str | None
_Trouble = tuple[Status, Key | None, Cause | None]


class Record(Struct, gc=False):
    key: Key
    words: tuple[Word, ...] = ()
    judgement: Judgement | None = None  # None until it is first settled, and while it is gone
    since: float = 0


class Transition(NamedTuple):
    key: Key
    judgement: Judgement
    at: float


class Resources:
    def __init__(self, roster: Roster) -> None:
        self.records: dict[Key, Record] = {}
        self.unsettled: OrderedDict[Key, Trace] = OrderedDict()
        self.transitions: deque[Transition] = deque(maxlen=MAX_TRANSITIONS)
        self.generation = 0  # counts the transitions
        self.states: Counter[State] = Counter()
        self.roots: Counter[Key] = Counter()  # how many resources each root cause holds back
        self.unready_by_tag: defaultdict[str, set[Key]] = defaultdict(set)
        self._roster = roster
        self._graves: OrderedDict[Key, Word] = OrderedDict()
        self._dependents: dict[Key, set[Key]] = {}
        self._speakers: dict[Instance, Instance] = {}

    # Changes

    def hear(self, claim: ReportKey, said: Readiness, trace: Trace = None) -> None:
        if said.state is State.GONE:
            self.retract(claim, said, trace)
            return
        record = self.records.get(claim.resource)
        if record is None:
            key = _shared_key(claim.resource)
            record = self.records[key] = Record(key)
        speaker = self._speakers.setdefault(claim.instance, claim.instance)
        grave = self._graves.get(record.key)
        if grave and said.owner and (speaker == grave.speaker or _after(said, grave)):
            del self._graves[record.key]
        if said.owner:  # if the owner was quicker, its word is further along the same trace
            trace = self.unsettled.get(record.key) or trace
        word = _word(speaker, said)
        words = [held for held in record.words if held.speaker != speaker]
        self._rewrite(record, sorted([*words, word], key=lambda held: held.speaker), trace)

    def is_late(self, claim: ReportKey, said: Readiness) -> bool:
        """Whether the speaker has already spoken of the accepted revision, and this is older."""
        record = self.records.get(claim.resource)
        if record is None or said.owner or not said.revision:
            return False
        accepted = {word.active_revision for word in record.words if word.said.owner}
        return any(
            word.speaker == claim.instance and word.seen in accepted and said.revision < word.seen
            for word in record.words
        )

    def retract(
        self, claim: ReportKey, farewell: Readiness | None = None, trace: Trace = None
    ) -> None:
        key = claim.resource
        if farewell and farewell.owner and farewell.revision:
            self._graves.pop(key, None)
            self._graves[key] = _word(claim.instance, replace(farewell, state=State.GONE))
            if len(self._graves) > MAX_GRAVES:
                self._graves.popitem(last=False)
            self.records.setdefault(key, Record(key))
        if record := self.records.get(key):
            self._rewrite(record, [w for w in record.words if w.speaker != claim.instance], trace)

    def forget(self, instance: Instance) -> None:
        for key in self.spoken_of(instance):
            self.retract(ReportKey(instance, key))
        self._speakers.pop(instance, None)

    def touch(self, start: Key, trace: Trace = None) -> None:
        """Marks a resource or component, and all that depends on it, for another look."""
        reached, seen = [start], {start}
        for key in reached:
            if key in self.records:
                self.unsettled[key] = trace or self.unsettled.get(key)
            if dependents := self._dependents.get(key):
                reached += dependents - seen
                seen |= dependents

    def settle(self, now: float, limit: int) -> Iterator[tuple[Transition, Trace]]:
        """Looks at up to `limit` marked resources, and yields those whose verdict has changed."""
        find = self.lookup()
        for _ in range(min(limit, len(self.unsettled))):
            key, trace = self.unsettled.popitem(last=False)
            record, judgement = self.records[key], judge(key, find)
            exists = judgement.status.state is not State.GONE
            if not record.words:
                del self.records[key]
            if judgement == record.judgement or not (
                exists or record.judgement or key in self._graves
            ):
                continue
            self._tally(key, record.judgement, -1)
            record.judgement, record.since = _shared(judgement) if exists else None, now
            self._tally(key, record.judgement, +1)
            self.transitions.append(transition := Transition(key, judgement, now))
            self.generation += 1
            yield transition, trace

    # Questions

    def current(self, key: Key, now: float) -> Transition:
        """True now, even if the resource still waits to be settled."""
        judgement, record = judge(key, self.lookup()), self.records.get(key)
        is_settled = record is not None and record.judgement == judgement
        return Transition(key, judgement, record.since if record and is_settled else now)

    def spoken_of(self, instance: Instance) -> list[Key]:
        keys = self._dependents.get(component_key(instance.component), ())
        return [k for k in keys if any(word.speaker == instance for word in self.records[k].words)]

    def lookup(self) -> Lookup:
        """Finds each resource once, so it is good only until the next change."""
        found: dict[Key, Finding] = {}

        def find(key: Key) -> Finding:
            if (finding := found.get(key)) is None:
                finding = found[key] = self._find(key)
            return finding

        return find

    def _find(self, key: Key) -> Finding:
        if is_component(key):
            return Finding(self._roster.status(key.name))
        record = self.records.get(key)
        return fold(record.words if record else (), self._graves.get(key), self._roster)

    # Indexes

    def _rewrite(self, record: Record, words: Iterable[Word], trace: Trace) -> None:
        before = _inputs(record.words)
        record.words = tuple(words)
        after = _inputs(record.words)
        for key in before - after:
            self._dependents[key].remove(record.key)
            if not self._dependents[key]:
                del self._dependents[key]
        for key in after - before:
            self._dependents.setdefault(key, set()).add(record.key)
        self.touch(record.key, trace)

    def _tally(self, key: Key, judgement: Judgement | None, step: int) -> None:
        if judgement is None:
            return
        status = judgement.status
        self.states[status.state] += step
        if status.state is not State.OK:
            root = judgement.root or key
            self.roots[root] += step
            if not self.roots[root]:
                del self.roots[root]
        for tag in () if status.ready else judgement.tags:
            (self.unready_by_tag[tag].add if step > 0 else self.unready_by_tag[tag].discard)(key)


def _after(said: Readiness, grave: Word) -> bool:
    return (said.revision or 0) > grave.seen


def _inputs(words: Iterable[Word]) -> set[Key]:
    """The resources and components whose changes can change what these words come to."""
    keys = set()
    for word in words:
        keys.add(component_key(word.speaker.component))
        if word.said.owner:
            keys.add(component_key(word.said.owner))
        keys.update(needed.key for needed in word.said.depends_on if needed.role is not Role.USES)
    return keys


# The same few kinds, namespaces and reasons come with every event; one copy of each is enough.


def _shared_key(key: Key) -> Key:
    return Key(sys.intern(key.kind), sys.intern(key.namespace), key.name)


def _shared(judgement: Judgement) -> Judgement:
    status, root, cause = _first_equal((judgement.status, judgement.root, judgement.cause))
    return replace(judgement, status=status, root=root, cause=cause)


@functools.lru_cache(1024)
def _first_equal(trouble: _Trouble) -> _Trouble:
    return trouble


def _one_copy(text: str | None, length: int) -> str | None:
    return text and sys.intern(str(clip(text, length)))


def _word(speaker: Instance, said: Readiness) -> Word:
    revision, active = said.revision, said.active_revision
    rest = _compact(replace(said, revision=None, active_revision=None))
    return Word(speaker, revision, revision if active == revision else active, rest)


@functools.lru_cache(1024)
def _compact(said: Readiness) -> Readiness:
    return replace(
        said,
        reason=_one_copy(said.reason, MAX_REASON_LENGTH),
        message=clip(said.message, MAX_MESSAGE_LENGTH),
        kind=_one_copy(said.kind, _MAX_NAME_LENGTH),
        owner=_one_copy(said.owner, _MAX_NAME_LENGTH),
        depends_on=tuple(map(_compact_dependency, said.depends_on)),
    )


@functools.lru_cache(1024)
def _compact_dependency(dependency: Dependency) -> Dependency:
    key = dependency.key
    key = component_key(key.name) if is_component(key) else key
    # No key is this long, and as a root cause it has to fit in the overall verdict.
    parts = key.kind, key.namespace, key.name
    kind, namespace, name = (sys.intern(part[:MAX_KEY_LENGTH]) for part in parts)
    return Dependency(kind, namespace, name, dependency.role)
