"""Makes the streams, and refuses those that this version must not touch."""

import asyncio
import secrets
from typing import Any

import msgspec

from holdshort.contracts.streams import FORMAT_VERSION, REPORTS, STREAMS, Stream
from holdshort.runtime.connection import Connection
from holdshort.runtime.errors import RefusedError, StartupError
from holdshort.runtime.jetstream import call, info, stream_name

_NO_SUCH_STREAM = 10059
_RACE_SECONDS = 1
_SAFE_TO_REPLICATE = (2, 10, 23)


class _Description(msgspec.Struct):
    format: int
    epoch: str  # new whenever the stream is made, which shows that its sequences began again


async def ensure_streams(connection: Connection, replicas: int = 1) -> dict[Stream, str]:
    """Makes the streams that are missing, and returns each one's epoch.

    Streams with fewer replicas get more. None ever gets fewer.
    """
    if replicas > 1 and connection.server_version < _SAFE_TO_REPLICATE:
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
