"""Publishes verdicts on the bus, and answers health queries."""

import asyncio
import contextlib
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable

import msgspec

from holdshort.contracts import subjects
from holdshort.contracts.health import HEARTBEAT_SECONDS, OverallVerdict, State
from holdshort.contracts.keys import Key, is_token
from holdshort.health_aggregator.core.causes import is_component
from holdshort.health_aggregator.core.resources import Transition
from holdshort.health_aggregator.core.view import View, resource_verdict
from holdshort.health_aggregator.metrics import PropagationTimer
from holdshort.health_aggregator.worked_store import WorkedStore
from holdshort.runtime import telemetry
from holdshort.runtime.connection import Connection, Message
from holdshort.runtime.errors import RefusedError

log = logging.getLogger(__name__)

QUERIES = subjects.query(f"{subjects.HEALTH}.>")

_BATCH_SIZE = 256
_MAX_OPEN_TRACES = 10_000
_OVERALL_PAUSE_SECONDS = 0.1


class VerdictPublisher:
    def __init__(
        self,
        view: View,
        timer: PropagationTimer,
        worked: WorkedStore,
        leading: Callable[[], Awaitable[None]],
    ) -> None:
        self._leading = leading
        self._view = view
        self._timer = timer
        self._worked = worked
        self._open_traces: OrderedDict[Key, str] = OrderedDict()
        self._work = asyncio.Event()
        self._changed = asyncio.Event()

    def wake(self) -> None:
        if self._view.changed_components or self._view.resources.dirty:
            self._work.set()

    async def run_standby(self, on_current: Callable[[], object]) -> None:
        resources = self._view.resources
        while True:
            self._work.clear()
            while resources.dirty:
                for transition, _ in list(resources.reconcile(time.time(), _BATCH_SIZE)):
                    self._timer.observe(transition)
                await asyncio.sleep(0)
            on_current()
            await self._work.wait()

    async def catch_up(self, connection: Connection, withdrawn: set[Key]) -> None:
        """Publishes every resource's verdict, since we cannot know what subscribers have missed."""
        resources = self._view.resources
        gone = {t.key for t in resources.transitions if t.evaluation.status.state is State.GONE}
        for key in gone | withdrawn:
            if key not in resources.records:
                await self._publish_resource(connection, resources.current(key, time.time()))
        for count, record in enumerate(list(resources.records.values())):
            if record.evaluation and record.key not in resources.dirty:
                await self._publish_resource(
                    connection, Transition(record.key, record.evaluation, record.since)
                )
            if count % _BATCH_SIZE == 0:
                await asyncio.sleep(0)
        for _ in range(0, len(resources.dirty), _BATCH_SIZE):
            await self._reconcile_batch(connection)

    async def publish_changes(self, connection: Connection) -> None:
        view = self._view
        while True:
            self.wake()
            await self._work.wait()
            self._work.clear()
            if names := set(view.changed_components):
                view.changed_components.clear()
                self._changed.set()
                await self._publish_components(connection, names)
            if view.resources.dirty:
                await self._reconcile_batch(connection)

    async def publish_overall(self, connection: Connection) -> None:
        last: OverallVerdict | None = None
        beat_due = 0.0
        while True:
            self._changed.clear()
            is_beat = time.monotonic() >= beat_due
            verdict = self._view.overall(time.time())
            if is_beat or (last and verdict != msgspec.structs.replace(last, at=verdict.at)):
                await self._publish(connection, subjects.OVERALL, last := verdict)
            if is_beat:
                beat_due = time.monotonic() + HEARTBEAT_SECONDS
                await self._publish_components(connection, set(self._view.registry.components))
            await asyncio.sleep(_OVERALL_PAUSE_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(beat_due - time.monotonic()):
                    await self._changed.wait()

    def answer(self, request: Message) -> object:
        now = time.time()
        match request.subject.split(".", 3)[2:]:
            case ["overall"]:
                return self._view.overall(now)
            case ["component", name] if is_token(name):
                return self._view.component(name, now)
            case ["group", name] if is_token(name):
                return self._view.group(name, now)
            case ["resource", tokens] if not is_component(key := Key.parse(tokens)):
                return resource_verdict(self._view.resources.current(key, now))
        raise ValueError(
            "ask for overall, component.<name>, group.<name> or resource.<kind>.<namespace>.<name>"
        )

    async def _reconcile_batch(self, connection: Connection) -> None:
        for transition, trace in list(self._view.resources.reconcile(time.time(), _BATCH_SIZE)):
            self._changed.set()
            self._timer.observe(transition)
            self._worked.note(transition.key)
            trace = self._continue_trace(transition, trace)
            if trace is None:
                await self._publish_resource(connection, transition)
            else:
                state = transition.evaluation.status.state
                with telemetry.span("verdict", trace, transition.key, state=state):
                    await self._publish_resource(connection, transition)
        await asyncio.sleep(0)

    def _continue_trace(self, transition: Transition, trace: telemetry.Trace) -> telemetry.Trace:
        """A trace lasts until its resource is ok, even if the last step has none of its own."""
        earlier = self._open_traces.pop(transition.key, None)
        trace = trace or earlier
        if trace and transition.evaluation.status.state not in (State.OK, State.GONE):
            self._open_traces[transition.key] = trace
            if len(self._open_traces) > _MAX_OPEN_TRACES:
                self._open_traces.popitem(last=False)
        return trace

    async def _publish_components(self, connection: Connection, names: set[str]) -> None:
        view, now = self._view, time.time()
        for name in names:
            await self._publish(
                connection, subjects.component_health(name), view.component(name, now)
            )
        for group, members in view.groups.items():
            if not names.isdisjoint(members):
                await self._publish(
                    connection, subjects.group_health(group), view.group(group, now)
                )

    async def _publish_resource(self, connection: Connection, transition: Transition) -> None:
        subject = subjects.resource_health(transition.key)
        await self._publish(connection, subject, resource_verdict(transition))

    async def _publish(self, connection: Connection, subject: str, verdict: object) -> None:
        await self._leading()
        try:
            headers = telemetry.trace_headers() or None
            await connection.publish(subject, msgspec.json.encode(verdict), headers)
        except RefusedError as error:
            log.warning("could not publish on %s: %s", subject, error)
