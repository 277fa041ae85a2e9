"""Reads what intake has stored."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import TypeVar

from holdshort.client.connector import prepare_streams
from holdshort.contracts import tables
from holdshort.contracts.keys import Key
from holdshort.contracts.records import Unread
from holdshort.contracts.streams import Table
from holdshort.runtime import consumer
from holdshort.runtime.connection import Connection, connect
from holdshort.runtime.settings import CommonSettings

V = TypeVar("V")


@asynccontextmanager
async def connected(settings: CommonSettings) -> AsyncIterator[Connection]:
    async with connect(
        settings.nats_url, settings.prefix, "command", settings.credentials
    ) as connection:
        await prepare_streams(connection)
        yield connection


async def read(
    connection: Connection,
    table: Table[Key, V],
    keys: Collection[Key] = (),
    kind: str | None = None,
    namespace: str | None = None,
) -> dict[Key, V]:
    """The records of these keys. With none, those of a kind, of a namespace, of both, or all."""
    if not keys and namespace:
        return await consumer.read(connection, table.under(kind or "*", namespace))
    if not keys:
        return await consumer.read(connection, table.under(kind) if kind else table)
    records: dict[Key, V] = {}
    for token in {key.kind for key in keys}:
        namespaces = {key.namespace for key in keys if key.kind == token}
        part = table.under(token, *namespaces) if len(namespaces) == 1 else table.under(token)
        records |= await consumer.read(connection, part)
    return {key: records[key] for key in keys if key in records}


async def known(
    connection: Connection, kind: str | None = None, namespace: str | None = None
) -> set[Key]:
    """The resources that have an accepted or a rejected revision."""
    accepted = await read(connection, tables.accepted(Unread), (), kind, namespace)
    return accepted.keys() | await read(connection, tables.REJECTIONS, (), kind, namespace)
