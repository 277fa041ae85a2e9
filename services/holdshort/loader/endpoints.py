"""Answers proxies' checks. Whatever goes wrong, the answer is not 200."""

import asyncio
import contextlib
import logging
import random
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from opentelemetry.metrics import Observation

from holdshort.contracts.authz import HOPS_HEADER, MAX_DECISION_SECONDS, THROUGH_A_GATEWAY
from holdshort.contracts.explanation import CheckRequest, Ruling
from holdshort.contracts.identities import PROXIES, Identity, Role
from holdshort.contracts.keys import Key
from holdshort.loader.bundle import Bundle
from holdshort.loader.core.bodies import BadRequestError
from holdshort.loader.core.decision import Decision, UndecidedError, read_decision
from holdshort.loader.core.dialects import Answer, Dialect
from holdshort.loader.core.failures import MIB
from holdshort.loader.core.request import Connection, Request, input_document, merge_headers
from holdshort.loader.decision_log import DecisionLog
from holdshort.loader.opa import Engine
from holdshort.runtime import telemetry
from holdshort.runtime.credentials import Credentials
from holdshort.runtime.errors import listening_on
from holdshort.runtime.settings import Address

_MAX_HELD_BODY_BYTES = 32 * MIB
_MAX_HELD_BY_ONE_BUNDLE = 16 * MIB  # so that one slow policy leaves room for the others
_BODY_SECONDS = 10
_MAX_HEADER_BYTES = 96 * 1024  # all that Envoy can be set to accept
_NOT_LOADED = "the policy bundle is not ready, or is not in use"
_ASKERS = PROXIES | {Role.FORWARD_AUTH}
_PASS = Decision(allowed=True)

_encode = msgspec.json.Encoder().encode


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp's complaint of a malformed request holds the line at fault, credentials and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_server_log = logging.getLogger(__name__)
_server_log.addFilter(_quotes_no_request)


class UnavailableError(Exception):
    """The policy could not be asked."""


class TooSlowError(UnavailableError):
    """The policy ran out of time."""


class Judge:
    def __init__(
        self, bundles: Mapping[Key, Bundle], decision_log: DecisionLog, seconds: float
    ) -> None:
        self._outcomes: Counter[str] = Counter()
        self._bundles = bundles
        self._log = decision_log
        self._seconds = seconds
        self._held_body_bytes: Counter[Key] = Counter()
        # Counting through the SDK would slow every check.
        telemetry.meter.create_observable_counter(
            "holdshort.loader.checks",
            [lambda _: [Observation(n, {"outcome": name}) for name, n in self._outcomes.items()]],
            description="Checks, by what they came to",
        )

    @property
    def answered(self) -> int:
        return self._outcomes.total()

    async def check(self, dialect: Dialect, check: web.BaseRequest) -> Answer:
        try:
            key, rest = dialect.locate(_valid_unicode(check.raw_path))
            if (bundle := self._bundles.get(key)) is None or bundle.engine is None:
                raise UnavailableError(_NOT_LOADED)
            headers = merge_headers(check.raw_headers)
            request = dialect.read(check.method, rest, headers, check.remote or "")
            if check.body_exists:
                async with self._holding_body(key, check, request):
                    decision = await self._decide(bundle, request, dialect)
            else:
                decision = await self._decide(bundle, request, dialect)
        except BadRequestError as error:
            return self._refuse("bad_request", error.status, str(error))
        except TooSlowError as error:
            return self._refuse("timed_out", dialect.timeout_status, str(error))
        except UnavailableError as error:
            return self._refuse("unavailable", 503, str(error))
        except UndecidedError as error:
            return self._refuse("undecided", 500, str(error))
        self._outcomes["allowed" if decision.allowed else "denied"] += 1
        return dialect.answer(decision, request.options)

    async def try_out(self, trial: CheckRequest) -> Ruling:
        """Answers `query.decision`, for `explain`. Nothing is counted or logged."""
        server_name = trial.host.partition(":")[0] if trial.scheme == "https" else ""
        connection = Connection("HTTP/1.1", 0, "", trial.port, server_name)
        request = Request(
            trial.method,
            trial.scheme,
            trial.host,
            trial.target,
            "",
            trial.headers,
            trial.options,
            connection,
        )
        request.truncated = request.announces_body()
        try:
            bundle = self._bundles.get(Key.parse(trial.bundle))
            if bundle is None or (engine := bundle.engine) is None:
                raise UnavailableError(_NOT_LOADED)
            decision = read_decision(await self._ask(bundle, engine, input_document(request, "")))
        except BadRequestError as error:
            return Ruling(False, error.status, str(error))
        except (UnavailableError, UndecidedError) as error:
            return Ruling(error=str(error))
        status = None if decision.allowed else decision.status or 403
        return Ruling(decision.allowed, status, decision.body, decision.headers)

    def _refuse(self, outcome: str, status: int, message: str) -> Answer:
        self._outcomes[outcome] += 1
        return Answer(status, [], f"{message}\n")

    @contextlib.asynccontextmanager
    async def _holding_body(
        self, key: Key, check: web.BaseRequest, request: Request
    ) -> AsyncIterator[None]:
        cap = request.options.max_body_bytes
        wanted = min(cap + 1, check.content_length or cap + 1)
        held = self._held_body_bytes
        if wanted > min(_MAX_HELD_BODY_BYTES - held.total(), _MAX_HELD_BY_ONE_BUNDLE - held[key]):
            if not request.options.dry_run:
                raise UnavailableError("too many request bodies are being checked")
            request.truncated = True
            yield
            return
        held[key] += wanted
        try:
            try:
                async with asyncio.timeout(_BODY_SECONDS):
                    body = await check.content.readexactly(wanted)
            except asyncio.IncompleteReadError as ended:
                body = ended.partial
            except (OSError, web.RequestPayloadError):
                raise BadRequestError("the body did not arrive") from None
            request.body, request.truncated = body[:cap], len(body) > cap
            yield
        finally:
            held -= Counter({key: wanted})  # in place, and it forgets a bundle that holds nothing

    async def _decide(self, bundle: Bundle, request: Request, dialect: Dialect) -> Decision:
        request.truncated = request.truncated or not dialect.saw_whole_body(request)
        decision_id, dry_run = f"{random.getrandbits(128):032x}", request.options.dry_run
        document, engine = None, bundle.engine
        outcome: bytes | Exception
        try:
            document = input_document(request, decision_id)
            document["parsed_body"] = request.parsed_body()
            # Nothing waits between choosing the engine and using it, so no swap comes between.
            if engine is None:
                raise UnavailableError(_NOT_LOADED)
            if engine.needs_envoy and request.connection is None:
                raise UndecidedError(
                    f"the policy reads {engine.needs_envoy}, which only Envoy gives"
                )
            decision = read_decision(outcome := await self._ask(bundle, engine, document))
        except (BadRequestError, UnavailableError, UndecidedError) as error:
            outcome = error
        if document and engine and (dry_run or bundle.source.spec.decision_logs):
            self._log.record(bundle, engine, decision_id, document, outcome, dry_run)
        if dry_run:
            return _PASS
        if isinstance(outcome, Exception):
            raise outcome
        return decision

    async def _ask(self, bundle: Bundle, engine: Engine, document: dict[str, Any]) -> bytes:
        try:
            status, answer = await engine.evaluate(_encode({"input": document}), self._seconds)
        except TimeoutError:
            bundle.note_timeout()
            raise TooSlowError(f"the policy took over {self._seconds:g} s") from None
        except OSError as error:
            raise UnavailableError(error.strerror or str(error)) from None
        if status != 200:
            raise UndecidedError(f"the policy failed: {_error_code(answer)}")
        return answer


