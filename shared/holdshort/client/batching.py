"""Marks the events of one change as a batch, for any publisher that sends several."""

import secrets
from collections.abc import Iterable, Iterator

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import BATCHED_TOKENS
from holdshort.contracts.subjects import BATCH_HEADER, COMMIT_HEADER
from holdshort.runtime.connection import Headers

_EVENTS_AT_ONCE = 256

Event = tuple[Key, bytes, Headers]


def rounds(events: Iterable[Event]) -> Iterator[list[Event]]:
    """The events in order, marked. Send a round only if the last was stored whole.

    The commit is a round of its own: it needs all before it, and what follows may need it.
    """
    marked = [(key, body, dict(headers)) for key, body, headers in events]
    members = [index for index, (key, *_) in enumerate(marked) if key.kind in BATCHED_TOKENS]
    parts = [marked]
    if len(members) > 1:
        name, last = secrets.token_hex(16), members[-1]
        for index in members:
            marked[index][2][BATCH_HEADER] = name
        marked[last][2][COMMIT_HEADER] = str(len(members))
        parts = [marked[:last], [marked[last]], marked[last + 1 :]]
    for part in parts:
        for start in range(0, len(part), _EVENTS_AT_ONCE):
            yield part[start : start + _EVENTS_AT_ONCE]
