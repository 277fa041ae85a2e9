"""The JetStream calls that we use, made on the core API: streams, stores and purges."""

import asyncio
import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from holdshort.contracts.streams import FORMAT_VERSION, REPORTS, STREAMS, Stream
from holdshort.runtime.connection import REQUEST_SECONDS, Connection, Headers, Message
from holdshort.runtime.errors import RefusedError, StartupError

TOMBSTONE_HEADER = "Holdshort-Deleted"
EXPECTED_HEADER = "Nats-Expected-Last-Subject-Sequence"
CONFLICTS = (10071, 10164)  # the codes of a write whose expectation was wrong
SAFE_TO_REPLICATE = (2, 10, 23)

_NO_SUCH_STREAM = 10059
_NO_SUCH_MESSAGE = 10037
_RACE_SECONDS = 1
_ELECTION_SECONDS = 5  # what is asked during one is never answered, so ask again soon
_REMOVALS_AT_ONCE = 256
# One error code covers these and real failures, so only the words tell them apart.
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


class _Stored(msgspec.Struct):
    seq: int
    data: bytes = b""
    hdrs: bytes = b""


class _Description(msgspec.Struct):
    format: int
    epoch: str  # new whenever the stream is made, which shows that its sequences began again


def stream_name(connection: Connection, stream: Stream) -> str:
    return stream.name(connection.prefix)


async def call(connection: Connection, api: str, body: object = None) -> dict[str, Any]:
    data = b"" if body is None else msgspec.json.encode(body)
    try:
        seconds = _ELECTION_SECONDS if connection.is_cluster else REQUEST_SECONDS
        answer = await connection.request(f"$JS.API.{api}", data, seconds)
    except RefusedError as error:
        raise RefusedError("JetStream does not answer; is it enabled on the server?") from error
    return _checked(answer)


def _checked(answer: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.json.decode(answer)
    if error := fields.get("error"):
        raise RefusedError(error.get("description", "refused"), error.get("err_code", 0))
    return fields


async def info(connection: Connection, stream: Stream) -> dict[str, Any]:
    return await call(connection, f"STREAM.INFO.{stream_name(connection, stream)}")


def leader(described: dict[str, Any]) -> str | None:
    """The server that leads a stream or a consumer. None outside a cluster."""
    name: str | None = described.get("cluster", {}).get("leader")
    return name


async def ensure_streams(connection: Connection, replicas: int = 1) -> dict[Stream, str]:
    """Makes the streams that are missing, and returns each one's epoch.

    Streams with fewer replicas get more. None ever gets fewer.
    """
    if replicas > 1 and connection.server_version < SAFE_TO_REPLICATE:
        raise StartupError(
            "--stream-replicas needs NATS 2.10.23 or later: "
            "earlier clusters let several writers win one compare-and-set"
        )
    if replicas > 1 and not connection.is_cluster:
        raise StartupError(f"--stream-replicas is {replicas}, and NATS is not a cluster")
    found = {stream: await _ensure(connection, stream, replicas) for stream in STREAMS}
    if connection.is_cluster and not found[REPORTS]["state"]["last_seq"]:
        # A cluster grants creations that race, and the last one's epoch stays.
        await asyncio.sleep(_RACE_SECONDS)
        found = {stream: await info(connection, stream) for stream in STREAMS}
    return {stream: _description(described).epoch for stream, described in found.items()}


async def _ensure(connection: Connection, stream: Stream, replicas: int) -> dict[str, Any]:
    try:
        described = await info(connection, stream)
    except RefusedError as error:
        if error.code != _NO_SUCH_STREAM:
            raise
        described = await _create(connection, stream, replicas)
    _description(described)
    if (config := described["config"])["num_replicas"] < replicas:
        more = config | {"num_replicas": replicas}
        return await call(connection, f"STREAM.UPDATE.{config['name']}", more)
    return described


def _description(described: dict[str, Any]) -> _Description:
    name, text = described["config"]["name"], described["config"].get("description", "")
    try:
        found = msgspec.json.decode(text, type=_Description)
    except msgspec.DecodeError:
        raise StartupError(f"the stream {name} is not Holdshort's; use another prefix") from None
    if found.format > FORMAT_VERSION:
        raise StartupError(
            f"the stream {name} has format {found.format} and this version reads "
            f"{FORMAT_VERSION}; run a newer Holdshort"
        )
    return found


async def _create(connection: Connection, stream: Stream, replicas: int) -> dict[str, Any]:
    name = stream_name(connection, stream)
    description = _Description(FORMAT_VERSION, secrets.token_hex(8))
    config: dict[str, object] = {
        "name": name,
        "description": msgspec.json.encode(description).decode(),
        "subjects": [f"{connection.prefix}.{stream.root}.>"],
        "storage": "file" if stream.on_disk else "memory",
        "discard": "new",
        "max_bytes": stream.max_bytes,
        "max_msg_size": stream.max_message_bytes,
        "max_msgs_per_subject": 1 if stream.compacted else -1,
        "num_replicas": replicas,
        "allow_direct": True,
    }
    if stream.on_disk and connection.server_version < (2, 10, 23):
        # At a stream's limit an older server can drop the oldest messages. At its own, it refuses.
        config["max_bytes"] = -1
    if stream.republish:
        source, destination = (f"{connection.prefix}.{root}.>" for root in stream.republish)
        config["republish"] = {"src": source, "dest": destination}
    try:
        return await call(connection, f"STREAM.CREATE.{name}", config)
    except RefusedError as refusal:
        try:  # another service may have been quicker
            return await info(connection, stream)
        except RefusedError:
            raise RefusedError(f"cannot make the stream {name}: {refusal}") from refusal


async def last(connection: Connection, stream: Stream, subject: str) -> Entry | None:
    """The message on a subject. The stream's leader answers, so it is never a stale one."""
    api = f"STREAM.MSG.GET.{stream_name(connection, stream)}"
    try:
        found = await call(connection, api, {"last_by_subj": f"{connection.prefix}.{subject}"})
    except RefusedError as refusal:
        if refusal.code == _NO_SUCH_MESSAGE:
            return None
        raise
    message = msgspec.convert(found["message"], _Stored)
    lines = message.hdrs.decode(errors="replace").split("\r\n")[1:]
    headers = {name: value.strip() for name, _, value in (h.partition(":") for h in lines if h)}
    return Entry(subject, message.data, headers, message.seq, 0)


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
        return int(_checked(ack.data)["seq"])
    except RefusedError as refusal:
        return refusal


async def purge(connection: Connection, stream: Stream, before: int) -> None:
    """Removes every message with a lower sequence than `before`."""
    # The server reads a sequence of 1 as "everything".
    if before > 1:
        await call(connection, f"STREAM.PURGE.{stream_name(connection, stream)}", {"seq": before})


async def remove(
    connection: Connection, stream: Stream, sequences: Sequence[int], erase: bool = False
) -> None:
    """Removes these messages, where they still exist. `erase` overwrites their bytes too.

    Never purge by subject instead: many server versions then move every consumer of the stream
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
                _checked(answer.data)
            except RefusedError as refusal:
                if not _ALREADY_GONE.search(str(refusal)):
                    raise


async def usage(connection: Connection, stream: Stream) -> tuple[int, int]:
    """The bytes that a stream holds, and its first sequence."""
    state = (await info(connection, stream))["state"]
    return state["bytes"], state["first_seq"]
