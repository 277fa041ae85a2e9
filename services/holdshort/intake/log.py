"""What intake reads from the envelope of an event in the log."""

from collections.abc import AsyncIterator, Iterable

from holdshort.contracts.keys import Key, is_token
from holdshort.contracts.streams import LOG
from holdshort.runtime.connection import Connection
from holdshort.runtime.consumer import consume
from holdshort.runtime.jetstream import Entry

_BYTES_AROUND_AN_EVENT = 64
_UNKNOWN = "n/a"  # no resource's namespace or name has a slash
_SIZE_HEADER = "Nats-Msg-Size"


def resource_of(event: Entry) -> Key:
    """A subject that spells out no key gets a malformed one, so that it can have a verdict."""
    tokens = event.subject.removeprefix(f"{LOG.root}.")
    try:
        return Key.parse(tokens)
    except ValueError:
        kind, *rest = (one if is_token(one) else _UNKNOWN for one in tokens.split(".", 2))
    if len(rest) == 2:
        return Key(kind, rest[0], _UNKNOWN)
    return Key(kind, _UNKNOWN, rest[0] if rest else _UNKNOWN)


def stored_size(event: Entry, has_body: bool = True) -> int:
    """About what it takes in the stream. NATS gives the size of a body that it leaves out."""
    headers = sum(len(name) + len(value) for name, value in event.headers.items())
    given = event.headers.get(_SIZE_HEADER, "")
    body = (
        len(event.data) if has_body else int(given) if given.isdecimal() and len(given) < 9 else 0
    )
    return len(event.subject) + body + headers + _BYTES_AROUND_AN_EVENT


async def envelopes(
    connection: Connection, under: Iterable[str], up_to: int
) -> AsyncIterator[Entry]:
    """The events without their bodies. `under` has the first tokens of keys, with their dot."""
    prefixes = [f"{LOG.root}.{tokens}" for tokens in under]
    async with consume(connection, LOG, prefixes, headers_only=True) as events:
        while up_to and not events.caught_up:
            for event in await anext(events):
                if event.sequence > up_to:
                    return
                yield event
