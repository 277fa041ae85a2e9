"""What the server and a worker say to each other: each message is its length, then MessagePack."""

import struct

import msgspec
from msgspec import Struct

from holdshort.cli.common.paging import Failure

PLAN = "plan"
LENGTH = struct.Struct("!Q")


class Job(Struct, frozen=True):
    """The first two come from the subject. Only a worker unpacks the query."""

    namespace: str
    operation: str
    query: bytes


Result = bytes | Failure


def framed(message: Job | Result) -> bytes:
    data = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(data)) + data
