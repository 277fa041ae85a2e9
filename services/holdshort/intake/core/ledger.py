"""What intake remembers of each resource, and the revisions that it stamps on them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from holdshort.admission.enforcement import unenforced
from holdshort.admission.events import is_malformed
from holdshort.admission.ownership import USER, Author
from holdshort.contracts.components import Component
from holdshort.contracts.health import Condition, ConditionType, Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import KINDS, RANKED_BY_AGE, ROUTE_KINDS, kind_name
from holdshort.contracts.reasons.intake import IntakeReason
from holdshort.contracts.records import Accepted, Closure, Rejection, Unenforced, Unread
from holdshort.intake.core import closures
from holdshort.intake.core.changes import Change
from holdshort.intake.core.reading import Document

# What a verdict calls a malformed subject. It is no kind, so no command takes it for a resource.
SUBJECT = "Subject"

_BEFORE_A_CLOSURE = 550  # characters, so that a verdict does not cut off what is closed
_UNREAD = Unread()


class Refusal(NamedTuple):
    """Why an event is rejected."""

    message: str
    change: Change | None = None  # the event, if what it was to protect is to be closed
    reason: IntakeReason = IntakeReason.INVALID
    expires: bool = False


@dataclass
class Ledger:
    """A revision can come after a later one's rejection, or after another namespace's later one."""

    accepted: dict[Key, Accepted[Unread]] = field(default_factory=dict)
    rejections: dict[Key, Rejection] = field(default_factory=dict)
    rules_mark: int = 0  # rises with each input of the rules-compiler, to its revision at least
    unenforced: dict[Key, Unenforced] = field(default_factory=dict)
    now: float = 0  # when the newest event was stored

    def __post_init__(self) -> None:
        self._policies = {key for key in self.accepted if _is_policy(key)}
        # A crash can come between storing a resource, and storing the mark or ending a rejection.
        marks = (r.rules_mark or r.revision for k, r in self.accepted.items() if _feeds_rules(k))
        self.rules_mark = max(self.rules_mark, max(marks, default=0))
        self.rejections = {k: r for k, r in self.rejections.items() if r.revision > self.active(k)}
        own = (record.age for record in self.accepted.values() if not record.origin)
        self._youngest = max(own, default=0)

    def resources(self) -> set[Key]:
        return self.accepted.keys() | self.rejections.keys()

    def active(self, key: Key) -> int:
        """The accepted revision, or 0."""
        return record.revision if (record := self.accepted.get(key)) else 0

    def newest(self, key: Key) -> int:
        return rejection.revision if (rejection := self.rejections.get(key)) else self.active(key)

    def owner(self, key: Key) -> str | None:
        record = self.accepted.get(key) or self.rejections.get(key)
        return record.source if record else None

    def is_stranger(self, key: Key, author: Author) -> bool:
        """Whether the name is another's. A rejection holds it too if it is a source's, which
        would contest it anyway, or if it closes requests, which only its author may open."""
        if record := self.accepted.get(key):
            return record.source != author.source
        held = self._anothers_rejection(key, author)
        return bool(held and (held.source or held.closure or held.tls_targets))

    def accept(
        self,
        key: Key,
        document: Document,
        revision: int,
        committed_at: int = 0,
        author: Author = USER,
    ) -> Accepted[Raw]:
        earlier = self.accepted.get(key)
        is_late = _feeds_rules(key) and revision <= self.rules_mark
        self._note_change(key, revision, committed_at)
        if _is_policy(key):
            self._policies.add(key)
        if notice := unenforced(key, document.json):
            self.unenforced[key] = notice
        # Where there is no policy, nothing needs to wait for the rules-compiler.
        stamp = self.rules_mark if self._policies else 0
        if earlier and _feeds_rules(key):
            stamp = earlier.rules_revision  # a Service waits for its rules once, when it is new
        created = earlier.created if earlier else revision
        created_at = 0
        if key.kind in RANKED_BY_AGE:
            created_at = author.created_at or (earlier.created_at if earlier else self._next_age())
        record = Accepted(
            document.kind, revision, created, stamp, Raw(document.json), author.origin, created_at
        )
        if is_late:
            record = replace(record, rules_mark=self.rules_mark)
        self.accepted[key] = without_document(record)
        return record

    def rejection(
        self, key: Key, revision: int, refusal: Refusal, author: Author = USER
    ) -> Rejection | None:
        """What is to stand for the resource now, or None if that does not change.

        What is closed stays so, unless the event names other requests to close.
        """
        if revision <= self.newest(key):
            # A later event that was refused unread has overtaken it, and closed nothing.
            later = self.rejections.get(key)
            is_overtaken = (
                later and later.reason is IntakeReason.QUOTA_EXCEEDED and not later.closure
            )
            if later and is_overtaken and not self.is_stranger(key, author):
                return replace(later, closure=self._closure(key, refusal, author))
            return None
        if self.is_stranger(key, author):
            if standing := self._anothers_rejection(key, author):
                # A user may be waiting for a verdict on this revision.
                return None if author.source else replace(standing, revision=revision)
            # A source ends its rejection by deleting its copy. A user has no way to.
            if not author.source:
                refusal = refusal._replace(change=None, expires=True)
        known = self.accepted.get(key)
        kind = known.kind if known else kind_name(key.kind)
        closure = self._closure(key, refusal, author)
        expires = refusal.expires and (key not in self.rejections or self.expires(key))
        return Rejection(
            kind,
            revision,
            refusal.message,
            closure,
            expires,
            author.origin,
            refusal.reason,
            self._tls_targets(key, refusal),
        )

    def expires(self, key: Key) -> bool:
        """Whether it has a rejection that time alone ends."""
        return key in self.rejections and (self.rejections[key].expires or is_malformed(key))

    def expire_rejection(self, key: Key) -> Readiness:
        """Ends a rejection, and returns the readiness that is left."""
        revision = self.rejections.pop(key).revision
        return self.readiness(key) if key in self.accepted else self._tombstone(key, revision, None)

    def delete(self, key: Key, revision: int, committed_at: int = 0) -> Readiness:
        """Returns the resource's last readiness."""
        record = self.accepted.pop(key, None)
        self._policies.discard(key)
        self._note_change(key, revision, committed_at)
        return self._tombstone(key, revision, record.kind if record else None)

    def _tombstone(self, key: Key, revision: int, kind: str | None) -> Readiness:
        kind = kind or (SUBJECT if is_malformed(key) else None)
        return Readiness(
            State.GONE, IntakeReason.DELETED, "deleted", revision, kind=kind, owner=_owner(key)
        )

    def readiness(self, key: Key) -> Readiness:
        """`active_revision` is the accepted revision, which the kind's owner should be on."""
        record, rejection = self.accepted.get(key), self.rejections.get(key)
        newest = rejection or self.accepted[key]
        readiness = Readiness(
            State.OK,
            revision=newest.revision,
            active_revision=record.revision if record else None,
            kind=newest.kind,
            source=(record or newest).source,
            owner=_owner(key),
        )
        if rejection and is_malformed(key):
            message = (
                f"the subject apply.{key} names no resource, so its event changed nothing, "
                f"and this verdict expires by itself: {rejection.message}"
            )
            reason = IntakeReason.MALFORMED_SUBJECT
            return replace(
                readiness, state=State.ERROR, reason=reason, message=message, kind=SUBJECT
            )
        if rejection:
            state = State.WARN if record else State.ERROR
            message = rejection.message
            if rejection.closure:
                closed = closures.summary(rejection.closure)
                status = ROUTE_KINDS[key.kind].protocol.failure_status
                meanwhile = f"{closed} answers {status}, where no other route outranks it"
                meanwhile += " and the serving revision does not protect it" if record else ""
                message = f"{message[:_BEFORE_A_CLOSURE]}; meanwhile {meanwhile}"
            why = Condition(ConditionType.ACCEPTED, "False", state, rejection.reason, message)
            return replace(
                readiness, state=state, reason=why.reason, message=message, conditions=(why,)
            )
        if notice := self.unenforced.get(key):
            reason = IntakeReason.NOT_ENFORCED
            return replace(readiness, state=State.WARN, reason=reason, message=notice.message)
        return readiness

    def _anothers_rejection(self, key: Key, author: Author) -> Rejection | None:
        """Unless it expires by itself."""
        rejection = None if self.expires(key) else self.rejections.get(key)
        return rejection if rejection and rejection.source != author.source else None

    def _note_change(self, key: Key, revision: int, committed_at: int) -> None:
        self.unenforced.pop(key, None)
        if key in self.rejections and self.rejections[key].revision <= revision:
            del self.rejections[key]
        if _feeds_rules(key):
            self.rules_mark = max(self.rules_mark + 1, revision, committed_at)

    def _next_age(self) -> int:
        """Routes age in the order of their admission, even if the server's clock is set back."""
        self._youngest = max(self._youngest + 1, round(self.now * 10**6))
        return self._youngest

    def _tls_targets(self, key: Key, refusal: Refusal) -> tuple[str, ...]:
        earlier = rejection.tls_targets if (rejection := self.rejections.get(key)) else ()
        return (refusal.change.tls_targets() if refusal.change else ()) or earlier

    def _closure(self, key: Key, refusal: Refusal, author: Author) -> Closure | None:
        earlier = rejection.closure if (rejection := self.rejections.get(key)) else None
        if refusal.change is None or key.kind not in ROUTE_KINDS or is_malformed(key):
            return earlier
        if (known := self.accepted.get(key)) and known.source == author.source:
            # A source's author has been told that the edit is made. No check foresees a quota.
            closes = bool(known.source) or refusal.reason is IntakeReason.QUOTA_EXCEEDED
            return refusal.change.closure(known.age, True, closes) or earlier
        since = author.created_at or (earlier.since if earlier else self._next_age())
        return refusal.change.closure(since, False, False) or earlier


def without_document(record: Accepted[Any]) -> Accepted[Unread]:
    return replace(record, document=_UNREAD)


def _feeds_rules(key: Key) -> bool:
    return key.kind in KINDS and KINDS[key.kind].feeds_rules


def _is_policy(key: Key) -> bool:
    return key.kind in KINDS and KINDS[key.kind].is_policy


def _owner(key: Key) -> str:
    is_known = key.kind in KINDS and not is_malformed(key)
    return KINDS[key.kind].owner if is_known else Component.INTAKE
