"""The proxies and destinations whose merged Kuma rules would change."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from holdshort.cli.common.differences import Difference, differences
from holdshort.cli.common.snapshot import Records
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.rules_compiler.api import (
    VIEWS,
    DestinationSelector,
    PolicyIndex,
    ProxyClass,
    implied_documents,
    merge_confs,
)

WHOLE_PROXY = "the whole proxy"

_Selectors = frozenset[DestinationSelector]


class RuleChange(Struct, frozen=True):
    """The same fields change for each of these proxies, towards each of these destinations."""

    policy_type: str
    proxies: list[str]
    destinations: list[str]
    fields: list[Difference]


class _Side(NamedTuple):
    policies: PolicyIndex
    mesh: str
    proxies: ProxyClass

    def towards(self, policy_type: str, selectors: _Selectors) -> Any:
        found = self.policies.lookup(policy_type, self.proxies, self.mesh, selectors)
        return self.policies.merge(found) or {}

    def overall(self, policy_type: str) -> Any:
        matched = self.policies.matched(policy_type, self.proxies)
        return merge_confs(policy_type, [p.default for p in matched if p.default is not None]) or {}


def compare(
    before: Records, after: Records, changed: set[Key], site: AdmissionConfig, default_gateway: Key
) -> list[RuleChange]:
    if not any(key.kind in VIEWS for key in changed):
        return []
    old, new = (_index(records, site, default_gateway) for records in (before, after))
    edited = {
        p.proxies for index in (old, new) for key in changed if (p := index.policies.get(key))
    }
    types = sorted({policy.type for index in (old, new) for policy in index.policies.values()})
    destinations = _destinations(old, new)
    found: dict[bytes, RuleChange] = {}
    for (was, now), proxies in _proxies(old, new).items():
        is_touched = was[1:] != now[1:] or not edited.isdisjoint(now.proxies)
        reached = {
            pair: names
            for pair, names in destinations[now.mesh].items()
            if is_touched or pair[0] != pair[1]
        }
        for policy_type in types:
            for fields, names in _changes(policy_type, was, now, reached):
                change = RuleChange(policy_type, [], sorted(names), fields)
                found.setdefault(msgspec.json.encode(change), change).proxies.extend(proxies)
    for change in found.values():
        change.proxies.sort()
    return sorted(found.values(), key=lambda one: (one.policy_type, one.proxies, one.destinations))


def _changes(
    policy_type: str,
    was: _Side,
    now: _Side,
    destinations: dict[tuple[_Selectors, _Selectors], list[str]],
) -> Iterator[tuple[list[Difference], list[str]]]:
    compared = [([WHOLE_PROXY], was.overall(policy_type), now.overall(policy_type))]
    compared += (
        (names, was.towards(policy_type, old), now.towards(policy_type, new))
        for (old, new), names in destinations.items()
    )
    alike: dict[bytes, tuple[list[Difference], list[str]]] = {}
    for names, before, after in compared:
        if before != after:
            fields = list(differences(before, after))
            alike.setdefault(msgspec.json.encode(fields), (fields, []))[1].extend(names)
    return iter(alike.values())


def _index(records: Records, site: AdmissionConfig, default_gateway: Key) -> PolicyIndex:
    index = PolicyIndex(site, implied_documents(default_gateway))
    for key, record in records.items():
        if key.kind in VIEWS:
            index.put(key, record.document)
    return index


def _proxies(old: PolicyIndex, new: PolicyIndex) -> dict[tuple[_Side, _Side], list[str]]:
    """Those that exist before and after, grouped so that each group is worked out once."""
    groups = defaultdict(list)
    for key in old.proxies.members.keys() & new.proxies.members.keys():
        was, now = (
            _Side(b, b.proxies.members[key].mesh, b.proxies.classes[key]) for b in (old, new)
        )
        groups[was, now].append(new.proxies.members[key].name)
    return groups


def _destinations(
    old: PolicyIndex, new: PolicyIndex
) -> dict[str, dict[tuple[_Selectors, _Selectors], list[str]]]:
    """By mesh, and by the selectors that aim at them. A port is named if it stands apart."""
    groups: dict[str, Any] = defaultdict(lambda: defaultdict(list))
    for key, one in (old.destinations.members | new.destinations.members).items():
        if key not in new.destinations.members and one.kind != "Mesh":
            continue
        whole = None
        for section in (None, *(name for _, name in one.ports)):
            pair = tuple(frozenset(index.aimed_at(one.identity, section)) for index in (old, new))
            if pair != whole:
                port = f" port {section}" if section else ""
                groups[one.mesh][pair].append(f"{one.kind} {one.name}{port}")
            whole = whole or pair
    return groups
