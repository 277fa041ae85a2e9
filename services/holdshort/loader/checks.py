"""Answers a proxy's check. It fails closed: no error is answered with 200."""

import asyncio
import contextlib
import functools
import itertools
import random
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Protocol

import msgspec
from opentelemetry.metrics import Observation

from holdshort.contracts.authz import MAX_BODY_BYTES
from holdshort.contracts.explanation import CheckRequest, Ruling
from holdshort.contracts.keys import Key
from holdshort.loader.bundle import Bundle
from holdshort.loader.core.bodies import BadRequestError
from holdshort.loader.core.decision import Decision, UndecidedError
from holdshort.loader.core.dialects import AuthzResponse, Dialect
from holdshort.loader.core.effects import ask_each
from holdshort.loader.core.evaluation import (
    PLAIN_RESULTS,
    Input,
    Result,
    make_input,
    read_result,
    weight_of,
)
from holdshort.loader.core.failures import MIB
from holdshort.loader.core.readings import other_readings
from holdshort.loader.core.request import (
    ClientRequest,
    described_by,
    merge_headers,
)
from holdshort.loader.core.ruling import ruling_of
from holdshort.loader.core.shares import BufferLimits
from holdshort.loader.decision_log import DecisionLog
from holdshort.loader.opa import OpaInstance
from holdshort.loader.opa_client import QueueFullError
from holdshort.loader.scheduler import LIGHT_WEIGHT, WAIT_SECONDS, Scheduler
from holdshort.runtime import telemetry
from holdshort.runtime.workers import Arguments, T, WorkerError

_BODY_SECONDS = 10
_NOT_LOADED = "the policy bundle is not ready, or is not in use"
_BACKLOG = f"the bundle's checks waited over {WAIT_SECONDS} s for their share of the loader"
_BYTES_PER_CHECK = 4096  # so that the limits on bytes also bound the connections in use
_HEAD_BYTES_PER_WEIGHT = 8  # headers are only copied, where a query is parsed
_TOO_MANY_CHECKS = "too many requests are being checked"
_TOO_MANY_BODIES = "too many request bodies are being checked"
_PASS = Decision(allowed=True)

_Decide = Callable[[Bundle, ClientRequest], Awaitable[Decision]]


class Check(Protocol):
    """A proxy's question, of which the head has arrived."""

    method: str
    target: str
    raw_headers: Sequence[tuple[bytes, bytes]]
    peer: str
    has_body: bool
    content_length: int | None

    async def read_body(self, size: int) -> bytes:
        """So much of the body, or all if it is shorter. Raises OSError if it breaks off."""


class UnavailableError(Exception):
    """The policy could not be asked."""


class DecisionTimeoutError(UnavailableError):
    """The policy ran out of time."""


class _OverloadedError(UnavailableError):
    """The check was shed, and asking again would add to the load."""


class _WorkerFailedError(UnavailableError):
    """Unlike the loss of an OPA process, it shows in no state of the bundle."""


