"""The ext_authz and forward-auth servers. They fail closed: no error is answered with 200."""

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
from holdshort.loader.core.dialects import AuthzResponse, Dialect
from holdshort.loader.core.failures import MIB
from holdshort.loader.core.request import (
    ClientRequest,
    DownstreamConnection,
    input_document,
    merge_headers,
)
from holdshort.loader.decision_log import DecisionLog, Evaluated
from holdshort.loader.opa import OpaInstance
from holdshort.runtime import telemetry
from holdshort.runtime.credentials import Credentials
from holdshort.runtime.errors import listening_on
from holdshort.runtime.settings import Address

_MAX_HELD_BODY_BYTES = 32 * MIB
_MAX_HELD_BY_ONE_BUNDLE = 16 * MIB  # so that one slow policy leaves room for the others
_BODY_SECONDS = 10
_MAX_HEADER_BYTES = 96 * 1024  # all that Envoy can be set to accept
_NOT_LOADED = "the policy bundle is not ready, or is not in use"
_CLIENT_ROLES = PROXIES | {Role.FORWARD_AUTH}
_PASS = Decision(allowed=True)

_encode = msgspec.json.Encoder().encode


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp's complaint of a malformed request holds the line at fault, credentials and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_server_log = logging.getLogger(__name__)
_server_log.addFilter(_quotes_no_request)


class UnavailableError(Exception):
    """The policy could not be asked."""


class DecisionTimeoutError(UnavailableError):
    """The policy ran out of time."""


class AuthzHandler:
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
            description="Checks, by outcome",
        )

    @property
    def answered(self) -> int:
        return self._outcomes.total()

    async def check(self, dialect: Dialect, check: web.BaseRequest) -> AuthzResponse:
        try:
            key, rest = dialect.locate(_valid_unicode(check.raw_path))
            if (bundle := self._bundles.get(key)) is None or bundle.opa is None:
                raise UnavailableError(_NOT_LOADED)
            headers = merge_headers(check.raw_headers)
            request = dialect.read(check.method, rest, headers, check.remote or "")
            if check.body_exists:
                async with self._holding_body(key, check, request):
                    decision = await self._decide(bundle, request, dialect)
            else:
                decision = await self._decide(bundle, request, dialect)
        except BadRequestError as error:
            return self._fail("bad_request", error.status, str(error))
        except DecisionTimeoutError as error:
            return self._fail("timed_out", dialect.timeout_status, str(error))
        except UnavailableError as error:
            return self._fail("unavailable", 503, str(error))
        except UndecidedError as error:
            return self._fail("undecided", 500, str(error))
        self._outcomes["allowed" if decision.allowed else "denied"] += 1
        return dialect.answer(decision, request)

    async def explain(self, query: CheckRequest) -> Ruling:
        """Answers `query.decision`, for `explain`. Nothing is counted or logged."""
        server_name = query.host.partition(":")[0] if query.scheme == "https" else ""
        connection = DownstreamConnection("HTTP/1.1", 0, "", query.port, server_name)
        request = ClientRequest(
            query.method,
            query.scheme,
            query.host,
            query.target,
            "",
            query.headers,
            query.options,
            connection,
        )
        request.truncated = request.announces_body()
        try:
            bundle = self._bundles.get(Key.parse(query.bundle))
            if bundle is None or (opa := bundle.opa) is None:
                raise UnavailableError(_NOT_LOADED)
            decision = read_decision(await self._ask(bundle, opa, input_document(request, "")))
        except BadRequestError as error:
            return Ruling(False, error.status, str(error))
        except (UnavailableError, UndecidedError) as error:
            return Ruling(error=str(error))
        status = None if decision.allowed else decision.status or 403
        return Ruling(decision.allowed, status, decision.body, decision.headers)

    def _fail(self, outcome: str, status: int, message: str) -> AuthzResponse:
        self._outcomes[outcome] += 1
        return AuthzResponse(status, [], f"{message}\n")

    @contextlib.asynccontextmanager
    async def _holding_body(
        self, key: Key, check: web.BaseRequest, request: ClientRequest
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

    async def _decide(self, bundle: Bundle, request: ClientRequest, dialect: Dialect) -> Decision:
        request.truncated = request.truncated or not dialect.saw_whole_body(request)
        decision_id, dry_run = f"{random.getrandbits(128):032x}", request.options.dry_run
        document, opa = None, bundle.opa
        outcome: Evaluated | Exception
        try:
            document = input_document(request, decision_id)
            document["parsed_body"] = request.parsed_body()
            # Nothing waits between choosing the instance and using it, so no swap comes between.
            if opa is None:
                raise UnavailableError(_NOT_LOADED)
            if opa.needs_envoy and request.connection is None:
                raise UndecidedError(f"the policy reads {opa.needs_envoy}, which only Envoy gives")
            outcome = await self._evaluate(bundle, opa, document, counts=not dry_run)
        except (BadRequestError, UnavailableError, UndecidedError) as error:
            outcome = error
        if document and opa and (dry_run or bundle.source.spec.decision_logs):
            self._log.record(bundle, opa, decision_id, document, outcome, dry_run)
        if dry_run:
            return _PASS
        if isinstance(outcome, Exception):
            raise outcome
        return outcome.decision

    async def _evaluate(
        self, bundle: Bundle, opa: OpaInstance, document: dict[str, Any], counts: bool
    ) -> Evaluated:
        try:
            answer = await self._ask(bundle, opa, document)
            evaluated = Evaluated(read_decision(answer), answer)
        except (UndecidedError, DecisionTimeoutError) as error:
            if counts and opa is bundle.opa:
                bundle.note_decision(str(error))
            raise
        if counts:
            bundle.note_decision(None)
        return evaluated

    async def _ask(self, bundle: Bundle, opa: OpaInstance, document: dict[str, Any]) -> bytes:
        try:
            status, answer = await opa.evaluate(_encode({"input": document}), self._seconds)
        except TimeoutError:
            bundle.note_timeout()
            raise DecisionTimeoutError(f"the policy took over {self._seconds:g} s") from None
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
    return identity is not None and identity.role in _CLIENT_ROLES


@contextlib.asynccontextmanager
async def serving(
    handler: AuthzHandler, dialect: Dialect, address: Address, credentials: Path | None = None
) -> AsyncIterator[None]:
    """A bare server: a router would decode the client's path, and costs time."""
    tls = Credentials.read(credentials).for_server() if credentials else None

    async def handle(check: web.BaseRequest) -> web.Response:
        if tls and not _is_from_a_proxy(check):
            return web.Response(status=403, text="this certificate is not a proxy's\n")
        if HOPS_HEADER in check.headers:
            return web.Response(status=403, text=f"{THROUGH_A_GATEWAY}\n")
        status, headers, body = await handler.check(dialect, check)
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
