"""A token bucket of seconds for each namespace."""


class Allowances:
    def __init__(self, most: float, share: float) -> None:
        """`share` is the part of the passing time that a namespace gets back."""
        self._most = most
        self._share = share
        self._full_at: dict[str, float] = {}

    def left(self, namespace: str, now: float) -> float:
        """Negative for one that has spent more than it had."""
        return self._most - max(self._full_at.get(namespace, now) - now, 0) * self._share

    def spend(self, namespace: str, seconds: float, now: float) -> None:
        self._full_at = {name: at for name, at in self._full_at.items() if at > now}
        self._full_at[namespace] = self._full_at.get(namespace, now) + seconds / self._share
