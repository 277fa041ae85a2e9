"""What the words on one resource come to, before its dependencies are looked at."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from holdshort.contracts.health import Dependency, Readiness, Role, State, component_key
from holdshort.contracts.keys import Instance, Key
from holdshort.contracts.reasons.health import HealthReason
from holdshort.health_aggregator.core.roster import Roster, Standing
from holdshort.health_aggregator.core.status import SEVERITY, Status


class Word(Struct, frozen=True, gc=False):
    """What one instance says of a resource. One that names an owner is a registration.

    The revisions are kept apart, since without them many resources share one `said`.
    """

    speaker: Instance
    revision: int | None
    active_revision: int | None
    said: Readiness

    @property
    def seen(self) -> int:
        return self.revision or 0

    @property
    def status(self) -> Status:
        return Status.said(self.speaker, self.said.state, self.said.reason, self.said.message)


class Finding(Struct, frozen=True, gc=False):
    status: Status
    kind: str | None = None
    revision: int | None = None
    active_revision: int | None = None
    depends_on: tuple[Dependency, ...] = ()
    tags: tuple[str, ...] = ()

    def keys(self, role: Role) -> list[Key]:
        return [dependency.key for dependency in self.depends_on if dependency.role is role]


NOT_FOUND = Finding(Status(State.GONE, HealthReason.NOT_FOUND, "it does not exist; apply it"))


def fold(words: Sequence[Word], grave: Word | None, roster: Roster) -> Finding:
    """`grave` is the registrar's farewell, if the resource was deleted lately."""
    current = [word for word in words if roster.standing(word.speaker) is not Standing.REPLACED]
    # A replaced instance still shows that the resource exists, until its successor has spoken.
    registration = max(
        (word for word in words if word.said.owner),
        key=lambda word: (word in current, word.seen, _counts(word, roster)),
        default=None,
    )
    others = [word for word in current if not word.said.owner]
    if registration and not (grave and grave.seen > registration.seen):
        return _registered(registration, others, roster)
    if grave and all(0 < word.seen <= grave.seen for word in others):
        return _deleted(grave, others, roster)
    return _agree(others or words, roster) if words else NOT_FOUND


def _agree(words: Sequence[Word], roster: Roster) -> Finding:
    """The worst word that counts, at the lowest revisions."""
    counted = [word for word in words if _counts(word, roster)]
    if len(counted) > 1:
        counted = _pooled(counted)
    heard = {word.speaker.component for word in counted}
    unheard = [word for word in words if word.speaker.component not in heard]
    relevant = counted + unheard
    worst = max(counted or unheard, key=lambda word: SEVERITY[word.said.state])
    said = worst.said
    finding = Finding(
        worst.status, said.kind, worst.revision, worst.active_revision, said.depends_on, said.tags
    )
    if len(relevant) > 1:
        finding = replace(
            finding,
            revision=_lowest([word.revision for word in relevant]),
            active_revision=_lowest([word.active_revision for word in relevant]),
            tags=tuple(sorted({tag for word in relevant for tag in word.said.tags})),
        )
    if unheard and (finding.status.ready or not counted):
        speaker = unheard[0].speaker
        message = f"{speaker}, which vouches for it, is not ready"
        status = Status(State.NOT_READY, HealthReason.COMPONENT_NOT_READY, message)
        return _overruled(finding, status, waits_for=speaker.component)
    return finding


def _pooled(words: list[Word]) -> list[Word]:
    """What one replica cannot see, another may."""
    words = [word for word in words if not word.said.abstains] or words
    if set.intersection(*(set(word.said.unseen) for word in words)):
        return words
    return [
        replace(word, said=replace(word.said, state=State.OK, reason=None, message=None))
        if word.said.unseen and word.said.state is State.WARN
        else word
        for word in words
    ]


def _counts(word: Word, roster: Roster) -> bool:
    standing = roster.standing(word.speaker)
    return standing is Standing.READY or (
        standing is Standing.UNREADY and not word.said.state.ready
    )


def _registered(registration: Word, others: Sequence[Word], roster: Roster) -> Finding:
    said = registration.said
    owner = said.owner or ""
    if owner == registration.speaker.component:
        return _agree([registration], roster)

    words = [word for word in others if word.speaker.component == owner]
    finding = _agree(words, roster) if words else Finding(Status(State.NOT_READY))
    seen = finding.revision or 0
    if not words or seen < (registration.active_revision or 0):
        finding = _pending(finding, owner, registration.active_revision, roster)
    # The owner may hear of a newer revision before we do, and that one mends the rejection.
    if said.state is not State.OK and seen <= registration.seen:
        finding = _rejected(finding, registration.status)
    revision = max(seen, registration.seen) or None
    return replace(finding, kind=said.kind or finding.kind, revision=revision)


def _pending(finding: Finding, owner: str, accepted: int | None, roster: Roster) -> Finding:
    serving = finding.status.ready and finding.active_revision is not None
    message = f"waiting for {owner} to take up revision {accepted}"
    status = Status(State.WARN if serving else State.NOT_READY, HealthReason.PENDING, message)
    return _overruled(finding, status, waits_for=None if roster.status(owner).ready else owner)


def _rejected(finding: Finding, rejection: Status) -> Finding:
    if finding.active_revision is None:
        state = State.ERROR
    else:
        state = State.WARN if finding.status.ready else finding.status.state
    status = replace(rejection, state=state)
    # What keeps the earlier revision from working is still worth following.
    is_broken = state is not State.WARN and finding.active_revision is not None
    return replace(finding, status=status) if is_broken else _overruled(finding, status)


def _deleted(grave: Word, others: Sequence[Word], roster: Roster) -> Finding:
    owner = grave.said.owner or ""
    words = [word for word in others if word.speaker.component == owner]
    if not words:
        return Finding(grave.status, grave.said.kind, grave.revision)
    finding = _agree(words, roster)
    status = Status(State.NOT_READY, HealthReason.DELETING, f"waiting for {owner} to let go of it")
    finding = Finding(
        status, grave.said.kind or finding.kind, grave.revision, finding.active_revision
    )
    return _overruled(finding, status, waits_for=None if roster.status(owner).ready else owner)


def _overruled(finding: Finding, status: Status, waits_for: str | None = None) -> Finding:
    """Gives a finding another status, which its old reasons no longer explain."""
    depends_on = [
        replace(dependency, role=Role.USES) if dependency.role is Role.WAITS else dependency
        for dependency in finding.depends_on
    ]
    if waits_for:
        depends_on.insert(0, Dependency.on(component_key(waits_for), Role.WAITS))
    return replace(finding, status=status, depends_on=tuple(depends_on))


def _lowest(revisions: list[int | None]) -> int | None:
    return min(revisions, key=lambda revision: -1 if revision is None else revision)