def _valid_unicode(text: str) -> str:
    if text.isascii():
        return text
    return text.encode(errors="surrogateescape").decode(errors="replace")


def _error_code(answer: bytes) -> str:
    """OPA's message may quote the input or the data, so only its code and place are passed on."""
    try:
        error = msgspec.json.decode(answer)["errors"][0]
        place = error["location"]
        return f"{error['code']} at {place['file'].rpartition('/')[2]}:{place['row']}"
    except (ValueError, LookupError, TypeError):
        return "OPA could not evaluate it"


def _is_from_a_proxy(check: web.BaseRequest) -> bool:
    names = (check.get_extra_info("peercert") or {}).get("subjectAltName", ())
    identity = Identity.among(name for kind, name in names if kind == "URI")
    return identity is not None and identity.role in _ASKERS


@contextlib.asynccontextmanager
async def serving(
    judge: Judge, dialect: Dialect, address: Address, credentials: Path | None = None
) -> AsyncIterator[None]:
    """A bare server: a router would decode the client's path, and costs time."""
    tls = Credentials.read(credentials).for_server() if credentials else None

    async def handle(check: web.BaseRequest) -> web.Response:
        if tls and not _is_from_a_proxy(check):
            return web.Response(status=403, text="this certificate is not a proxy's\n")
        if HOPS_HEADER in check.headers:
            return web.Response(status=403, text=f"{THROUGH_A_GATEWAY}\n")
        status, headers, body = await judge.check(dialect, check)
        if not body:
            return web.Response(status=status, headers=headers)
        if all(name != "content-type" for name, _ in headers):
            headers = [*headers, ("content-type", "text/plain; charset=utf-8")]
        return web.Response(status=status, headers=headers, body=body.encode())

    server = web.Server(
        handle,
        logger=_server_log,
        access_log=None,
        auto_decompress=False,
        max_line_size=_MAX_HEADER_BYTES,
        max_field_size=_MAX_HEADER_BYTES,
    )
    runner = web.ServerRunner(server, shutdown_timeout=MAX_DECISION_SECONDS)
    await runner.setup()
    try:
        with listening_on(address):
            await web.TCPSite(
                runner, address.host, address.port, backlog=1024, ssl_context=tls
            ).start()
        yield
    finally:
        await runner.cleanup()
