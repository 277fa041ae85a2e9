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
from holdshort.health_aggregator.public_reports import PublicFollower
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
_COMPLAINT_SECONDS = 1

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
        self._forgotten: set[Instance] = set()
        self._own: set[Instance] = set()  # those that write our services' streams
        self._complain_at = 0.0
        self._withdrawn: set[Key] = set()
        self._bus_clock_ahead = time.time() - time.monotonic()
        self._ready_since: dict[Instance, float] = {}
        # These streams are in memory. After a bus restart, absence from them means nothing yet.
        self._own_reports = runtime.follow(
            tables.OWN_REPORTS, self._on_own_report, keep_absent=True
        )
        self._own_readiness = runtime.follow(
            tables.OWN_READINESS, self._on_own_readiness, keep_absent=True
        )
        self._reports = PublicFollower(tables.REPORTS, self._on_public_report, self._admits_report)
        self._readiness = PublicFollower(
            tables.READINESS,
            self._on_readiness,
            self._admits_readiness,
            on_loss=lambda component: view.registry.note_loss(component, self.now()),
        )
        runtime.add_follower(self._reports)
        runtime.add_follower(self._readiness)

    def now(self) -> float:
        """The time on the clock that stamps the reports."""
        return time.monotonic() + self._bus_clock_ahead

    def resume(self) -> set[Key]:
        """Resumes on a new connection, allowing for the reports missed while there was none.

        Returns the resources whose readiness was cleared meanwhile.
        """
        # Only a report that this connection has shown says that an instance is back.
        self._ready_since = {
            one: time.monotonic() for one in self._ready_since if not self._is_absent(one)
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
                tasks.create_task(self._reports.keep_room(connection, self._standing))
                tasks.create_task(self._readiness.keep_room(connection, self._standing))
                while True:
                    await self._purge(connection)
                    await asyncio.sleep(_TICK_SECONDS)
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
        forgotten = self._view.registry.tick(self.now())
        self._view.resources.forget(*filter(self._is_silent, forgotten))
        self._forgotten.update(forgotten)
        self._drop_unrepeated_reports()
        self._wake()

    async def _purge(self, connection: Connection) -> None:
        """Removes what forgotten instances left in the streams, unless they have come back."""
        forgotten, self._forgotten = self._forgotten, set()
        own = forgotten & self._own
        for follower, instances in (
            (self._own_readiness, own),
            (self._own_reports, own),
            (self._readiness, forgotten),
            (self._reports, forgotten),
        ):
            if tokens := {(one.component, one.name) for one in instances if self._is_silent(one)}:
                await follower.purge(connection, tokens)
        self._own -= {one for one in own if self._is_silent(one)}

    def _is_silent(self, instance: Instance) -> bool:
        return self._view.registry.liveness(instance) not in (Liveness.READY, Liveness.UNREADY)

    def _is_absent(self, instance: Instance) -> bool:
        follower = self._own_reports if instance in self._own else self._reports
        return follower.table.subject(instance) in follower.absent

    def _standing(self, name: str) -> int:
        """Whose reports go last when a public stream fills: the running, and then the declared."""
        component = self._view.registry.components.get(name)
        return bool(component.liveness) + component.declared if component else 0

    @property
    def _is_refilling(self) -> bool:
        return bool(self._own_readiness.absent or self._readiness.absent)

    def _drop_unrepeated_reports(self) -> None:
        settled = time.monotonic() - _REFILL_SECONDS
        refilled = {one for one, since in self._ready_since.items() if since <= settled}
        for instance in refilled:
            del self._ready_since[instance]
        for follower in (self._own_readiness, self._readiness) if refilled else ():
            for subject in [
                s for s in follower.absent if follower.table.key(s).instance in refilled
            ]:
                follower.drop(subject)

    def _note_own(self, instance: Instance) -> None:
        """From now on, nothing that the public streams hold under its name counts."""
        if instance not in self._own:
            self._own.add(instance)
            self._readiness.evict_all(tables.READINESS.under(instance).prefix)

    def _admits_report(self, subject: str) -> bool:
        instance = _reporter(subject)
        if instance in self._own or self._view.registry.has_room(instance):
            return True
        self._note_ignored(instance, "over_limit", "there are too many components or instances")
        return False

    def _admits_readiness(self, subject: str) -> bool:
        """The reports of a component whose heartbeat is refused would never count."""
        instance, registry = _reporter(subject), self._view.registry
        is_heard = instance.component in registry.components or registry.has_room(instance)
        return is_heard and instance not in self._own

    def _note_ignored(self, instance: Instance, outcome: str, why: object) -> None:
        _reports.add(1, {"outcome": outcome})
        if time.monotonic() >= self._complain_at:
            self._complain_at = time.monotonic() + _COMPLAINT_SECONDS
            log.warning("ignored a report of %.200s: %s", instance, why)

    def _on_own_report(self, change: Change[Instance, Report]) -> None:
        self._note_own(change.key)
        self._on_report(change)

    def _on_public_report(self, change: Change[Instance, Report]) -> None:
        if change.key not in self._own:
            self._on_report(change)

    def _on_report(self, change: Change[Instance, Report]) -> None:
        instance, report = change.key, change.value
        if report is None:
            return
        if instance == self._runtime.instance and report.boot == self._runtime.health.boot:
            self._bus_clock_ahead = change.stored_at - time.monotonic()
        is_own = instance in self._own
        try:
            self._view.registry.record(instance, report, change.stored_at, self.now(), is_own)
        except IgnoredReportError as error:
            # A replay repeats reports that we already have, and a public copy may come first.
            if not is_own and (self._is_live or not self._has_run):
                self._note_ignored(instance, error.outcome, error)
            return
        if self._is_refilling and self._view.registry.liveness(instance) is Liveness.READY:
            self._ready_since.setdefault(instance, time.monotonic())
        else:
            self._ready_since.pop(instance, None)
        self._wake()

    def _on_own_readiness(self, change: Change[ReportKey, Readiness]) -> None:
        self._note_own(change.key.instance)
        self._on_readiness(change)

    def _on_readiness(self, change: Change[ReportKey, Readiness]) -> None:
        resources, trace = self._view.resources, telemetry.current_trace()
        if is_component(change.key.resource):
            log.warning("ignored %s: a component speaks through its reports", change.key)
        elif change.value is None or change.value.state is State.GONE:
            resources.clear_readiness(change.key, change.value or change.tombstone_value, trace)
            if not self._is_live:
                self._withdrawn.add(change.key.resource)
        # While a lost stream is being refilled, revisions may have begun again.
        elif self._is_refilling or not resources.is_late(change.key, change.value):
            if self._is_live:  # what a replay shows did not happen just now
                self._timer.note(change.key, change.value, time.time())
            resources.set_readiness(change.key, change.value, trace)
        self._wake()


def _reporter(subject: str) -> Instance:
    """Of a public subject, which may be malformed."""
    _, component, name, *_ = (*subject.split(".", 3), "")
    return Instance(component, name)
