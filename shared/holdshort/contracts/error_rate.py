"""Whether enough of the recent requests failed to say so, with hysteresis. It reads no clock."""

from collections import deque
from typing import NamedTuple

_STEP_SECONDS = 0.5  # requests that are closer than this share a sample


class Threshold(NamedTuple):
    """At least this `share` of at least so many `requests`, in so many `seconds`."""

    share: float
    requests: int
    seconds: float


class _Sample(NamedTuple):
    at: float
    requests: int
    failures: int


class ErrorRate:
    """It recovers at half the share, or when half of the time has passed with successes alone."""

    def __init__(self, threshold: Threshold) -> None:
        self.is_failing = False
        self._threshold = threshold
        self._samples: deque[_Sample] = deque()

    @property
    def is_idle(self) -> bool:
        return not self._samples

    def add(self, now: float, requests: int, failures: int) -> None:
        self._drop_old(now)
        if self._samples and now - self._samples[-1].at < _STEP_SECONDS:
            now, more, more_failed = self._samples.pop()
            requests, failures = requests + more, failures + more_failed
        self._samples.append(_Sample(now, requests, failures))

    def clear(self) -> None:
        self._samples.clear()
        self.is_failing = False

    def update(self, now: float) -> bool:
        """Returns whether `is_failing` has changed."""
        share, least, seconds = self._threshold
        self._drop_old(now)
        was_failing = self.is_failing
        requests, failures = self._since(now - seconds)
        if not was_failing:
            self.is_failing = requests >= least and failures >= share * requests
        else:
            lately, failed_lately = self._since(now - seconds / 2)
            if failures <= share / 2 * requests or (lately >= least / 2 and not failed_lately):
                self.clear()  # or the old failures would set it again
        return self.is_failing != was_failing

    def _drop_old(self, now: float) -> None:
        while self._samples and self._samples[0].at <= now - self._threshold.seconds:
            self._samples.popleft()

    def _since(self, start: float) -> tuple[int, int]:
        recent = [one for one in self._samples if one.at > start]
        return sum(one.requests for one in recent), sum(one.failures for one in recent)
