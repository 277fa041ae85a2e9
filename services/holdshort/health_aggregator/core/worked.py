"""Which revisions of each resource were in effect and ready, for `history` and `rollback`."""

import heapq
from collections.abc import Container

from holdshort.contracts.keys import Key
from holdshort.contracts.tables import WORKED_REVISIONS
from holdshort.health_aggregator.core.resources import ResourceRecord

MAX_DELETED = 10_000


def working_revision(record: ResourceRecord | None) -> int | None:
    """The accepted revision, if its owner has it in effect and it is ready.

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
    return evaluation.active_revision if evaluation.active_revision in accepted else None


def merged(some: tuple[int, ...], others: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted({*some, *others})[-WORKED_REVISIONS:])


def surplus(worked: dict[Key, tuple[int, ...]], existing: Container[Key]) -> list[Key]:
    """A deleted resource can be rolled back, so only those that changed longest ago are dropped."""
    deleted = [key for key in worked if key not in existing]
    return heapq.nsmallest(len(deleted) - MAX_DELETED, deleted, key=lambda key: worked[key][-1:])
