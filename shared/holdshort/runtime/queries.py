"""Serves NATS request-reply queries on a subject."""

import asyncio
import inspect
import logging
from collections.abc import Callable

import msgspec

from holdshort.runtime.connection import Connection, Message
from holdshort.runtime.errors import RefusedError

log = logging.getLogger(__name__)

# Gives the answer, or raises ValueError with a message for the requester. It may be async.
Answerer = Callable[[Message], object]

_BACKLOG = 20_000
_AT_ONCE = 16


class DeferToPeerError(Exception):
    """An answerer raises it to stay silent, and leave the request to another replica."""


async def answer_queries(connection: Connection, subject: str, answerer: Answerer) -> None:
    """A request that cannot be answered gets `{"error": "..."}`."""
    requests: asyncio.Queue[Message] = asyncio.Queue(_BACKLOG)

    def take(request: Message) -> None:
        if request.reply and not requests.full():
            requests.put_nowait(request)

    async def work() -> None:
        while True:
            request = await requests.get()
            try:
                await connection.respond(request, await _answer(answerer, request))
            except DeferToPeerError:
                continue
            except RefusedError as refusal:
                await _send_error(connection, request, refusal)

    await connection.subscribe(subject, take)
    async with asyncio.TaskGroup() as tasks:
        for _ in range(_AT_ONCE if inspect.iscoroutinefunction(answerer) else 1):
            tasks.create_task(work())


async def _answer(answerer: Answerer, request: Message) -> bytes:
    try:
        answer = answerer(request)
        return msgspec.json.encode(await answer if inspect.isawaitable(answer) else answer)
    except DeferToPeerError:
        raise
    except (ValueError, RecursionError) as error:
        return msgspec.json.encode({"error": str(error)})
    except Exception:
        log.exception("could not answer on %r", request.subject[:200])
        return msgspec.json.encode({"error": "the service failed; see its log"})


async def _send_error(connection: Connection, request: Message, refusal: RefusedError) -> None:
    try:
        await connection.respond(request, msgspec.json.encode({"error": str(refusal)}))
    except RefusedError:
        log.warning("could not answer on %r: %s", request.subject[:200], refusal)
