"""Slows a flood of events while other namespaces are at work.

Every service and proxy pays for an accepted event, several times what intake does, and they all
read events in order. So to be overtaken in intake is not enough: the flood has to pause.
"""

from holdshort.contracts.sharing import Contention, TokenBuckets

_SHARE_OF_TIME = 0.1
_BURST_SECONDS = 0.3
# A flood may be `_MOST_AHEAD` seconds ahead of its share. It waits off the rest in pauses of some
# length, since spurts cost the other services less than single events would.
_MOST_AHEAD, _LEAST_PAUSE, _LONGEST_PAUSE = 1.0, 0.5, 2.0


class Floods:
    def __init__(self) -> None:
        self._time = TokenBuckets(_SHARE_OF_TIME, _BURST_SECONDS, _MOST_AHEAD + _LONGEST_PAUSE)
        self._modest = Contention()  # floods do not pause for each other

    def charge(self, namespace: str, seconds: float, now: float) -> None:
        self._time.charge(namespace, seconds, now)
        if not self._time.delay(namespace, now):
            self._modest.note(namespace, now)

    def pause(self, namespace: str, now: float) -> float:
        """How long the namespace's next event has to wait."""
        excess = self._time.delay(namespace, now) - _MOST_AHEAD
        return excess if excess >= _LEAST_PAUSE and self._modest.has_rival(namespace, now) else 0
