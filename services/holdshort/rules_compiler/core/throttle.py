"""A rate limit on the records that one namespace's changes rewrite.

Every namespace waits while records are stored, and one small edit can rewrite thousands. So a
namespace may rewrite as many as its quota at once, and as many again in each period.
"""

import math
from collections.abc import Iterator
from typing import Any

from holdshort.contracts.keys import Key
from holdshort.contracts.quotas import Limits
from holdshort.contracts.records import Accepted
from holdshort.contracts.sharing import TokenBuckets

PERIOD_SECONDS = 300


class Throttle:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._buckets = TokenBuckets(1, PERIOD_SECONDS, longest_delay=PERIOD_SECONDS)
        self._held: dict[str, dict[Key, Accepted[Any]]] = {}  # of the throttled namespaces

    @property
    def next_release(self) -> float:
        return min(map(self._buckets.ready_at, self._held), default=math.inf)

    def charge(self, namespace: str, records: int, now: float) -> None:
        seconds = PERIOD_SECONDS * records / max(1, self._limits.of(namespace))
        self._buckets.charge(namespace, seconds, now)
        if self._buckets.delay(namespace, now):
            self._held.setdefault(namespace, {})

    def hold(self, key: Key, record: Accepted[Any]) -> bool:
        """Keeps the revision for later, if its namespace is throttled."""
        if (held := self._held.get(key.namespace)) is not None:
            held[key] = record
        return held is not None

    def held(self, key: Key) -> Accepted[Any] | None:
        return self._held.get(key.namespace, {}).get(key)

    def discard(self, key: Key) -> None:
        self._held.get(key.namespace, {}).pop(key, None)

    def release(self, now: float) -> Iterator[tuple[Key, Accepted[Any]]]:
        for namespace in [one for one in self._held if not self._buckets.delay(one, now)]:
            yield from self._held.pop(namespace).items()
