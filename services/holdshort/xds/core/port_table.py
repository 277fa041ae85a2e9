"""The routes on one port of a Gateway, by host."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from holdshort.contracts.keys import Key
from holdshort.xds.core import shards
from holdshort.xds.core.attachment import Slot
from holdshort.xds.core.matching import covers_host, patterns_covering
from holdshort.xds.core.resources import ProxyConfig
from holdshort.xds.core.route_plan import Entry, Placement


class PortTable:
    def __init__(self, port: int) -> None:
        self.port = port
        self._listeners: frozenset[str] = frozenset()
        self._routes: dict[Slot, dict[Key, tuple[Entry, ...]]] = defaultdict(dict)
        # Encoded virtual hosts. The wildcards are under None, as every shard needs them.
        self._encoded: dict[int | None, dict[str, bytes]] = defaultdict(dict)
        self._changed: set[str] = set()
        self._is_new = True

    def set_listeners(self, hostnames: Iterable[str]) -> None:
        if (listeners := frozenset(hostnames)) != self._listeners:
            self._changed |= self._listeners | listeners
            self._listeners = listeners

    def add(self, route: Key, placement: Placement) -> None:
        for slot in placement.slots:
            self._routes[slot][route] = placement.entries
            self._changed.add(slot[1])

    def remove(self, route: Key, placement: Placement) -> None:
        for slot in placement.slots:
            self._routes[slot].pop(route, None)
            if not self._routes[slot]:
                del self._routes[slot]
            self._changed.add(slot[1])

    def entries(
        self, host: str, supposing: tuple[Key, Placement | None] | None = None
    ) -> list[Entry]:
        """All that could take a request for the host, in the order in which they are tried.

        Only the most specific listener counts. Envoy never falls back from one virtual host to
        another, so the routes of broader patterns are included. `supposing` puts another
        placement, or none, in the place of one route's.
        """
        patterns = list(patterns_covering(host))
        listener = next((pattern for pattern in patterns if pattern in self._listeners), None)
        found: list[Entry] = []
        seen: set[Key] = set()
        for pattern in patterns if listener else ():
            routes = self._routes.get((listener or "", pattern), {})
            if supposing:
                route, placement = supposing
                routes = {key: entries for key, entries in routes.items() if key != route}
                if placement and (listener, pattern) in placement.slots:
                    routes[route] = placement.entries
            own = (entry for route in routes.keys() - seen for entry in routes[route])
            found += sorted(own, key=lambda entry: entry.rank)
            seen.update(routes)
        return found

    def hosts_under(self, patterns: Iterable[str]) -> set[str]:
        """The patterns, and the narrower hosts that a change in them touches."""
        hosts = set(patterns)
        if wildcards := [host for host in hosts if host.startswith("*")]:
            known = self._listeners | {host for _, host in self._routes}
            hosts |= {host for host in known if any(covers_host(w, host) for w in wildcards)}
        return hosts

    def changed_hosts(self) -> set[str]:
        """Those that have changed since the last stage."""
        return self.hosts_under(self._changed)

    def entries_of_table(self, name: str) -> list[Entry]:
        number = name.rpartition("/")[2]
        hosts = [*self._encoded[None], *(self._encoded[int(number)] if number.isdigit() else ())]
        return list({id(entry): entry for host in hosts for entry in self.entries(host)}.values())

    def stage(self, config: ProxyConfig) -> dict[str, list[Entry]]:
        """Stages the tables that changed. Returns each changed host's entries."""
        changed = {host: self.entries(host) for host in self.changed_hosts()}
        self._changed = set()
        dirty = {self._encode(host, entries) for host, entries in changed.items()}
        wildcards = list(_in_order(self._encoded[None]))
        if self._is_new:
            config.stage((self.port, "standing"), shards.standing(self.port))
            dirty |= {None, *range(shards.SHARDS)}
            self._is_new = False
        if None in dirty:
            config.stage((self.port, None), [shards.common(self.port, wildcards)])
            dirty |= {number for number, hosts in self._encoded.items() if hosts}
        for number in dirty:
            if number is not None:
                own = list(_in_order(self._encoded[number]))
                config.stage((self.port, number), shards.shard(self.port, number, own, wildcards))
        return changed

    def withdraw(self, config: ProxyConfig) -> None:
        for part in ("standing", None, *range(shards.SHARDS)):
            config.stage((self.port, part), [])

    def _encode(self, host: str, entries: list[Entry]) -> int | None:
        number = None if host.startswith("*") else shards.shard_of(host)
        if host in self._listeners or any((name, host) in self._routes for name in self._listeners):
            routes = (entry.encoded for entry in entries)
            self._encoded[number][host] = shards.virtual_host(host, routes)
        else:
            self._encoded[number].pop(host, None)
        return number


def _in_order(hosts: dict[str, bytes]) -> Iterator[bytes]:
    return (hosts[name] for name in sorted(hosts))
