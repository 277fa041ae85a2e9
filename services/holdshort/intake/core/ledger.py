"""What intake remembers of each resource, and the revisions that it stamps on them."""

from dataclasses import dataclass, field

from msgspec import Raw
from msgspec.structs import replace

from holdshort.contracts.components import Component
from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import KINDS, display_name
from holdshort.contracts.reasons.intake import IntakeReason
from holdshort.contracts.records import Accepted, Rejection, Unread
from holdshort.intake.core.admission import Admitted


@dataclass
class Ledger:
    accepted: dict[Key, Accepted[Unread]] = field(default_factory=dict)
    rejections: dict[Key, Rejection] = field(default_factory=dict)
    rules_mark: int = 0  # the newest revision that the rules-compiler has to take in

    def __post_init__(self) -> None:
        self._policies = {key for key in self.accepted if _is_policy(key)}
        # A crash can come between storing a resource and storing the mark.
        revisions = (record.revision for key, record in self.accepted.items() if _feeds_rules(key))
        self.rules_mark = max(self.rules_mark, max(revisions, default=0))

    def resources(self) -> set[Key]:
        return self.accepted.keys() | self.rejections.keys()

    def newest(self, key: Key) -> int:
        record = self.rejections.get(key) or self.accepted.get(key)
        return record.revision if record else 0

    def accept(self, admitted: Admitted, revision: int) -> Accepted[Raw]:
        key, kind = admitted.key, admitted.kind
        earlier = self.accepted.get(key)
        if kind.feeds_rules:
            self.rules_mark = revision
        if kind.is_policy:
            self._policies.add(key)
        # Where there is no policy, nothing needs to wait for the rules-compiler.
        stamp = self.rules_mark if self._policies else 0
        if earlier and kind.feeds_rules:
            stamp = earlier.rules_revision  # a Service waits for its rules once, when it is new
        created = earlier.created if earlier else revision
        self.accepted[key] = Accepted(kind.name, revision, created, stamp, Unread())
        self.rejections.pop(key, None)
        return Accepted(kind.name, revision, created, stamp, Raw(admitted.document))

    def reject(self, key: Key, revision: int, message: str) -> Rejection:
        known = self.accepted.get(key)
        kind = known.kind if known else display_name(key.kind)
        self.rejections[key] = Rejection(kind, revision, message)
        return self.rejections[key]

    def delete(self, key: Key, revision: int) -> Readiness:
        """Returns the resource's last readiness."""
        record = self.accepted.pop(key, None)
        self.rejections.pop(key, None)
        self._policies.discard(key)
        if _feeds_rules(key):
            self.rules_mark = revision
        kind = record.kind if record else None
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
        if rejection is None:
            return readiness
        state = State.WARN if record else State.ERROR
        return replace(
            readiness, state=state, reason=IntakeReason.INVALID, message=rejection.message
        )


def _feeds_rules(key: Key) -> bool:
    return key.kind in KINDS and KINDS[key.kind].feeds_rules


def _is_policy(key: Key) -> bool:
    return key.kind in KINDS and KINDS[key.kind].is_policy


def _owner(key: Key) -> str:
    return KINDS[key.kind].owner if key.kind in KINDS else Component.INTAKE
