"""Answers `query.rules` and `holdshort rules` from the policy index."""

import msgspec

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds import kuma
from holdshort.contracts.rules_query import Answer, Query, Selection, Target
from holdshort.rules_compiler.core import confs
from holdshort.rules_compiler.core.entries import CompiledPolicy, RuleEntry
from holdshort.rules_compiler.core.policy_index import PolicyIndex
from holdshort.rules_compiler.core.resources import POLICY_TYPES, ResourceIdentifier
from holdshort.rules_compiler.core.selectors import DestinationSelector

MAX_LISTED_PROXIES = 2000  # so that the answer fits in a message


def respond(index: PolicyIndex, query: bytes) -> Answer | Selection:
    return answer(index, msgspec.json.decode(query, type=Query))


def answer(index: PolicyIndex, query: Query) -> Answer | Selection:
    """Raises ValueError with a message for the requester."""
    if query.policy_type not in POLICY_TYPES.values():
        raise ValueError(f"policy_type must be one of {', '.join(sorted(POLICY_TYPES.values()))}")
    if query.proxy is not None:
        return _for_proxy(index, query, _find_proxy(index, query.proxy, query.mesh))
    if query.policy is None:
        raise ValueError("name a proxy, or a policy")
    selected = index.selected_by(_find_policy(index, query))
    names = sorted(index.proxies.members[key].name for key in selected)
    return Selection(names[:MAX_LISTED_PROXIES], len(names))


def _for_proxy(index: PolicyIndex, query: Query, key: Key) -> Answer:
    proxy, kind = index.proxies.members[key], query.policy_type
    if proxy.gateway == "BUILTIN":
        raise ValueError(kuma.NO_BUILTIN_GATEWAYS)
    matched = index.matched(kind, index.proxies.classes[key], shadows=query.shadow)
    if query.destination or query.route:
        entries = _entries(index, query, key)
        parts = [(entry.policy.name, entry.index, entry.conf) for entry in entries]
        conf = index.merge(entries)
    else:
        parts = [(p.name, 0, p.default) for p in matched if p.default is not None]
        conf = confs.merge(kind, [part for _, _, part in parts])
    names = [policy.name for policy in matched]
    return Answer(
        conf,
        origins=[(name, index) for name, index, _ in parts],
        matched=names,
        set_by=confs.setters(kind, [(name, part) for name, _, part in parts]),
        selected=None if query.policy is None else query.policy in names,
        note=_fallback_note(index, query.destination, proxy.mesh),
    )


def _entries(index: PolicyIndex, query: Query, key: Key) -> tuple[RuleEntry, ...]:
    mesh, proxies = index.proxies.members[key].mesh, index.proxies.classes[key]

    def lookup(target: Target | None) -> tuple[RuleEntry, ...]:
        selectors: set[DestinationSelector] = set()
        if target is not None:
            port = None if target.port is None else str(target.port)
            selectors = index.aimed_at(_identity(index, target, mesh), port)
        return index.lookup(query.policy_type, proxies, mesh, selectors, shadows=query.shadow)

    if query.route:
        # A route inherits from the mesh, but not from the service that it is reached through.
        route = Target("MeshHTTPRoute", query.route.name, query.route.namespace, query.route.zone)
        entries = lookup(route)
        if any(entry.destinations.kind != "Mesh" for entry in entries):
            return entries
    return lookup(query.destination)


def _identity(index: PolicyIndex, target: Target, mesh: str) -> ResourceIdentifier:
    """A target without a zone that is not global is taken to be of this zone."""
    identity = ResourceIdentifier(
        target.kind, mesh, target.zone or "", target.namespace or "", target.name or ""
    )
    if index.admission and not target.zone and not index.find(identity):
        return identity._replace(zone=index.admission.zone)
    return identity


def _fallback_note(index: PolicyIndex, target: Target | None, mesh: str) -> str | None:
    """Kuma falls back in silence, which would hide a misspelt name."""
    if target is None or target.kind == "Mesh":
        return None
    found = index.find(_identity(index, target, mesh))
    if not found:
        return f"mesh {mesh} has no such {target.kind}, so this is the mesh's conf"
    sections = sorted({s for key in found for _, s in index.destinations.members[key].ports})
    if target.port is None or str(target.port) in sections or not sections:
        return None
    return f"its ports are {', '.join(sections)}, so this is the whole service's conf"


def _find_proxy(index: PolicyIndex, name: str, mesh: str | None) -> Key:
    keys = _keys(index, ("dataplane", "gateway"), name)
    proxies = {key: one for key in keys if (one := index.proxies.members.get(key))}
    names = {key: one.name for key, one in proxies.items() if mesh in (None, one.mesh)}
    return _only(names, "proxy", name)


def _find_policy(index: PolicyIndex, query: Query) -> CompiledPolicy:
    name = query.policy or ""
    keys = _keys(index, (query.policy_type.lower(),), name)
    policies = {key: one for key in keys if (one := index.policies.get(key))}
    names = {
        key: one.name for key, one in policies.items() if query.mesh in (None, one.proxies.mesh)
    }
    return policies[_only(names, query.policy_type, name)]


def _keys(index: PolicyIndex, kinds: tuple[str, ...], stored_name: str) -> set[Key]:
    """Where a resource of that stored name may be: in a mesh, or in the name's namespace."""
    name, _, namespace = stored_name.rpartition(".")
    places = {(namespace, name), *((mesh, stored_name) for mesh in index.meshes)}
    return {Key(kind, *place) for kind in kinds for place in places}


def _only(stored_names: dict[Key, str], what: str, name: str) -> Key:
    """Failing a stored name, NAME.MESH finds a universal document, which other commands call
    MESH/NAME."""
    found = [key for key, stored in stored_names.items() if stored == name] or [
        key for key in stored_names if f"{key.name}.{key.namespace}" == name
    ]
    if not found:
        hint = "one in a namespace is called NAME.NAMESPACE"
        raise ValueError(f"there is no {what} called {name[:300]!r}; {hint}")
    if len(found) > 1:
        places = " and ".join(sorted(map(str, found)))
        raise ValueError(f"{name!r} may mean {places}; name the mesh, or rename one")
    return found[0]
