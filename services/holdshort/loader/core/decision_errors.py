"""Whether a bundle's decisions are failing: undefined, ill-typed, broken or out of time."""

import math

from holdshort.contracts.error_rate import ErrorRate, Threshold

_THRESHOLD = Threshold(share=0.2, requests=1, seconds=10)
# A policy does not mend itself, so without checks the last ones count for this long.
_REMEMBER_SECONDS = 60
_LOG_EVERY_SECONDS = 10


class DecisionErrors:
    def __init__(self) -> None:
        self.error: str | None = None  # the one with which they began to fail
        self.forgotten_at = math.inf
        self._rate = ErrorRate(_THRESHOLD)
        self._logged_at = -math.inf

    def note(self, error: str | None, now: float) -> bool:
        """Takes one decision. Returns whether they have begun or ceased to fail."""
        self._rate.add(now, 1, error is not None)
        has_changed = bool(error or self.error) and self._rate.update(now)
        if has_changed:
            self.error = error if self._rate.is_failing else None
        if error or has_changed:
            self.forgotten_at = now + _REMEMBER_SECONDS if self.error else math.inf
        return has_changed

    def is_worth_logging(self, now: float) -> bool:
        if is_due := now - self._logged_at >= _LOG_EVERY_SECONDS:
            self._logged_at = now
        return is_due
