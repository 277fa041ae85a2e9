"""One cluster's traffic: whether too much of it fails, and its last minutes for the dashboard."""

import math
from collections.abc import Sequence

from holdshort.contracts.error_rate import ErrorRate, Threshold
from holdshort.contracts.inspection import TRAFFIC_SECONDS, TRAFFIC_STEP_SECONDS, Traffic
from holdshort.xds.core import ir
from holdshort.xds.core.envoy.policies import failover
from holdshort.xds.core.observation.lrs import Tries

# How long a run of failures counts, where requests are too few for the threshold.
_QUIET_SECONDS = 60


class Load:
    def __init__(self, threshold: Threshold) -> None:
        self.failure: str | None = None  # how it began to fail, while it does
        self.steps: Traffic = {}
        self._threshold = threshold
        self._rate = ErrorRate(threshold)
        self._last_failure = ""
        self._succeeded_at = -math.inf
        self._in_a_row = 0
        self._run_ends_at = -math.inf

    @property
    def is_idle(self) -> bool:
        return not self.steps and self._rate.is_idle

    def add(self, tries: Sequence[Tries], now: float) -> None:
        if succeeded := sum(one.succeeded for one in tries):
            self._succeeded_at, self._in_a_row, self._run_ends_at = now, 0, -math.inf
        failed = self._failures_among(tries, now)
        if not (succeeded or failed):
            return
        self._rate.add(now, succeeded + failed, failed)
        self._rate.update(now)
        self._in_a_row += 0 if succeeded else failed
        if self._in_a_row >= self._threshold.requests and not self._rate.is_failing:
            self._run_ends_at = now + _QUIET_SECONDS
        step = int(now // TRAFFIC_STEP_SECONDS * TRAFFIC_STEP_SECONDS)
        requests, errors = self.steps.get(step, (0, 0))
        self.steps[step] = requests + succeeded + failed, errors + failed

    def start_afresh(self) -> None:
        """For other endpoints, of which the errors so far say nothing."""
        self._rate.clear()
        self.failure, self._in_a_row, self._run_ends_at = None, 0, -math.inf

    def update(self, now: float) -> bool:
        """Returns whether it has begun or ceased to fail."""
        while self.steps and (oldest := next(iter(self.steps))) < now - TRAFFIC_SECONDS:
            del self.steps[oldest]
        self._rate.update(now)
        is_failing = self._rate.is_failing or now < self._run_ends_at
        if has_changed := is_failing != bool(self.failure):
            self.failure = self._last_failure if is_failing else None
        return has_changed

    def _failures_among(self, tries: Sequence[Tries], now: float) -> int:
        """A failed connection is tried again elsewhere, and clients give up for reasons of their
        own. So those two count only while nothing succeeds."""
        is_silent = now - self._succeeded_at > self._threshold.seconds / 2
        if failed := sum(one.failed for one in tries):
            how, worst = "end in a 5xx, a reset or a time-out", max(tries, key=lambda t: t.failed)
        elif self._succeeded_at < now and (unconnected := sum(one.unconnected for one in tries)):
            failed = math.ceil(unconnected / failover.TRIES)
            how, worst = "get no connection", max(tries, key=lambda one: one.unconnected)
        elif is_silent and (failed := sum(one.abandoned for one in tries)):
            how, worst = (
                "get no answer before the client gives up",
                max(tries, key=lambda t: t.abandoned),
            )
        else:
            return 0
        self._last_failure = f"requests {how}, most of them at {ir.address(worst.endpoint)}"
        return failed
