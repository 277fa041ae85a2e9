"""The proxies and destinations whose merged Kuma rules would change."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from holdshort.cli.common.differences import Difference, differences
from holdshort.cli.common.snapshot import Records, same
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.visibility import HIDDEN, is_visible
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

    def conf(self, policy_type: str, towards: _Selectors | None, namespace: str | None) -> Any:
        """Of the whole proxy if `towards` is None. A namespace leaves out the others' policies."""
        if towards is None:
            matched = self.policies.matched(policy_type, self.proxies)
            seen = (policy.default for policy in matched if is_visible(policy.key, namespace))
            return merge_confs(policy_type, [conf for conf in seen if conf is not None]) or {}
        found = self.policies.lookup(policy_type, self.proxies, self.mesh, towards)
        visible = tuple(entry for entry in found if is_visible(entry.policy.key, namespace))
        return self.policies.merge(visible) or {}


def compare(
    before: Records,
    after: Records,
    changed: set[Key],
    site: AdmissionConfig,
    default_gateway: Key,
    namespace: str | None,
) -> list[RuleChange]:
    if not any(key.kind in VIEWS for key in changed):
        return []
    old, new = (_index(records, site, default_gateway) for records in (before, after))
    edited = {
        p.proxies for index in (old, new) for key in changed if (p := index.policies.get(key))
    }
    types = sorted({policy.type for index in (old, new) for policy in index.policies.values()})
    destinations = _destinations(old, new, namespace)
    found: dict[bytes, RuleChange] = {}
    for (was, now), proxies in _proxies(old, new, default_gateway, namespace).items():
        is_touched = was[1:] != now[1:] or not edited.isdisjoint(now.proxies)
        reached = {
            pair: names
            for pair, names in destinations[now.mesh].items()
            if is_touched or pair[0] != pair[1]
        }
        for policy_type in types:
            for fields, names in _changes(policy_type, was, now, reached, namespace):
                change = RuleChange(policy_type, [], _listed(names), fields)
                found.setdefault(msgspec.json.encode(change), change).proxies.extend(proxies)
    for change in found.values():
        change.proxies[:] = _listed(change.proxies)
    return sorted(found.values(), key=lambda one: (one.policy_type, one.proxies, one.destinations))


def _changes(
    policy_type: str,
    was: _Side,
    now: _Side,
    destinations: dict[tuple[_Selectors, _Selectors], list[str]],
    namespace: str | None,
) -> Iterator[tuple[list[Difference], list[str]]]:
    def between(old: _Selectors | None, new: _Selectors | None, of: str | None) -> list[Difference]:
        before, after = was.conf(policy_type, old, of), now.conf(policy_type, new, of)
        return list(differences(before, after)) if before != after else []

    alike: dict[bytes, tuple[list[Difference], list[str]]] = {}
    for (old, new), names in (((None, None), [WHOLE_PROXY]), *destinations.items()):
        fields = between(old, new, None)
        if fields and namespace:
            fields = list(_own(fields, between(old, new, namespace)))
        if fields:
            alike.setdefault(msgspec.json.encode(fields), (fields, []))[1].extend(names)
    return iter(alike.values())


def _own(merged: list[Difference], alone: list[Difference]) -> Iterator[Difference]:
    """The fields that a namespace's policies change, without the values that others give them."""
    by_field = {one.field: one for one in merged}
    lists = {one.field.partition("[")[0] for one in merged}
    for own in alone:
        if found := by_field.get(own.field):
            pairs = (found.before, own.before), (found.after, own.after)
            before, after = (v if v is None or same(v, ours) else HIDDEN for v, ours in pairs)
            yield Difference(own.field, before, after)
        elif own.field.partition("[")[0] in lists:  # where others' items have moved its own
            yield Difference(own.field, HIDDEN, HIDDEN)


def _listed(names: list[str]) -> list[str]:
    """One entry stands for all that are hidden, however many they are."""
    return sorted(name for name in names if name != HIDDEN) + [HIDDEN] * (HIDDEN in names)


def _index(records: Records, site: AdmissionConfig, default_gateway: Key) -> PolicyIndex:
    index = PolicyIndex(site, implied_documents(default_gateway))
    for key, record in records.items():
        if key.kind in VIEWS:
            document: object = record.document  # encoded, if it is another publisher's
            index.put(key, msgspec.json.decode(document) if isinstance(document, Raw) else document)
    return index


def _proxies(
    old: PolicyIndex, new: PolicyIndex, default_gateway: Key, namespace: str | None
) -> dict[tuple[_Side, _Side], list[str]]:
    """Those that exist before and after, grouped so that each group is worked out once."""
    groups = defaultdict(list)
    for key in old.proxies.members.keys() & new.proxies.members.keys():
        was, now = (
            _Side(b, b.proxies.members[key].mesh, b.proxies.classes[key]) for b in (old, new)
        )
        is_named = key == default_gateway or is_visible(key, namespace)
        groups[was, now].append(new.proxies.members[key].name if is_named else HIDDEN)
    return groups


def _destinations(
    old: PolicyIndex, new: PolicyIndex, namespace: str | None
) -> dict[str, dict[tuple[_Selectors, _Selectors], list[str]]]:
    """By mesh, and by the selectors that aim at them. A port is named if it stands apart."""
    groups: dict[str, Any] = defaultdict(lambda: defaultdict(list))
    for key, one in (old.destinations.members | new.destinations.members).items():
        if key not in new.destinations.members and one.kind != "Mesh":
            continue
        whole, is_named = None, one.kind == "Mesh" or is_visible(key, namespace)
        for section in (None, *(name for _, name in one.ports)):
            pair = tuple(frozenset(index.aimed_at(one.identity, section)) for index in (old, new))
            if pair != whole:
                port = f" port {section}" if section else ""
                groups[one.mesh][pair].append(
                    f"{one.kind} {one.name}{port}" if is_named else HIDDEN
                )
            whole = whole or pair
    return groups
