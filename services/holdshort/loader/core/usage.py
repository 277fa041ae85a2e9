"""Reference counts of the bundles that routes name."""

from collections import Counter
from collections.abc import Hashable

from holdshort.contracts.keys import Key


class Usage:
    def __init__(self) -> None:
        self._named_by: dict[Hashable, frozenset[Key]] = {}
        self._counts: Counter[Key] = Counter()

    def __contains__(self, bundle: Key) -> bool:
        return bundle in self._counts

    def update(self, user: Hashable, bundles: frozenset[Key]) -> list[Key]:
        """Returns the bundles that gained their first user or lost their last."""
        before = self._named_by.pop(user, frozenset())
        if bundles:
            self._named_by[user] = bundles
        changed = [bundle for bundle in bundles if bundle not in self._counts]
        self._counts.update(bundles)
        self._counts.subtract(before)
        for bundle in before:
            if not self._counts[bundle]:
                del self._counts[bundle]
                changed.append(bundle)
        return changed
