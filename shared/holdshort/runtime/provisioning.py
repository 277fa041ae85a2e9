"""Creates and upgrades the JetStream streams, and rejects those of a newer format."""

import asyncio
import secrets

import msgspec

from holdshort.contracts.streams import (
    ACCEPTED,
    FORMAT_VERSION,
    OUTPUT,
    OWN_REPORTS,
    SERVING,
    STREAMS,
    Stream,
)
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import NewerFormatError, RefusedError, StartupError
from holdshort.runtime.jetstream import call, info, stream_name, update
from holdshort.runtime.programs import NATS, dotted
from holdshort.runtime.replies import ApiReply, ConsumerNames, StreamInfo

_NO_SUCH_STREAM = 10059
_NO_SUCH_CONSUMER = 10014
_RACE_SECONDS = 1


class _Description(msgspec.Struct):
    format: int
    epoch: str  # new whenever the stream is made, which shows that its sequences began again


async def ensure_streams(connection: Connection, replicas: int = 1) -> dict[Stream, str]:
    """Makes the streams that are missing, and returns each one's epoch.

    Streams with fewer replicas get more. None ever gets fewer.
    """
    if not NATS.accepts(version := connection.server_version):
        raise StartupError(
            f"NATS is {dotted(version)}, which can lose acknowledged events; run {NATS.requirement}"
        )
    if replicas > 1 and not connection.is_cluster:
        raise StartupError(f"--stream-replicas is {replicas}, and NATS is not a cluster")
    found = {stream: await _ensure(connection, stream, replicas) for stream in STREAMS}
    if connection.is_cluster and not found[OWN_REPORTS].state.last_seq:
        # A cluster grants creations that race, and the last one's epoch stays.
        await asyncio.sleep(_RACE_SECONDS)
        found = {stream: await info(connection, stream) for stream in STREAMS}
    return {stream: _description(described).epoch for stream, described in found.items()}


async def raise_format(connection: Connection) -> None:
    """Marks each stream as needing this version's readers. Intake does so before it writes.

    A reader looks at the format only when it connects, so those that are connected are cut off.
    """
    found = {stream: await info(connection, stream) for stream in STREAMS}
    if all(_description(described).format == FORMAT_VERSION for described in found.values()):
        return
    await _set_format(connection, ACCEPTED, found.pop(ACCEPTED))
    await _delete_consumers(connection, ACCEPTED)
    for stream, described in found.items():  # last, so that an interrupted run is done again
        await _set_format(connection, stream, described)


async def _set_format(connection: Connection, stream: Stream, described: StreamInfo) -> None:
    description = _Description(FORMAT_VERSION, _description(described).epoch)
    changes: dict[str, object] = {"description": msgspec.json.encode(description).decode()}
    # Format 1 could leave a stream unbounded. A limit below its size would drop messages.
    if described.config.max_bytes < 0 and described.state.bytes < stream.max_bytes // 2:
        changes["max_bytes"] = stream.max_bytes
    # Before format 4 these could be full, with the deletions that would make room still in the log.
    if stream in (ACCEPTED, SERVING, OUTPUT) and 0 < described.config.max_bytes < stream.max_bytes:
        changes["max_bytes"] = stream.max_bytes
    if stream.public:  # before format 4 these had other limits
        changes |= {"max_bytes": stream.max_bytes, "max_msgs": stream.max_messages}
    await update(connection, stream, **changes)


async def _delete_consumers(connection: Connection, stream: Stream) -> None:
    name = stream_name(connection, stream)
    for consumer in (
        await call(connection, f"CONSUMER.NAMES.{name}", ConsumerNames)
    ).consumers or ():
        try:
            await call(connection, f"CONSUMER.DELETE.{name}.{consumer}", ApiReply)
        except RefusedError as refusal:
            if refusal.code != _NO_SUCH_CONSUMER:
                raise


async def _ensure(connection: Connection, stream: Stream, replicas: int) -> StreamInfo:
    try:
        described = await info(connection, stream)
    except RefusedError as error:
        if error.code != _NO_SUCH_STREAM:
            raise
        described = await _create(connection, stream, replicas)
    _description(described)
    if described.config.num_replicas < replicas:
        return await update(connection, stream, num_replicas=replicas)
    return described


def _description(described: StreamInfo) -> _Description:
    name, text = described.config.name, described.config.description
    try:
        found = msgspec.json.decode(text, type=_Description)
    except msgspec.DecodeError:
        raise StartupError(f"the stream {name} is not Holdshort's; use another prefix") from None
    if found.format > FORMAT_VERSION:
        raise NewerFormatError(
            f"the stream {name} has format {found.format} and this version reads "
            f"{FORMAT_VERSION}; run a newer Holdshort"
        )
    return found


async def _create(connection: Connection, stream: Stream, replicas: int) -> StreamInfo:
    name = stream_name(connection, stream)
    description = _Description(FORMAT_VERSION, secrets.token_hex(8))
    config: dict[str, object] = {
        "name": name,
        "description": msgspec.json.encode(description).decode(),
        "subjects": [f"{connection.prefix}.{stream.root}.>"],
        "storage": "file" if stream.on_disk else "memory",
        "discard": "new",
        "max_bytes": stream.max_bytes,
        "max_msgs": stream.max_messages,
        "max_msg_size": stream.max_message_bytes,
        "max_msgs_per_subject": 1 if stream.compacted else -1,
        "num_replicas": replicas,
        "allow_direct": True,
    }
    if stream.republish:
        source, destination = (f"{connection.prefix}.{root}.>" for root in stream.republish)
        config["republish"] = {"src": source, "dest": destination}
    try:
        return await call(connection, f"STREAM.CREATE.{name}", StreamInfo, config)
    except RefusedError as refusal:
        try:  # another service may have been quicker
            return await info(connection, stream)
        except RefusedError:
            raise RefusedError(f"cannot make the stream {name}: {refusal}") from refusal
