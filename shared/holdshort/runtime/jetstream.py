"""The JetStream calls that we use, made on the core API: streams, stores and purges."""

import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from holdshort.contracts.streams import FORMAT_VERSION, STREAMS, Stream
from holdshort.runtime.connection import Connection, Headers, Message
from holdshort.runtime.errors import RefusedError, StartupError

TOMBSTONE_HEADER = "Holdshort-Deleted"

_NO_SUCH_STREAM = 10059
_REMOVALS_AT_ONCE = 256
# One error code covers these and real failures, so only the words tell them apart.
_ALREADY_GONE = re.compile("not found|no message found|EOF")


class _Description(msgspec.Struct):
    format: int
    epoch: str  # new whenever the stream is made, which shows that its sequences began again


def stream_name(connection: Connection, stream: Stream) -> str:
    return f"{connection.prefix}.{stream.root}".replace(".", "_").upper()


async def call(connection: Connection, api: str, body: object = None) -> dict[str, Any]:
    data = b"" if body is None else msgspec.json.encode(body)
    try:
        answer = await connection.request(f"$JS.API.{api}", data)
    except RefusedError as error:
        raise RefusedError("JetStream does not answer; is it enabled on the server?") from error
    return _checked(answer)


def _checked(answer: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.json.decode(answer)
    if error := fields.get("error"):
        raise RefusedError(error.get("description", "refused"), error.get("err_code", 0))
    return fields


async def ensure_streams(connection: Connection) -> dict[Stream, str]:
    """Makes the streams that are missing, and returns each one's epoch."""
    return {stream: await _ensure(connection, stream) for stream in STREAMS}


async def _ensure(connection: Connection, stream: Stream) -> str:
    name = stream_name(connection, stream)
    try:
        info = await call(connection, f"STREAM.INFO.{name}")
    except RefusedError as error:
        if error.code != _NO_SUCH_STREAM:
            raise
        info = await _create(connection, stream)
    try:
        found = msgspec.json.decode(info["config"].get("description", ""), type=_Description)
    except msgspec.DecodeError:
        raise StartupError(f"the stream {name} is not Holdshort's; use another prefix") from None
    if found.format > FORMAT_VERSION:
        raise StartupError(
            f"the stream {name} has format {found.format} and this version reads "
            f"{FORMAT_VERSION}; run a newer Holdshort"
        )
    return found.epoch


async def _create(connection: Connection, stream: Stream) -> dict[str, Any]:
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
        "allow_direct": True,
    }
    if stream.republish:
        source, destination = (f"{connection.prefix}.{root}.>" for root in stream.republish)
        config["republish"] = {"src": source, "dest": destination}
    try:
        return await call(connection, f"STREAM.CREATE.{name}", config)
    except RefusedError as refusal:
        try:  # another service may have been quicker
            return await call(connection, f"STREAM.INFO.{name}")
        except RefusedError:
            raise RefusedError(f"cannot make the stream {name}: {refusal}") from refusal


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


async def remove(connection: Connection, stream: Stream, sequences: Sequence[int]) -> None:
    """Removes these messages, where they still exist.

    Never purge by subject instead: many server versions then move every consumer of the stream
    past messages that it has not been sent, and nothing shows the gap.
    """
    api = f"$JS.API.STREAM.MSG.DELETE.{stream_name(connection, stream)}"
    for start in range(0, len(sequences), _REMOVALS_AT_ONCE):
        sent = [
            await connection.send(api, msgspec.json.encode({"seq": sequence, "no_erase": True}))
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
    state = (await call(connection, f"STREAM.INFO.{stream_name(connection, stream)}"))["state"]
    return state["bytes"], state["first_seq"]
