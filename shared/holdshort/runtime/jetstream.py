"""The JetStream API calls that we use, as core NATS requests: get, publish, purge and delete."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from holdshort.contracts.streams import Stream
from holdshort.runtime.connection import REQUEST_SECONDS, Connection, Headers, Message
from holdshort.runtime.errors import BusError, RefusedError
from holdshort.runtime.replies import ApiReply, MessageReply, PubAck, StreamInfo, WholeStreamConfig

R = TypeVar("R")

TOMBSTONE_HEADER = "Holdshort-Deleted"
EXPECTED_HEADER = "Nats-Expected-Last-Subject-Sequence"
EXPECTED_STREAM_HEADER = "Nats-Expected-Stream"
CONFLICTS = (10071, 10164)  # the codes of a write whose expectation was wrong

_NO_SUCH_MESSAGE = 10037
_ELECTION_SECONDS = 5  # a request during an election is never answered, so retry soon
_REMOVALS_AT_ONCE = 256
# One error code covers these and real failures, so only the description tells them apart.
_ALREADY_GONE = re.compile("not found|no message found|EOF")


class Entry(NamedTuple):
    subject: str
    data: bytes
    headers: Headers
    sequence: int
    stored_at: float  # seconds since the epoch, by the server's clock

    @property
    def is_tombstone(self) -> bool:
        return TOMBSTONE_HEADER in self.headers


def stream_name(connection: Connection, stream: Stream) -> str:
    return stream.name(connection.prefix)


async def call(connection: Connection, api: str, reply: type[R], body: object = None) -> R:
    data = b"" if body is None else msgspec.json.encode(body)
    try:
        seconds = _ELECTION_SECONDS if connection.is_cluster else REQUEST_SECONDS
        answer = await connection.request(f"$JS.API.{api}", data, seconds)
    except RefusedError as error:
        raise RefusedError("JetStream does not answer; is it enabled on the server?") from error
    return _decode(answer, reply)


def _decode(answer: bytes, reply: type[R]) -> R:
    try:
        if error := msgspec.json.decode(answer, type=ApiReply).error:
            raise RefusedError(error.description, error.err_code)
        return msgspec.json.decode(answer, type=reply)
    except msgspec.DecodeError as malformed:
        raise BusError(f"cannot read JetStream's reply: {malformed}") from malformed


async def info(connection: Connection, stream: Stream) -> StreamInfo:
    """What the stream's leader has. A server that knows no leader answers too, from its copy."""
    found = await call(connection, f"STREAM.INFO.{stream_name(connection, stream)}", StreamInfo)
    if connection.is_cluster and not found.cluster.leader:
        raise BusError("the NATS cluster has no leader")
    return found


async def update(connection: Connection, stream: Stream, **changes: object) -> StreamInfo:
    """Changes these settings of a stream, and keeps all others."""
    name = stream_name(connection, stream)
    whole = await call(connection, f"STREAM.INFO.{name}", WholeStreamConfig)
    return await call(connection, f"STREAM.UPDATE.{name}", StreamInfo, whole.config | changes)


async def last(connection: Connection, stream: Stream, subject: str) -> Entry | None:
    """The message on a subject. The stream's leader answers, so it is never a stale one."""
    api = f"STREAM.MSG.GET.{stream_name(connection, stream)}"
    try:
        found = await call(
            connection, api, MessageReply, {"last_by_subj": f"{connection.prefix}.{subject}"}
        )
    except RefusedError as refusal:
        if refusal.code == _NO_SUCH_MESSAGE:
            return None
        raise
    message = found.message
    lines = message.hdrs.decode(errors="replace").split("\r\n")[1:]
    headers = {name: value.strip() for name, _, value in (h.partition(":") for h in lines if h)}
    return Entry(subject, message.data, headers, message.seq, message.time.timestamp())


async def swap(connection: Connection, subject: str, data: bytes, expected: int) -> int | None:
    """Replaces the message with the expected sequence, or none for 0. None if another is there."""
    (outcome,) = await store(connection, [(subject, data, {EXPECTED_HEADER: str(expected)})])
    if not isinstance(outcome, RefusedError):
        return outcome
    if outcome.code in CONFLICTS:
        return None
    raise RefusedError(f"the bus refused {subject}: {outcome}", outcome.code)


async def store(
    connection: Connection, messages: Iterable[tuple[str, bytes, Headers | None]]
) -> list[int | RefusedError]:
    """Publishes in order without waiting between. Gives each one's sequence, or its refusal."""
    sent = []
    outcomes: dict[int, int | RefusedError] = {}
    for index, message in enumerate(messages):
        try:
            sent.append((index, await connection.send(*message)))
        except RefusedError as refusal:
            outcomes[index] = refusal
    acks = await connection.answers([answer for _, answer in sent])
    outcomes.update((index, _sequence(ack)) for (index, _), ack in zip(sent, acks, strict=True))
    return [outcomes[index] for index in range(len(outcomes))]


def _sequence(ack: Message) -> int | RefusedError:
    if not ack.data:
        return RefusedError("no stream holds the subject")
    try:
        return _decode(ack.data, PubAck).seq
    except RefusedError as refusal:
        return refusal


async def purge(connection: Connection, stream: Stream, before: int) -> None:
    """Removes every message with a lower sequence than `before`."""
    # The server reads a sequence of 1 as "everything".
    if before > 1:
        api = f"STREAM.PURGE.{stream_name(connection, stream)}"
        await call(connection, api, ApiReply, {"seq": before})


async def remove(
    connection: Connection, stream: Stream, sequences: Sequence[int], erase: bool = False
) -> None:
    """Removes these messages, where they still exist. `erase` overwrites their bytes too.

    Never purge by subject instead: some server versions then move every consumer of the stream
    past messages that it has not been sent, and nothing shows the gap.
    """
    api = f"$JS.API.STREAM.MSG.DELETE.{stream_name(connection, stream)}"
    for start in range(0, len(sequences), _REMOVALS_AT_ONCE):
        sent = [
            await connection.send(
                api, msgspec.json.encode({"seq": sequence, "no_erase": not erase})
            )
            for sequence in sequences[start : start + _REMOVALS_AT_ONCE]
        ]
        for answer in await connection.answers(sent):
            if not answer.data:
                raise RefusedError("JetStream does not answer")
            try:
                _decode(answer.data, ApiReply)
            except RefusedError as refusal:
                if not _ALREADY_GONE.search(str(refusal)):
                    raise


async def usage(connection: Connection, stream: Stream) -> tuple[int, int]:
    """The bytes that a stream holds, and its first sequence."""
    state = (await info(connection, stream)).state
    return state.bytes, state.first_seq
