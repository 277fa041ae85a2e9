"""One connection to NATS. It never reconnects or buffers: when it ends, all that used it ends."""

import asyncio
import contextlib
import itertools
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from holdshort.runtime.errors import BusError, RefusedError

log = logging.getLogger(__name__)

Headers = dict[str, str]

REQUEST_SECONDS = 10
_CONNECT_SECONDS = 3
# The server closes a connection whose headers take a message past its limit.
_ROOM_FOR_HEADERS = 512


class Message(NamedTuple):
    subject: str  # without the prefix
    data: bytes
    headers: Headers
    reply: str


Handler = Callable[[Message], None]


class _Client(Client):
    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        # The server passes on any bytes, and nats-py's reader dies silently of those that it
        # cannot decode. In a stream, one such message would stop its readers for good.
        if headers and not re.match(rb"NATS/1\.0[ \r]", headers):
            headers = b""
        await super()._process_msg(sid, _ascii(subject), _ascii(reply), data, _ascii(headers))


def _ascii(text: bytes) -> bytes:
    # NUL is no part of any valid key, so a mangled subject never passes for a real one.
    return text if not text or text.isascii() else re.sub(rb"[\x80-\xff]", b"\0", text)


def without_credentials(urls: str) -> str:
    return re.sub(r"(^|,|://)[^,/]*@", r"\1", urls)


class Connection:
    """Subjects are relative to the prefix, unless they begin with `$` or `_INBOX`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._client = _Client()
        self._closed = asyncio.Event()
        self._last_error: Exception | None = None
        self._replies: dict[str, asyncio.Future[Message]] = {}
        self._reply_numbers = itertools.count()
        self._reply_inbox = self._client.new_inbox()

    @property
    def server_version(self) -> tuple[int, int, int]:
        version = self._client.connected_server_version
        return version.major, version.minor, version.patch

    def new_inbox(self) -> str:
        return self._client.new_inbox()

    async def publish(
        self, subject: str, data: bytes = b"", headers: Headers | None = None, reply: str = ""
    ) -> None:
        await self._publish(self._absolute(subject), data, headers, reply)

    async def flush(self) -> None:
        """Returns once the server has all that was published."""
        try:
            await self._client.flush(REQUEST_SECONDS)
        except nats.errors.Error as error:
            raise BusError(_describe(error)) from error

    async def respond(self, request: Message, data: bytes) -> None:
        await self._publish(request.reply, data, None, "")

    async def send(
        self, subject: str, data: bytes = b"", headers: Headers | None = None
    ) -> asyncio.Future[Message]:
        """Starts a request, so that many can be under way. `answers` waits for them."""
        inbox = f"{self._reply_inbox}.{next(self._reply_numbers)}"
        await self.publish(subject, data, headers, inbox)
        answer = self._replies[inbox] = asyncio.get_running_loop().create_future()
        answer.add_done_callback(lambda _: self._replies.pop(inbox))
        return answer

    async def answers(
        self, sent: list[asyncio.Future[Message]], seconds: float = REQUEST_SECONDS
    ) -> list[Message]:
        try:
            async with asyncio.timeout(seconds):
                return [await answer for answer in sent]
        except TimeoutError:
            raise BusError(f"no answer on the bus within {seconds:g} s") from None
        finally:
            for answer in sent:
                answer.cancel()

    async def request(
        self, subject: str, data: bytes = b"", seconds: float = REQUEST_SECONDS
    ) -> bytes:
        """Raises RefusedError when nobody listens on the subject."""
        (answer,) = await self.answers([await self.send(subject, data)], seconds)
        if answer.headers.get("Status") == "503":
            raise RefusedError(f"nothing answers on {self._absolute(subject)}", 503)
        return answer.data

    async def subscribe(self, subject: str, handler: Handler) -> Callable[[], Awaitable[None]]:
        """Returns the function that ends the subscription."""

        async def deliver(raw: Msg) -> None:
            relative = raw.subject.removeprefix(f"{self.prefix}.")
            handler(Message(relative, raw.data, raw.headers or {}, raw.reply))

        async def unsubscribe() -> None:
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

        try:
            subscription = await self._client.subscribe(self._absolute(subject), cb=deliver)
        except nats.errors.Error as error:
            raise BusError(_describe(error)) from error
        return unsubscribe

    async def watch_for_loss(self) -> None:
        """Raises BusError when the connection ends."""
        await self._closed.wait()
        raise BusError(f"the connection to NATS ended: {_describe(self._client.last_error)}")

    async def _publish(
        self, subject: str, data: bytes, headers: Headers | None, reply: str
    ) -> None:
        if len(data) > (limit := self._client.max_payload - _ROOM_FOR_HEADERS):
            raise RefusedError(f"a message of {len(data)} bytes is over the bus's limit of {limit}")
        try:
            await self._client.publish(subject, data, reply, headers)
        except nats.errors.BadSubjectError as error:
            raise RefusedError(f"{subject[:100]!r} is not a subject") from error
        except nats.errors.Error as error:
            raise BusError(_describe(error)) from error

    def _absolute(self, subject: str) -> str:
        return subject if subject.startswith(("$", "_INBOX")) else f"{self.prefix}.{subject}"

    def _on_reply(self, message: Message) -> None:
        if (answer := self._replies.get(message.subject)) and not answer.done():
            answer.set_result(message)

    async def _on_error(self, error: Exception) -> None:
        self._last_error = error
        if self._client.is_connected:
            log.warning("NATS: %s", _describe(error))

    async def _on_closed(self) -> None:
        self._closed.set()

    async def _open(self, urls: str, name: str) -> None:
        try:
            await self._client.connect(
                urls.split(","),
                name=name,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=_CONNECT_SECONDS,
                ping_interval=5,
                pending_size=0,
                no_echo=True,  # so a writer that hears its own subjects has a rival
                error_cb=self._on_error,
                closed_cb=self._on_closed,
            )
        except (nats.errors.Error, OSError, ValueError) as error:
            why = _describe(self._last_error or error)
            raise BusError(f"cannot reach NATS at {without_credentials(urls)}: {why}") from error
        await self.subscribe(f"{self._reply_inbox}.*", self._on_reply)

    async def _close(self) -> None:
        with contextlib.suppress(nats.errors.Error, OSError):
            async with asyncio.timeout(1):
                await self._client.close()


@contextlib.asynccontextmanager
async def connect(urls: str, prefix: str, name: str) -> AsyncIterator[Connection]:
    """Tries once, and raises BusError if that fails."""
    connection = Connection(prefix)
    try:
        await connection._open(urls, name)
        yield connection
    finally:
        await connection._close()


def _describe(error: Exception | None) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, TimeoutError):
        return "timed out"
    return str(error or "closed").removeprefix("nats: ")
