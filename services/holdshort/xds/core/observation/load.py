"""One cluster's traffic: whether too much of it fails, and its last minutes for the dashboard."""

import math
from collections.abc import Sequence

from holdshort.contracts.error_rate import ErrorRate, Threshold
from holdshort.contracts.inspection import TRAFFIC_SECONDS, TRAFFIC_STEP_SECONDS
from holdshort.xds.core import ir
from holdshort.xds.core.envoy.policies import failover
from holdshort.xds.core.observation.lrs import Tries


class Load:
    def __init__(self, threshold: Threshold) -> None:
        self.rate = ErrorRate(threshold)
        self.blamed: ir.Endpoint | None = None  # the one that failed most, as it began to fail
        self.steps: dict[int, tuple[int, int]] = {}  # requests and errors, by when each step began

    def add(self, tries: Sequence[Tries], now: float) -> None:
        succeeded, failed = sum(one.succeeded for one in tries), sum(one.failed for one in tries)
        # A failed connection is tried again elsewhere, so it fails a request only if all do.
        if not succeeded and not failed:
            failed = math.ceil(sum(one.unconnected for one in tries) / failover.TRIES)
        if not succeeded and not failed:
            return
        self.rate.add(now, succeeded + failed, failed)
        if failed and not self.rate.is_failing:
            self.blamed = max(tries, key=lambda one: (one.failed, one.unconnected)).endpoint
        step = int(now // TRAFFIC_STEP_SECONDS * TRAFFIC_STEP_SECONDS)
        requests, errors = self.steps.get(step, (0, 0))
        self.steps[step] = requests + succeeded + failed, errors + failed

    def update(self, now: float) -> bool:
        """Returns whether it has begun or ceased to fail."""
        while self.steps and (oldest := next(iter(self.steps))) < now - TRAFFIC_SECONDS:
            del self.steps[oldest]
        return self.rate.update(now)
