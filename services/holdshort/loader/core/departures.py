"""Finds bundles that still decide for a serving route whose accepted revision has left them."""

from holdshort.contracts.keys import Key
from holdshort.contracts.routes import CheckedMatch
from holdshort.loader.core.usage import Usage

Guards = frozenset[CheckedMatch]


class Departures:
    """Such a bundle's next revision was not written for those requests, and so must wait."""

    def __init__(self) -> None:
        self._accepted: dict[Key, Guards] = {}
        self._serving: dict[Key, Guards] = {}
        self._left = Usage()

    def __contains__(self, bundle: Key) -> bool:
        return bundle in self._left

    def accepted(self, route: Key, guards: Guards) -> list[Key]:
        """Returns the bundles that have entered or left this set, as `serving` does."""
        return self._update(self._accepted, route, guards)

    def serving(self, route: Key, guards: Guards) -> list[Key]:
        return self._update(self._serving, route, guards)

    def _update(self, side: dict[Key, Guards], route: Key, guards: Guards) -> list[Key]:
        side.pop(route, None)
        if guards:
            side[route] = guards
        gone = self._serving.get(route, frozenset()).difference(self._accepted.get(route, ()))
        return self._left.update(route, frozenset(bundle for bundle, *_ in gone))
