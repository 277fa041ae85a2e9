"""What is known of the overlaps on each host of a Gateway, and the conditions that they give."""

from collections import defaultdict
from collections.abc import Iterator

from holdshort.contracts.health import Condition
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.xds.core import ir
from holdshort.xds.core.resolve.conditions import condition
from holdshort.xds.core.rollout import overlap
from holdshort.xds.core.rollout.overlap import Override
from holdshort.xds.core.rollout.route_plan import RouteEntry

_Host = tuple[int, str]  # with its port
_Side = tuple[Key, bool]  # a route, and whether it is the public one


class Overlaps:
    def __init__(self) -> None:
        self._shadowed: dict[_Host, dict[Key, Key]] = {}
        self._overrides: dict[_Host, dict[_Side, Key]] = {}  # the route on the other side
        self._hosts: dict[_Side, set[_Host]] = defaultdict(set)

    def update(self, port: int, name: str, entries: list[RouteEntry], naming: int) -> set[Key]:
        """`naming` counts the entries that name the host. Returns the routes whose conditions may
        have changed."""
        host = port, name
        before, now = self._shadowed.pop(host, {}), overlap.shadowed(entries)
        if now:
            self._shadowed[host] = now
        affected = {route for route, _ in before.items() ^ now.items()}
        return affected | self._set_overrides(host, overlap.overrides(entries[:naming]))

    def drop_port(self, port: int) -> None:
        for its_port, name in {*self._shadowed, *self._overrides}:
            if its_port == port:
                self.update(port, name, [], 0)

    def shadowed_by(self, route: Key, attachment: ir.Attachment) -> Key | None:
        """The route that takes all of this one's requests there, if one does."""
        return self._shadowed.get((attachment.at.port, attachment.binding.host), {}).get(route)

    def overrides(self, route: Key) -> Iterator[Condition]:
        """Each names only the other route, as its readers may see no more of that namespace."""
        for is_public in (False, True):
            if hosts := self._hosts.get((route, is_public)):
                other = self._overrides[min(hosts)][route, is_public]
                name = f"the {display_name(other.kind)} {other.path}"
                message = (
                    f"it is public, and takes requests that {name} protects; narrow or delete it"
                    if is_public
                    else f"{name} is public, and takes requests that this route protects"
                )
                yield condition(XdsReason.PROTECTION_OVERRIDDEN, message)

    def _set_overrides(self, host: _Host, found: set[Override]) -> set[Key]:
        before, now = self._overrides.pop(host, {}), {}
        for public, protected in sorted(found, reverse=True):
            now[public, True], now[protected, False] = protected, public
        if now:
            self._overrides[host] = now
        for side in before.keys() - now.keys():
            self._hosts[side].remove(host)
            if not self._hosts[side]:
                del self._hosts[side]
        for side in now.keys() - before.keys():
            self._hosts[side].add(host)
        return {route for (route, _), _ in before.items() ^ now.items()}
