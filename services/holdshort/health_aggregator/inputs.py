"""Feeds the view from the heartbeat and readiness streams, and runs its timers."""

import asyncio
import logging
import time
from collections.abc import Callable

from holdshort.contracts import tables
from holdshort.contracts.health import Readiness, Report, State
from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.health_aggregator.core.causes import is_component
from holdshort.health_aggregator.core.registry import IgnoredReportError, Liveness
from holdshort.health_aggregator.core.view import View
from holdshort.health_aggregator.metrics import PropagationTimer
from holdshort.runtime import telemetry
from holdshort.runtime.connection import Connection
from holdshort.runtime.feed import Change
from holdshort.runtime.service import Runtime

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
# A longer gap between ticks means that we were frozen, and reports are waiting unread.
_FROZEN_SECONDS = 1.5
_MAX_GRACE_SECONDS = 30
# How long an instance that is ready again gets to repeat what a restarted bus has lost.
_REFILL_SECONDS = 5

_reports = telemetry.meter.create_counter(
    "holdshort.health.reports.refused", description="Reports that were late or over a limit"
)


class Inputs:
    """Calls `wake` whenever the view may have changed."""

    def __init__(
        self, runtime: Runtime, view: View, timer: PropagationTimer, wake: Callable[[], object]
    ) -> None:
        self._runtime = runtime
        self._view = view
        self._timer = timer
        self._wake = wake
        self._has_run = False
        self._is_live = False
        self._forgotten: asyncio.Queue[Instance] = asyncio.Queue()
        self._withdrawn: set[Key] = set()
        self._bus_clock_ahead = time.time() - time.monotonic()
        self._ready_since: dict[Instance, float] = {}
        # Both streams are in memory. After a bus restart, absence from them means nothing yet.
        self._reports = runtime.follow(tables.REPORTS, self._on_report, keep_absent=True)
        self._readiness = runtime.follow(tables.READINESS, self._on_readiness, keep_absent=True)

    def now(self) -> float:
        """The time on the clock that stamps the reports."""
        return time.monotonic() + self._bus_clock_ahead

    def resume(self) -> set[Key]:
        """Resumes on a new connection, allowing for the reports missed while there was none.

        Returns the resources whose readiness was cleared meanwhile.
        """
        # Only a report that this connection has shown says that an instance is back.
        self._ready_since = {
            one: time.monotonic()
            for one in self._ready_since
            if tables.REPORTS.subject(one) not in self._reports.absent
        }
        if self._has_run:  # what a first replay shows is as old as it says
            self._view.registry.grant_grace(self.now(), _MAX_GRACE_SECONDS)
        self._has_run = True
        self._tick()
        withdrawn, self._withdrawn = self._withdrawn, set()
        return withdrawn

    async def run_timers(self, connection: Connection) -> None:
        self._is_live = True
        try:
            async with asyncio.TaskGroup() as tasks:
                # Purging takes a request for each subject, and reports must expire meanwhile.
                tasks.create_task(self._tick_forever())
                while True:
                    await self._purge(connection, await self._forgotten.get())
        finally:
            self._is_live = False

    async def _tick_forever(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(_TICK_SECONDS)
            if time.monotonic() - before > _FROZEN_SECONDS:
                self._view.registry.grant_grace(self.now(), longest=2 * _TICK_SECONDS)
            self._tick()

    def _tick(self) -> None:
        for instance in self._view.registry.tick(self.now()):
            self._view.resources.forget(instance)
            self._forgotten.put_nowait(instance)
        self._drop_unrepeated_reports()
        self._wake()

    async def _purge(self, connection: Connection, instance: Instance) -> None:
        """Removes what a forgotten instance left in the streams, unless it has come back."""
        if self._view.registry.liveness(instance) in (Liveness.READY, Liveness.UNREADY):
            return
        await self._readiness.purge(connection, tables.READINESS.under(instance).prefix + ">")
        await self._reports.purge(connection, tables.REPORTS.subject(instance))

    def _drop_unrepeated_reports(self) -> None:
        settled = time.monotonic() - _REFILL_SECONDS
        refilled = [one for one, since in self._ready_since.items() if since <= settled]
        for instance in refilled:
            del self._ready_since[instance]
        if prefixes := tuple(tables.READINESS.under(instance).prefix for instance in refilled):
            for subject in [s for s in self._readiness.absent if s.startswith(prefixes)]:
                self._readiness.drop(subject)

    def _on_report(self, change: Change[Instance, Report]) -> None:
        instance, report = change.key, change.value
        if report is None:
            return
        if instance == self._runtime.instance and report.boot == self._runtime.health.boot:
            self._bus_clock_ahead = change.stored_at - time.monotonic()
        try:
            self._view.registry.record(instance, report, change.stored_at, self.now())
        except IgnoredReportError as error:
            if self._has_run and not self._is_live:
                return  # a replay repeats reports that we already have
            _reports.add(1, {"outcome": error.outcome})
            log.warning("ignored a report of %s: %s", instance, error)
            return
        if self._readiness.absent and self._view.registry.liveness(instance) is Liveness.READY:
            self._ready_since.setdefault(instance, time.monotonic())
        else:
            self._ready_since.pop(instance, None)
        self._wake()

    def _on_readiness(self, change: Change[ReportKey, Readiness]) -> None:
        resources, trace = self._view.resources, telemetry.current_trace()
        if is_component(change.key.resource):
            log.warning("ignored %s: a component speaks through its reports", change.key)
        elif change.value is None or change.value.state is State.GONE:
            resources.clear_readiness(change.key, change.value or change.tombstone_value, trace)
            if not self._is_live:
                self._withdrawn.add(change.key.resource)
        # While a lost stream is being refilled, revisions may have begun again.
        elif self._readiness.absent or not resources.is_late(change.key, change.value):
            if self._is_live:  # what a replay shows did not happen just now
                self._timer.note(change.key, change.value, time.time())
            resources.set_readiness(change.key, change.value, trace)
        self._wake()
