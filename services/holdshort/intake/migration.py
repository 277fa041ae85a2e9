"""Finds the batches that failed before format 4, whose events no record names."""

from collections.abc import AsyncIterator

from holdshort.admission.batches import Batches, batch_of, may_be_batched
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import BATCHED_TOKENS
from holdshort.contracts.records import Checkpoint
from holdshort.contracts.streams import LOG
from holdshort.intake.log import envelopes, resource_of
from holdshort.runtime import jetstream
from holdshort.runtime.connection import Connection
from holdshort.runtime.jetstream import Entry

# The table of refusals has this key once they are in it. It is no namespace's name.
DONE = "_complete"


async def failed_batches(
    connection: Connection, checkpoint: Checkpoint
) -> AsyncIterator[tuple[Key, int]]:
    """Each of their events. The log of those formats lost only its oldest events."""
    _, oldest = await jetstream.usage(connection, LOG)
    # Each batch is replayed apart, so that those which intake let expire reach no limit.
    batches: dict[str, Batches[Entry]] = {}
    first = None
    async for event in envelopes(
        connection, (f"{k}." for k in BATCHED_TOKENS), checkpoint.revision
    ):
        first = first or event
        if (name := batch_of(event)) and may_be_batched(key := resource_of(event)):
            closed = batches.setdefault(name, Batches(Checkpoint(0))).take(key, event)
            if closed:
                del batches[name]
            # The oldest batch may have been trimmed in part, and then its count cannot match.
            if closed and not (oldest > 1 and closed[0].event is first):
                for due in closed:
                    if due.refusal:
                        yield due.key, due.event.sequence
    for name in batches.keys() - checkpoint.batches.keys():
        for due in batches[name].expire(float("inf")):
            yield due.key, due.event.sequence
