"""The queries under way: their pages arrive, they run, and their answers' pages are fetched."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import msgspec

from holdshort.cli.common import paging
from holdshort.cli.common.paging import PAGE_BYTES, Failure, Fault, Page, Pending, Reply, Upload
from holdshort.contracts.streams import MIB
from holdshort.query_server.jobs import Job, Result
from holdshort.runtime.connection import Message

# For each namespace. The bytes are compressed ones, of queries and of answers.
MAX_OPEN = 32
MAX_HELD_BYTES = 128 * MIB

_ABANDONED_SECONDS = 15

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[Any]]


@dataclass
class _Exchange:
    data: bytearray = field(default_factory=bytearray)  # the query, and then the unfetched answer
    pages: int = 0
    task: asyncio.Task[Any] | None = None
    failure: Failure | None = None
    asked_at: float = field(default_factory=time.monotonic)


class Exchanges:
    def __init__(self, spawn: Spawn, execute: Callable[[Job], Awaitable[Result]]) -> None:
        self._spawn, self._execute = spawn, execute
        self._open: dict[str, dict[str, _Exchange]] = {}  # by namespace, then by id

    def answer(self, message: Message) -> Reply:
        """NATS lets a publisher use only its own namespace's subjects, so that token is trusted."""
        *_, namespace, operation = message.subject.split(".")
        request: paging.Request = msgspec.json.decode(message.data, type=paging.Request)
        own = self._open.setdefault(namespace, {})
        if isinstance(request, Upload) and not request.number and request.id not in own:
            if len(own) >= MAX_OPEN:
                return _unanswered(f"{namespace} has {MAX_OPEN} queries under way; let those end")
            own[request.id] = _Exchange()
        if (exchange := own.get(request.id)) is None:
            return _unanswered("the query-server has dropped the query; run the command again")
        exchange.asked_at = time.monotonic()
        if isinstance(request, Upload):
            reply = self._take(exchange, request, namespace, operation)
        else:
            reply = _next_page(exchange)
        if isinstance(reply, Failure) or (isinstance(reply, Page) and reply.is_last):
            _drop(own, request.id)
        return reply

    async def drop_abandoned(self) -> None:
        while True:
            await asyncio.sleep(1)
            oldest = time.monotonic() - _ABANDONED_SECONDS
            for own in self._open.values():
                for name in [name for name, one in own.items() if one.asked_at < oldest]:
                    _drop(own, name)

    def _take(self, exchange: _Exchange, page: Upload, namespace: str, operation: str) -> Reply:
        if exchange.task or page.number != exchange.pages:
            return _unanswered("a page of the query was lost; run the command again")
        exchange.pages += 1
        if failure := self._hold(exchange, page.data, namespace):
            return failure
        if page.is_last:
            exchange.task = self._spawn(self._run(exchange, namespace, operation))
        return Pending()

    async def _run(self, exchange: _Exchange, namespace: str, operation: str) -> None:
        result = await self._execute(Job(namespace, operation, bytes(exchange.data)))
        exchange.data.clear()
        if isinstance(result, Failure):
            exchange.failure = result
        else:
            exchange.failure = self._hold(exchange, result, namespace)

    def _hold(self, exchange: _Exchange, data: bytes, namespace: str) -> Failure | None:
        held = sum(len(one.data) for one in self._open[namespace].values())
        if held + len(data) > MAX_HELD_BYTES:
            limit = f"{MAX_HELD_BYTES // MIB} MiB"
            return _unanswered(f"the queries of {namespace} would hold over {limit}; ask for less")
        exchange.data += data
        return None


def _next_page(exchange: _Exchange) -> Reply:
    if not (exchange.task and exchange.task.done()):
        return Pending()
    data = bytes(exchange.data[:PAGE_BYTES])
    del exchange.data[:PAGE_BYTES]
    return exchange.failure or Page(not exchange.data, data)


def _drop(own: dict[str, _Exchange], name: str) -> None:
    if task := own.pop(name).task:
        task.cancel()


def _unanswered(message: str) -> Failure:
    return Failure(Fault.UNANSWERED, message)
