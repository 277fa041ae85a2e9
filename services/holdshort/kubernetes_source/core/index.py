"""A many-to-many relation that can be read from either side."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Set
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class Index(Generic[K, V]):
    def __init__(self) -> None:
        self._values: dict[K, frozenset[V]] = {}
        self._keys: defaultdict[V, set[K]] = defaultdict(set)

    def set(self, key: K, values: Iterable[V]) -> frozenset[V]:
        """Returns the values that the key has gained or lost."""
        before, after = self._values.pop(key, frozenset()), frozenset(values)
        if after:
            self._values[key] = after
        for value in after - before:
            self._keys[value].add(key)
        for value in before - after:
            self._keys[value].remove(key)
            if not self._keys[value]:
                del self._keys[value]
        return before ^ after

    def values(self, key: K) -> frozenset[V]:
        return self._values.get(key, frozenset())

    def keys(self, value: V) -> Set[K]:
        return self._keys.get(value, frozenset())