class AuthzHandler:
    def __init__(
        self,
        bundles: Mapping[Key, Bundle],
        scheduler: Scheduler,
        decision_log: DecisionLog,
        seconds: float,
    ) -> None:
        self._outcomes: Counter[str] = Counter()
        self._bundles = bundles
        self._log = decision_log
        self._seconds = seconds
        self._scheduler = scheduler
        self._heads = BufferLimits(
            bundle=32 * MIB, namespace=64 * MIB, total=128 * MIB, assured=16 * MIB
        )
        self._bodies = BufferLimits(
            bundle=16 * MIB, namespace=32 * MIB, total=64 * MIB, assured=8 * MIB
        )
        # Counting through the SDK would slow every check.
        telemetry.meter.create_observable_counter(
            "holdshort.loader.checks",
            [lambda _: [Observation(n, {"outcome": name}) for name, n in self._outcomes.items()]],
            description="Checks, by outcome",
        )

    @property
    def answered(self) -> int:
        return self._outcomes.total()

    async def check(self, dialect: Dialect, check: Check) -> AuthzResponse:
        decision_id = f"{random.getrandbits(128):032x}"
        try:
            keys, rest = dialect.locate(check.target)
            bundles = self._loaded(keys)
            size = len(check.target) + sum(map(len, itertools.chain(*check.raw_headers)))
            run = (
                self._scheduler.run_light
                if _is_light(len(rest), size)
                else self._scheduler.run_here
            )
            request = run(keys[0], _read, dialect, check, rest)
            request.head_size = size
            decision = await self._decide_in_turn(bundles, dialect, check, request, decision_id)
            try:
                answer = dialect.answer(decision, request)
            except UndecidedError as error:
                bundles[-1].note_decision(str(error))
                raise
        except BadRequestError as error:
            refusal = self._fail("bad_request", error.status, str(error))
            return dialect.completed(refusal, decision_id)
        except DecisionTimeoutError as error:
            return self._fail("timed_out", dialect.timeout_status, str(error))
        except _OverloadedError as error:
            self._outcomes["shed"] += 1
            return AuthzResponse(503, dialect.no_retry, f"{error}\n")
        except UnavailableError as error:
            return self._fail("unavailable", 503, str(error))
        except UndecidedError as error:
            return self._fail("undecided", 500, str(error))
        self._outcomes["allowed" if decision.allowed else "denied"] += 1
        return dialect.completed(answer, decision_id)

    async def explain(self, query: CheckRequest) -> Ruling:
        """Answers `query.decision`, for `explain`. Nothing is counted or logged."""
        request, last = described_by(query), query.bundle

        async def decide(bundle: Bundle, request: ClientRequest) -> Decision:
            nonlocal last
            last = str(bundle.key)
            for reading in (*other_readings(request), request):
                asked, opa = await self._input(bundle, reading, "", is_logged=False)
                if opa is None:
                    raise UnavailableError(_NOT_LOADED)
                if not (decision := (await self._ask(bundle, opa, asked)).decision).allowed:
                    break
            return decision

        try:
            decision = await ask_each(self._loaded(query.bundles()), request, decide)
            return ruling_of(decision, request, last)
        except BadRequestError as error:
            return Ruling(False, error.status, str(error), bundle=last)
        except (UnavailableError, UndecidedError) as error:
            return Ruling(error=str(error), bundle=last)

    def _loaded(self, keys: list[Key]) -> list[Bundle]:
        bundles = [bundle for key in keys if (bundle := self._bundles.get(key)) and bundle.opa]
        if len(bundles) < len(keys):
            raise UnavailableError(_NOT_LOADED)
        return bundles

    def _fail(self, outcome: str, status: int, message: str) -> AuthzResponse:
        self._outcomes[outcome] += 1
        return AuthzResponse(status, [], f"{message}\n")

    async def _decide_in_turn(
        self,
        bundles: list[Bundle],
        dialect: Dialect,
        check: Check,
        request: ClientRequest,
        decision_id: str,
    ) -> Decision:
        """The request's bytes count against the first bundle."""
        bundle, size = bundles[0], request.head_size
        key, decide = bundle.key, functools.partial(self._decide, dialect, decision_id)
        ask = _ask_in_a_dry_run if request.options.dry_run else ask_each
        if not self._heads.take(key, size + _BYTES_PER_CHECK):
            return _overloaded(bundle, request, _TOO_MANY_CHECKS)
        try:
            has_body = check.has_body
            body_size = min(check.content_length or 0, MAX_BODY_BYTES) if has_body else 0
            for each in bundles:
                try:
                    await self._scheduler.admit(each.key, size + body_size)
                except TimeoutError:
                    return _overloaded(each, request, _BACKLOG)
            if not has_body:
                return await ask(bundles, request, decide)
            async with self._holding_body(bundle, check, request):
                return await ask(bundles, request, decide)
        finally:
            self._heads.release(key, size + _BYTES_PER_CHECK)

    @contextlib.asynccontextmanager
    async def _holding_body(
        self, bundle: Bundle, check: Check, request: ClientRequest
    ) -> AsyncIterator[None]:
        cap = request.options.max_body_bytes
        wanted = min(cap + 1, check.content_length or cap + 1)
        if not self._bodies.take(bundle.key, wanted):
            _overloaded(bundle, request, _TOO_MANY_BODIES)  # a dry run goes on without the body
            request.truncated = True
            yield
            return
        try:
            try:
                async with asyncio.timeout(_BODY_SECONDS):
                    body = await check.read_body(wanted)
            except OSError:
                raise BadRequestError("the body did not arrive") from None
            request.body, request.truncated = body[:cap], len(body) > cap
            yield
        finally:
            self._bodies.release(bundle.key, wanted)

    async def _decide(
        self, dialect: Dialect, decision_id: str, bundle: Bundle, request: ClientRequest
    ) -> Decision:
        """Of several readings, the one that decides is logged: the first denied, or the last."""
        request.truncated = request.truncated or not dialect.saw_whole_body(request)
        dry_run = request.options.dry_run
        is_logged = dry_run or bundle.source.spec.decision_logs
        asked, opa = None, None
        outcome: Result | Exception
        try:
            for reading in (*other_readings(request), request):
                # Nothing waits between choosing the instance and using it, so no swap intervenes.
                asked, opa = await self._input(bundle, reading, decision_id, is_logged)
                if asked.refusal:
                    raise asked.refusal
                if opa is None:
                    raise UnavailableError(_NOT_LOADED)
                if opa.needs_envoy and request.connection is None:
                    message = f"the policy reads {opa.needs_envoy}, which only Envoy gives"
                    raise UndecidedError(message)
                outcome = await self._evaluate(bundle, opa, asked, counts=not dry_run)
                if not outcome.decision.allowed:
                    break
        except (BadRequestError, UnavailableError, UndecidedError) as error:
            outcome = error.with_traceback(None)
        if asked and opa and is_logged:
            self._log.record(bundle, opa, decision_id, asked, outcome, dry_run)
        if isinstance(outcome, Exception):
            try:
                raise outcome
            finally:
                del outcome, asked  # or a cycle would hold the body until the next collection
        return outcome.decision

    async def _input(
        self, bundle: Bundle, request: ClientRequest, decision_id: str, is_logged: bool
    ) -> tuple[Input, OpaInstance | None]:
        """With the instance that is to decide. An input is cut to what that one reads."""
        weight = weight_of(request, is_logged)
        projection = opa.projection if (opa := bundle.opa) else None
        if _is_light(weight, request.head_size):
            run = self._scheduler.run_light
            return run(bundle.key, make_input, request, decision_id, is_logged, projection), opa
        try:
            while True:
                asked = await self._compute(
                    bundle, weight, make_input, request, decision_id, is_logged, projection
                )
                opa = bundle.opa
                if opa is None or projection is None or projection is opa.projection:
                    return asked, opa
                projection = None  # the bundle was swapped while a worker had the request
        except UnavailableError as error:
            if not request.options.dry_run:
                bundle.note_decision(str(error))
            raise

    async def _evaluate(
        self, bundle: Bundle, opa: OpaInstance, asked: Input, counts: bool
    ) -> Result:
        try:
            result = await self._ask(bundle, opa, asked)
        except _OverloadedError as error:
            if counts:
                bundle.note_overload(str(error))
            raise
        except (UndecidedError, DecisionTimeoutError, _WorkerFailedError) as error:
            if counts and opa is bundle.opa:
                bundle.note_decision(str(error))
            raise
        if counts:
            bundle.note_decision(None)
        return result

    async def _ask(self, bundle: Bundle, opa: OpaInstance, asked: Input) -> Result:
        try:
            status, answer = await opa.evaluate(asked.document, self._seconds)
        except QueueFullError as error:
            raise _OverloadedError(str(error)) from None
        except TimeoutError:
            bundle.note_timeout()
            raise DecisionTimeoutError(f"the policy took over {self._seconds:g} s") from None
        except OSError as error:
            raise UnavailableError(error.strerror or str(error)) from None
        answer = _as_in_v1(status, answer)
        if not asked.masked and (result := PLAIN_RESULTS.get(answer)):
            return result
        weight = len(answer) // (1 if asked.masked else 4)
        return await self._compute(bundle, weight, read_result, answer, bool(asked.masked))

    async def _compute(
        self,
        bundle: Bundle,
        weight: int,
        function: Callable[[*Arguments], T],
        *arguments: *Arguments,
    ) -> T:
        try:
            return await self._scheduler.run(bundle.key, weight, function, *arguments)
        except TimeoutError:
            raise DecisionTimeoutError(_BACKLOG) from None
        except WorkerError as error:
            raise _WorkerFailedError(str(error)) from None


