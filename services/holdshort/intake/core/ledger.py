"""What intake remembers of each resource, and the revisions that it stamps on them."""

from dataclasses import dataclass, field

from msgspec import Raw
from msgspec.structs import replace

from holdshort.admission.documents import Admitted
from holdshort.admission.enforcement import unenforced
from holdshort.admission.events import is_malformed
from holdshort.contracts.components import Component
from holdshort.contracts.health import Condition, ConditionType, Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import KINDS, ROUTE_KINDS, display_name
from holdshort.contracts.reasons.intake import IntakeReason
from holdshort.contracts.records import Accepted, Closure, Rejection, Unenforced, Unread
from holdshort.intake.core import closures

# What a verdict calls a malformed subject. It is no kind, so no command takes it for a resource.
SUBJECT = "Subject"

_BEFORE_A_CLOSURE = 550  # characters, so that a verdict does not cut off what is closed


@dataclass
class Ledger:
    """A batch is admitted at its commit, so a revision can come after a later one's rejection."""

    accepted: dict[Key, Accepted[Unread]] = field(default_factory=dict)
    rejections: dict[Key, Rejection] = field(default_factory=dict)
    rules_mark: int = 0  # the newest revision that the rules-compiler has to take in
    unenforced: dict[Key, Unenforced] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._policies = {key for key in self.accepted if _is_policy(key)}
        # A crash can come between storing a resource, and storing the mark or ending a rejection.
        revisions = (record.revision for key, record in self.accepted.items() if _feeds_rules(key))
        self.rules_mark = max(self.rules_mark, max(revisions, default=0))
        self.rejections = {k: r for k, r in self.rejections.items() if r.revision > self.active(k)}

    def resources(self) -> set[Key]:
        return self.accepted.keys() | self.rejections.keys()

    def active(self, key: Key) -> int:
        """The accepted revision, or 0."""
        return record.revision if (record := self.accepted.get(key)) else 0

    def newest(self, key: Key) -> int:
        return rejection.revision if (rejection := self.rejections.get(key)) else self.active(key)

    def accept(self, admitted: Admitted, revision: int, committed_at: int = 0) -> Accepted[Raw]:
        key, kind = admitted.key, admitted.kind
        earlier = self.accepted.get(key)
        self._note_change(key, revision, committed_at)
        if kind.is_policy:
            self._policies.add(key)
        if notice := unenforced(key, admitted.document):
            self.unenforced[key] = notice
        # Where there is no policy, nothing needs to wait for the rules-compiler.
        stamp = self.rules_mark if self._policies else 0
        if earlier and kind.feeds_rules:
            stamp = earlier.rules_revision  # a Service waits for its rules once, when it is new
        created = earlier.created if earlier else revision
        self.accepted[key] = Accepted(kind.name, revision, created, stamp, Unread())
        return Accepted(kind.name, revision, created, stamp, Raw(admitted.document))

    def reject(
        self, key: Key, revision: int, message: str, body: bytes = b"", expires: bool = False
    ) -> None:
        """What is closed stays so, unless `body` names other requests to close."""
        if revision > self.newest(key):
            known = self.accepted.get(key)
            kind = known.kind if known else display_name(key.kind)
            closure = self._closure(key, revision, body)
            expires = expires and (key not in self.rejections or self.expires(key))
            self.rejections[key] = Rejection(kind, revision, message, closure, expires)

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
                message = f"{message[:_BEFORE_A_CLOSURE]}; meanwhile {meanwhile}"
            why = Condition(ConditionType.ACCEPTED, "False", state, IntakeReason.INVALID, message)
            return replace(
                readiness, state=state, reason=why.reason, message=message, conditions=(why,)
            )
        if notice := self.unenforced.get(key):
            reason = IntakeReason.NOT_ENFORCED
            return replace(readiness, state=State.WARN, reason=reason, message=notice.message)
        return readiness

    def _note_change(self, key: Key, revision: int, committed_at: int) -> None:
        self.unenforced.pop(key, None)
        if key in self.rejections and self.rejections[key].revision <= revision:
            del self.rejections[key]
        if _feeds_rules(key):
            self.rules_mark = max(self.rules_mark, revision, committed_at)

    def _closure(self, key: Key, revision: int, body: bytes) -> Closure | None:
        earlier = rejection.closure if (rejection := self.rejections.get(key)) else None
        if (kind := ROUTE_KINDS.get(key.kind)) is None or is_malformed(key):
            return None
        if known := self.accepted.get(key):
            return closures.of_edit(kind, body, known.created) or earlier
        return closures.of_new_route(kind, body, earlier.since if earlier else revision) or earlier


def _feeds_rules(key: Key) -> bool:
    return key.kind in KINDS and KINDS[key.kind].feeds_rules


def _is_policy(key: Key) -> bool:
    return key.kind in KINDS and KINDS[key.kind].is_policy


def _owner(key: Key) -> str:
    is_known = key.kind in KINDS and not is_malformed(key)
    return KINDS[key.kind].owner if is_known else Component.INTAKE
