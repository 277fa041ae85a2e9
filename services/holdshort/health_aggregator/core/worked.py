"""Which revisions of each resource were in effect and ready, for `history` and `rollback`."""

import heapq
from collections.abc import Container, Mapping

from msgspec import Struct

from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.loader import LoaderReason
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.contracts.tables import WORKED_REVISIONS
from holdshort.health_aggregator.core.resources import ResourceRecord

MAX_DELETED = 10_000

# Only traffic shows these, so a revision is ready before they are seen.
_FAILING = {XdsReason.BACKEND_FAILING, LoaderReason.DECISIONS_FAILING}
_PROBATION_SECONDS = 60


class Mark(Struct, frozen=True, gc=False):
    key: Key
    revision: int
    worked: bool


def next_mark(record: ResourceRecord) -> Mark | None:
    """What a new verdict changes about which revisions worked.

    One whose requests fail in its first minute did not work.
    """
    if (revision := _in_effect(record)) is None or record.evaluation is None:
        return None
    works = not any(one.reason in _FAILING for one in record.evaluation.conditions)
    if works and record.worked != revision:
        record.worked, record.worked_since = revision, record.since
        return Mark(record.key, revision, True)
    is_new = record.worked == revision and record.since - record.worked_since < _PROBATION_SECONDS
    if is_new and not works:
        record.worked = 0
        return Mark(record.key, revision, False)
    return None


def _in_effect(record: ResourceRecord) -> int | None:
    """The accepted revision, if it is in effect and ready.

    While a newer one is being delivered, the verdict is not that of the revision in effect.
    """
    if (evaluation := record.evaluation) is None or not evaluation.status.ready:
        return None
    accepted = (
        one.active_revision
        for one in record.reports
        if one.readiness.owner not in (None, one.reporter.component)
    )
    return evaluation.active_revision if evaluation.active_revision in accepted else None


def with_marks(stored: tuple[int, ...], marks: Mapping[int, bool]) -> tuple[int, ...]:
    revisions = (one for one in {*stored, *marks} if marks.get(one, True))
    return tuple(sorted(revisions)[-WORKED_REVISIONS:])


def surplus(sequences: Mapping[Key, int], existing: Container[Key]) -> list[int]:
    """A deleted resource can be rolled back, so only those that were marked longest ago go."""
    deleted = [sequence for key, sequence in sequences.items() if key not in existing]
    return heapq.nsmallest(len(deleted) - MAX_DELETED, deleted)