async def _ask_in_a_dry_run(
    bundles: list[Bundle], request: ClientRequest, decide: _Decide
) -> Decision:
    """The log shows what enforcing would do."""
    with contextlib.suppress(BadRequestError, UnavailableError, UndecidedError):
        await ask_each(bundles, request, decide)
    return _PASS


def _read(dialect: Dialect, check: Check, rest: str) -> ClientRequest:
    return dialect.read(check.method, rest, merge_headers(check.raw_headers), check.peer)


def _is_light(weight: int, head_size: int) -> bool:
    return weight + head_size // _HEAD_BYTES_PER_WEIGHT <= LIGHT_WEIGHT


def _overloaded(bundle: Bundle, request: ClientRequest, message: str) -> Decision:
    """Refuses the check, and lets the bundle's verdict say why."""
    if request.options.dry_run:
        return _PASS
    bundle.note_overload(message)
    raise _OverloadedError(message)


def _as_in_v1(status: int, answer: bytes) -> bytes:
    """The form of OPA's other answers, with no `result` for a decision that is undefined."""
    if status == 200:
        return b'{"result":%b}' % answer
    if status == 404:
        return b"{}"
    raise UndecidedError(f"the policy failed: {_error_code(answer)}")


def _error_code(answer: bytes) -> str:
    """OPA's message may quote the input or the data, so only its code and place are passed on."""
    try:
        error = msgspec.json.decode(answer)["errors"][0]
        place = error["location"]
        return f"{error['code']} at {place['file'].rpartition('/')[2]}:{place['row']}"
    except (ValueError, LookupError, TypeError):
        return "OPA could not evaluate it"
