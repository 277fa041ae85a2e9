"""The virtual hosts of one port of a Gateway, each with its routes in order of precedence."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

from holdshort.contracts.keys import Key
from holdshort.contracts.routes.hostnames import covers_host, patterns_covering
from holdshort.xds.core.ads.snapshot import Snapshot
from holdshort.xds.core.envoy import shards
from holdshort.xds.core.rollout.route_plan import Placement, RouteEntry

_Supposition = tuple[Key, Placement | None]


class PortTable:
    def __init__(self, port: int) -> None:
        self.port = port
        self._listeners: frozenset[str] = frozenset()
        # By a listener's hostname and the routes' own.
        self._routes: dict[tuple[str, str], dict[Key, tuple[RouteEntry, ...]]] = defaultdict(dict)
        # Encoded virtual hosts. The wildcards are under None, as every shard needs them.
        self._encoded: dict[int | None, dict[str, bytes]] = defaultdict(dict)
        self._changed: set[str] = set()
        self._removed: list[Placement] = []  # since the last stage, if they protected anything
        self._is_new = True

    def set_listeners(self, hostnames: Iterable[str]) -> None:
        if (listeners := frozenset(hostnames)) != self._listeners:
            self._changed |= self._listeners | listeners
            self._listeners = listeners

    def add(self, route: Key, placement: Placement) -> None:
        for binding in placement.bindings:
            self._routes[binding.listener, binding.own][route] = placement.entries
            self._changed.add(binding.host)

    def remove(self, route: Key, placement: Placement) -> None:
        for binding in placement.bindings:
            routes = self._routes[binding.listener, binding.own]
            routes.pop(route, None)
            if not routes:
                del self._routes[binding.listener, binding.own]
            self._changed.add(binding.host)
        if any(entry.rule.is_protected for entry in placement.entries):
            self._removed.append(placement)

    def entries(self, host: str, supposing: _Supposition | None = None) -> list[RouteEntry]:
        """All that could take a request for the host, in the order in which they are tried.

        `supposing` puts another placement, or none, in the place of one route's.
        """
        return list(chain(*self._by_hostname(host, supposing)))

    def steps(self, host: str) -> Iterator[tuple[RouteEntry, bool]]:
        """The entries, and then again with True where Envoy tries a protected one's guard.

        That is after the entries that are as specific, which may name another spelling themselves.
        """
        for entries in self._by_hostname(host):
            for _, group in groupby(entries, lambda entry: entry.rank.precedence):
                alike = list(group)
                yield from ((entry, False) for entry in alike)
                yield from ((entry, True) for entry in alike if entry.guard)

    def removed_protections(self, host: str) -> Iterator[RouteEntry]:
        """The host's protected entries removed since the last stage. They may have returned."""
        for placement in self._removed:
            if any(covers_host(binding.host, host) for binding in placement.bindings):
                yield from (entry for entry in placement.entries if entry.rule.is_protected)

    def _by_hostname(
        self, host: str, supposing: _Supposition | None = None
    ) -> Iterator[list[RouteEntry]]:
        """Only the most specific listener counts. Envoy never falls back from one virtual host to
        another, so the routes of broader patterns are included."""
        patterns = list(patterns_covering(host))
        if not (listener := next((one for one in patterns if one in self._listeners), None)):
            return
        seen: set[Key] = set()
        for pattern in patterns:
            routes = self._routes.get((listener, pattern), {})
            if supposing:
                route, placement = supposing
                routes = {key: entries for key, entries in routes.items() if key != route}
                if placement and any(
                    binding[:2] == (listener, pattern) for binding in placement.bindings
                ):
                    routes[route] = placement.entries
            own = (entry for route in routes.keys() - seen for entry in routes[route])
            yield sorted(own, key=lambda entry: entry.rank)
            seen.update(routes)

    def hosts_under(self, patterns: Iterable[str]) -> set[str]:
        """The patterns, and the narrower hosts that a change in them touches."""
        hosts = set(patterns)
        if wildcards := [host for host in hosts if host.startswith("*")]:
            known = self._listeners | {own for name, own in self._routes if covers_host(name, own)}
            hosts |= {host for host in known if any(covers_host(w, host) for w in wildcards)}
        return hosts

    def changed_hosts(self) -> set[str]:
        """Those that have changed since the last stage."""
        return self.hosts_under(self._changed)

    def entries_of_table(self, name: str) -> list[RouteEntry]:
        number = name.rpartition("/")[2]
        hosts = [*self._encoded[None], *(self._encoded[int(number)] if number.isdigit() else ())]
        return list({id(entry): entry for host in hosts for entry in self.entries(host)}.values())

    def stage(self, snapshot: Snapshot) -> dict[str, list[RouteEntry]]:
        """Stages the tables that changed. Returns each changed host's entries."""
        changed = {host: self.entries(host) for host in self.changed_hosts()}
        self._changed, self._removed = set(), []
        dirty = {self._encode(host) for host in changed}
        wildcards = list(_in_order(self._encoded[None]))
        if self._is_new:
            snapshot.stage((self.port, "standing"), shards.standing(self.port))
            dirty |= {None, *range(shards.SHARDS)}
            self._is_new = False
        if None in dirty:
            snapshot.stage((self.port, None), [shards.common(self.port, wildcards)])
            dirty |= {number for number, hosts in self._encoded.items() if hosts}
        for number in dirty:
            if number is not None:
                own = list(_in_order(self._encoded[number]))
                snapshot.stage((self.port, number), shards.shard(self.port, number, own, wildcards))
        return changed

    def withdraw(self, snapshot: Snapshot) -> None:
        for part in ("standing", None, *range(shards.SHARDS)):
            snapshot.stage((self.port, part), [])

    def _encode(self, host: str) -> int | None:
        number = None if host.startswith("*") else shards.shard_of(host)
        listeners = (name for name in self._listeners if covers_host(name, host))
        if host in self._listeners or any((name, host) in self._routes for name in listeners):
            routes = (e.guard if is_guard else e.encoded for e, is_guard in self.steps(host))
            self._encoded[number][host] = shards.virtual_host(host, routes)
        else:
            self._encoded[number].pop(host, None)
        return number


def _in_order(hosts: dict[str, bytes]) -> Iterator[bytes]:
    return (hosts[name] for name in sorted(hosts))
