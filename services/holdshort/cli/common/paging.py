"""How a query and its answer travel between a command and the query-server.

Either may be far larger than a message, so each is compressed and cut into pages. The server
replies to every message at once, and the command polls for the answer. So silence means that the
server is down, and the server can drop a query that nobody polls for.
"""

import asyncio
import secrets
import zlib
from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import BusError, DeniedError, StartupError, UsageError

PAGE_BYTES = 512 * 1024  # in base64, it still fits in a message

_FIRST_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 0.25

_Id = Annotated[str, Meta(max_length=64)]


class Upload(Struct, frozen=True, tag=True):
    """A query's next page. The last one starts the query."""

    id: _Id
    number: int
    is_last: bool
    data: bytes


class Poll(Struct, frozen=True, tag=True):
    id: _Id


class Pending(Struct, frozen=True, tag=True):
    pass


class Page(Struct, frozen=True, tag=True):
    """An answer's next page. Each is handed out once."""

    is_last: bool
    data: bytes


class Fault(StrEnum):
    DENIED = "denied"
    INVALID = "invalid"
    UNANSWERED = "unanswered"


class Failure(Struct, frozen=True, tag=True):
    fault: Fault
    message: str


Request = Upload | Poll
Reply = Pending | Page | Failure


class UnansweredError(StartupError):
    """The query-server is down or busy, or the query is past one of its limits."""


_ERRORS = {Fault.DENIED: DeniedError, Fault.INVALID: UsageError, Fault.UNANSWERED: UnansweredError}


def pack(value: object) -> bytes:
    return zlib.compress(msgspec.json.encode(value), level=1)


async def exchange(connection: Connection, subject: str, query: object) -> bytes:
    """Returns the answer's JSON."""
    name, packed = secrets.token_hex(16), pack(query)
    for number, start in enumerate(range(0, len(packed), PAGE_BYTES)):
        end = start + PAGE_BYTES
        await _send(
            connection, subject, Upload(name, number, end >= len(packed), packed[start:end])
        )
    answer, pause = bytearray(), _FIRST_POLL_SECONDS
    while True:
        if isinstance(page := await _send(connection, subject, Poll(name)), Page):
            answer += page.data
            if page.is_last:
                return zlib.decompress(answer)
        else:
            await asyncio.sleep(pause)
            pause = min(1.2 * pause, _LONGEST_POLL_SECONDS)


async def _send(connection: Connection, subject: str, request: Request) -> Pending | Page:
    try:
        data = await connection.request(subject, msgspec.json.encode(request))
        reply: Reply = msgspec.json.decode(data, type=Reply)
    except DeniedError as denial:
        raise DeniedError(f"{denial}; an operator must run holdshort credentials renew") from None
    except (BusError, msgspec.DecodeError):
        message = "the query-server does not answer; a publisher needs it to read"
        raise UnansweredError(message) from None
    if isinstance(reply, Failure):
        raise _ERRORS[reply.fault](reply.message)
    return reply
