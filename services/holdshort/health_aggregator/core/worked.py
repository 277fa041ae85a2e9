"""Which revisions of each resource were in effect and ready, for `history` and `rollback`."""

import heapq
from collections import OrderedDict
from collections.abc import Container, Mapping

from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.loader import LoaderReason
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.contracts.tables import WORKED_REVISIONS
from holdshort.health_aggregator.core.resources import ResourceRecord

MAX_DELETED = 10_000

# Only traffic shows these, so a revision is ready before they are seen.
_FAILING = {XdsReason.BACKEND_FAILING, LoaderReason.DECISIONS_FAILING}
_PROBATION_SECONDS = 60


def outcome(record: ResourceRecord | None) -> tuple[int, bool] | None:
    """The accepted revision if it is in effect and ready, and whether its requests work.

    While a newer one is being delivered, the verdict is not that of the revision in effect.
    """
    evaluation = record.evaluation if record else None
    if record is None or evaluation is None or not evaluation.status.ready:
        return None
    accepted = (
        one.active_revision
        for one in record.reports
        if one.readiness.owner not in (None, one.reporter.component)
    )
    if (revision := evaluation.active_revision) is None or revision not in accepted:
        return None
    return revision, not any(one.reason in _FAILING for one in evaluation.conditions)


class Marks:
    """The stored revisions that worked. One whose requests fail in its first minute did not."""

    def __init__(self, stored: dict[Key, tuple[int, ...]]) -> None:
        self.stored = stored
        self._on_probation: OrderedDict[int, float] = (
            OrderedDict()
        )  # no two resources share a revision

    def after(self, key: Key, outcomes: Mapping[int, bool], now: float) -> tuple[int, ...]:
        while self._on_probation and next(iter(self._on_probation.values())) <= now:
            self._on_probation.popitem(last=False)
        revisions = set(self.stored.get(key, ()))
        for revision, works in outcomes.items():
            if works and revision not in revisions:
                revisions.add(revision)
                self._on_probation.setdefault(revision, now + _PROBATION_SECONDS)
            elif not works and revision in self._on_probation:
                revisions.discard(revision)
        return tuple(sorted(revisions)[-WORKED_REVISIONS:])

    def surplus(self, existing: Container[Key]) -> list[Key]:
        """A deleted resource can be rolled back, so only those that changed longest ago go."""
        deleted = [key for key in self.stored if key not in existing]
        return heapq.nsmallest(
            len(deleted) - MAX_DELETED, deleted, key=lambda k: self.stored[k][-1:]
        )
