"""Ownership as intake judges it, so that a command refuses what intake would."""

from collections.abc import Mapping

from holdshort.admission.batches import Event
from holdshort.admission.documents import Admitted
from holdshort.admission.events import admit_event, is_plain_deletion
from holdshort.admission.ownership import author_of, owned_by
from holdshort.cli.common.terminal import complain, resource_name
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.problems import InvalidError, Problem
from holdshort.contracts.reasons.intake import IntakeReason

# The resources whose newest event was rejected, each with the source that the rejection belongs to.
Rejected = dict[Key, str | None]

_MOST_LINES = 20


def source_of(event: Event) -> str | None:
    try:
        return author_of(event.headers).source
    except InvalidError:
        return None


def judge(
    key: Key,
    event: Event,
    accepted: int,
    owner: str | None,
    rejected: Rejected,
    site: AdmissionConfig,
) -> Admitted | None:
    """As `admit_event`, for the owner alone. It brings `rejected` up to date."""
    source = source_of(event)
    if not accepted:
        owner = rejected.get(key) or source
    if source != owner:
        if source and not is_plain_deletion(event.data, event.headers):
            rejected.setdefault(key, source)
        elif source and rejected.get(key) == source:
            del rejected[key]
        raise InvalidError(Problem((), owned_by(owner)))
    try:
        admitted = admit_event(key, event.data, event.headers, accepted, site)
    except InvalidError:
        rejected[key] = source
        raise
    rejected.pop(key, None)
    return admitted


def refuse(owners: Mapping[Key, str]) -> bool:
    """Says whose each resource is, and returns whether there was any."""
    for key, owner in list(owners.items())[:_MOST_LINES]:
        complain(f"{resource_name(key)}: {IntakeReason.OWNED_ELSEWHERE}: {owned_by(owner)}")
    if len(owners) > _MOST_LINES:
        complain(f"and {len(owners) - _MOST_LINES} more")
    return bool(owners)
