"""Each namespace's share of the loader's buffers, and who asks for more than is fair."""

from collections.abc import Iterable

from holdshort.contracts.keys import Key

_UNFAIR = 1.25


class BufferLimits:
    """Bytes that bundles hold. Each namespace may have `assured`, however full the others are."""

    def __init__(self, *, bundle: int, namespace: int, total: int, assured: int) -> None:
        self._limits = bundle, namespace, total, assured
        self._by_bundle: dict[Key, int] = {}
        self._by_namespace: dict[str, int] = {}
        self._total = 0

    def take(self, key: Key, size: int) -> bool:
        for_bundle, for_namespace, for_all, assured = self._limits
        bundle = self._by_bundle.get(key, 0) + size
        namespace = self._by_namespace.get(key.namespace, 0) + size
        total = self._total + size
        if bundle > for_bundle or namespace > (for_namespace if total <= for_all else assured):
            return False
        self._by_bundle[key], self._by_namespace[key.namespace] = bundle, namespace
        self._total = total
        return True

    def release(self, key: Key, size: int) -> None:
        self._total -= size
        if left := self._by_bundle.pop(key, 0) - size:
            self._by_bundle[key] = left
        if left := self._by_namespace.pop(key.namespace, 0) - size:
            self._by_namespace[key.namespace] = left


def greediest(demands: Iterable[tuple[str, float]], fair: float) -> str | None:
    """The namespace that asks for the most in all, if that is unfair and another asks too."""
    totals: dict[str, float] = {}
    for namespace, demand in demands:
        if demand:
            totals[namespace] = totals.get(namespace, 0) + demand
    if len(totals) < 2 or max(totals.values()) <= fair * _UNFAIR:
        return None
    return max(totals, key=totals.__getitem__)
