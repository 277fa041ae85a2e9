"""The held edits, and which of them a batch of changes makes unsafe to hold.

An edit is compared with its whole hosts only when it is planned. After that, it is compared with
the matches that other routes add or remove there, so that it costs their changes next to nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from holdshort.contracts.keys import Key
from holdshort.contracts.routes.hostnames import covers_host, patterns_covering
from holdshort.xds.core import ir
from holdshort.xds.core.rollout.gateway_config import GatewayConfig
from holdshort.xds.core.rollout.held_edit import Entries, HeldEdit
from holdshort.xds.core.rollout.port_table import Placed, PortTable
from holdshort.xds.core.rollout.route_plan import Placement, RoutePlan


class Edit(NamedTuple):
    """A change of a port's table."""

    holder: Key
    before: Placement | None
    after: Placement | None


@dataclass
class _Held:
    key: Key
    old: RoutePlan
    new: RoutePlan
    witnesses: set[Key] = field(default_factory=set)
    edits: dict[object, HeldEdit] = field(default_factory=dict)

    def hosts(self) -> set[tuple[ir.GatewayPort, str]]:
        placements = (*self.old.placements.items(), *self.new.placements.items())
        return {(at, one.host) for at, placement in placements for one in placement.bindings}

    def is_unsafe(self, at: ir.GatewayPort, host: "_Host", added: Entries | None) -> bool:
        edit = self._on(at, host)
        if edit.inherits_protected_requests(host.entries, host.unprotected):
            return True
        return edit.protects_public_requests(host.entries, self.witnesses, added)

    def _on(self, at: ir.GatewayPort, host: "_Host") -> HeldEdit:
        """It is the same for all the hosts on which its hostnames rank alike."""
        placements = self.old.placements.get(at), self.new.placements.get(at)
        tiers = [host.table.tier(host.name, one) for one in placements]
        if (alike := (at, *tiers)) not in self.edits:
            old, new = (host.table.placing(host.name, self.key, one) for one in placements)
            self.edits[alike] = HeldEdit(self.key, old, new)
        return self.edits[alike]


class _Host:
    """A host as it stands, and what the batch has changed on it."""

    def __init__(self, table: PortTable, name: str, edits: Iterable[Edit]) -> None:
        self.table, self.name = table, name
        self.entries = Entries(table.placed(name))
        added: list[Placed] = []
        removed: list[Placed] = []
        for holder, *placements in edits:
            old, new = (
                {_identity(one): one for one in table.placing(name, holder, placement)}
                for placement in placements
            )
            added += (one for identity, one in new.items() if identity not in old)
            removed += (one for identity, one in old.items() if identity not in new)
        self.added = Entries(added)
        self.unprotected = Entries([one for one in removed if one.entry.rule.is_protected])
        self.shrunk = {one.holder for one in removed}
        self.has_changed = bool(added or removed)


class _Port:
    """A table, and the batch's edits of it by host pattern."""

    def __init__(self, table: PortTable, edits: Iterable[Edit]) -> None:
        self._table = table
        self.edits: dict[str, list[Edit]] = defaultdict(list)
        for edit in edits:
            placements = filter(None, (edit.before, edit.after))
            for name in {one.host for placement in placements for one in placement.bindings}:
                self.edits[name].append(edit)
        self._hosts: dict[str, _Host] = {}
        self._under: dict[str, set[str]] = {}

    def host(self, name: str) -> _Host:
        if name not in self._hosts:
            edits = (edit for one in patterns_covering(name) for edit in self.edits.get(one, ()))
            self._hosts[name] = _Host(self._table, name, edits)
        return self._hosts[name]

    def hosts_under(self, pattern: str) -> set[str]:
        """With those that have just lost their last route."""
        if pattern not in self._under:
            edited = self.edits if pattern.startswith("*") else ()
            emptied = {name for name in edited if covers_host(pattern, name)}
            self._under[pattern] = self._table.hosts_under([pattern]) | emptied
        return self._under[pattern]


def _identity(placed: Placed) -> object:
    return placed.place, placed.entry.match, placed.entry.rule.is_protected


class Holds:
    def __init__(self, gateways: Mapping[Key, GatewayConfig]) -> None:
        self._gateways = gateways
        self._held: dict[Key, _Held] = {}
        self._by_host: dict[ir.GatewayPort, dict[str, set[Key]]] = {}
        self._unchecked: set[Key] = set()

    def put(self, key: Key, old: RoutePlan, new: RoutePlan) -> None:
        self.discard(key)
        held = self._held[key] = _Held(key, old, new)
        self._unchecked.add(key)
        for at, host in held.hosts():
            self._by_host.setdefault(at, {}).setdefault(host, set()).add(key)

    def discard(self, key: Key) -> None:
        if (held := self._held.pop(key, None)) is None:
            return
        self._unchecked.discard(key)
        for at, host in held.hosts():
            hosts = self._by_host[at]
            hosts[host].remove(key)
            if not hosts[host]:
                del hosts[host]
            if not hosts:
                del self._by_host[at]

    def check(self, edits: Mapping[ir.GatewayPort, list[Edit]]) -> Iterator[tuple[Key, bool]]:
        """Yields held routes, once for each host that it looks at, with True if one is unsafe."""
        unchecked, self._unchecked = self._unchecked, set()
        for at in self._by_host:
            config = self._gateways.get(at.gateway)
            if (table := config and config.ports.get(at.port)) and (unchecked or at in edits):
                yield from self._check_port(at, _Port(table, edits.get(at, ())), unchecked)

    def _check_port(
        self, at: ir.GatewayPort, port: _Port, unchecked: Set[Key]
    ) -> Iterator[tuple[Key, bool]]:
        holders, whole = self._by_host[at], set(unchecked)
        for host in map(port.host, _in_common(port.edits.keys(), holders.keys())):
            if not host.has_changed:
                continue
            for key in {
                key for one in patterns_covering(host.name) for key in holders.get(one, ())
            }:
                if not self._held[key].witnesses.isdisjoint(host.shrunk):
                    whole.add(key)
                elif key not in whole:
                    yield key, self._held[key].is_unsafe(at, host, host.added)
        for held in map(self._held.__getitem__, whole):
            patterns = (pattern for where, pattern in held.hosts() if where == at)
            for name in {name for pattern in patterns for name in port.hosts_under(pattern)}:
                yield held.key, held.is_unsafe(at, port.host(name), None)


def _in_common(changed: Set[str], held: Set[str]) -> set[str]:
    """The narrower of each two host patterns that overlap."""
    found = {name for name in changed if not held.isdisjoint(patterns_covering(name))}
    if any(name.startswith("*") for name in changed):
        found.update(name for name in held if not changed.isdisjoint(patterns_covering(name)))
    return found
