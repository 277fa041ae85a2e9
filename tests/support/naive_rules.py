"""Outbound rules built Kuma's way: all over again for each proxy, with nothing shared.

It takes only the reading of documents from the compiler. Selection, order and merge are its own.
"""

import copy

from holdshort.rules_compiler.core import resources

DISPLAY, NAMESPACE = "kuma.io/display-name", "k8s.kuma.io/namespace"
ORIGIN, ROLE, ZONE = "kuma.io/origin", "kuma.io/policy-role", "kuma.io/zone"
KINDS = ["Mesh", "Dataplane", "MeshSubset", "MeshService", "MeshExternalService"]
KINDS += ["MeshMultiZoneService", "MeshServiceSubset", "MeshHTTPRoute"]
ORIGINS = ["global", None, "zone"]
ROLES = ["system", "producer", "consumer", "workload-owner"]


class NaiveRules:
    def __init__(self, documents, site):
        read = {key: resources.read(key.kind, one, site) for key, one in documents.items()}
        self.proxies = {key: r for key, r in read.items() if isinstance(r, resources.Proxy)}
        self.destinations = [r for r in read.values() if isinstance(r, resources.Destination)]
        self._named = {}
        for destination in self.destinations:
            self._named.setdefault(destination.identity, []).append(destination)
        policies = sorted(
            (r.name, k, r) for k, r in read.items() if isinstance(r, resources.Policy)
        )
        self._policies = [policy for _, _, policy in policies]

    def matched(self, proxy, kind):
        selected = [p for p in self._policies if p.kind == kind and selects(p, proxy)]
        return insertion_sort([(policy, None) for policy in selected])

    def build(self, proxy, kind):
        """`{(identity, section): (conf, origins)}` for all that an entry points at."""
        entries = [(p, i) for p, _ in self.matched(proxy, kind) for i in range(len(p.spec.to))]
        entries = insertion_sort(entries)
        aimed = {}
        for place, (policy, index) in enumerate(entries):
            for target in self._targets(policy, policy.spec.to[index].target_ref):
                aimed.setdefault(target, set()).add(place)
        rules = {}
        for identity, section in aimed:
            levels = (mesh_of(proxy), None), (identity, None), (identity, section)
            places = sorted({place for level in levels for place in aimed.get(level, ())})
            conf, origins = {}, []
            for policy, index in map(entries.__getitem__, places):
                overlay(conf, policy.spec.to[index].default)
                origins.append((policy.name, index))
            rules[identity, section] = conf, origins
        return rules

    def _targets(self, policy, ref):
        if ref.kind == "Mesh":
            return [(mesh_of(policy), None)] if mesh_of(policy) in self._named else []
        parts = ref.name.split("_")
        if ref.kind == "MeshService" and not ref.section_name and len(parts) in (3, 4):
            found = self._labelled(policy, ref.kind, {DISPLAY: parts[0], NAMESPACE: parts[1]})
            if len(parts) == 3:
                return [(one.identity, None) for one in found]
            return [(o.identity, s) for o in found for n, s in o.ports if n == int(parts[3])]
        if ref.labels:
            found = self._labelled(policy, ref.kind, ref.labels)
        else:
            found = self._named.get(named(policy, ref), [])
        if not ref.section_name:
            return [(one.identity, None) for one in found]
        return [(o.identity, s) for o in found for _, s in o.ports if s == ref.section_name]

    def _labelled(self, policy, kind, labels):
        return [
            one
            for one in self.destinations
            if (one.kind, one.mesh) == (kind, policy.mesh) and labels.items() <= one.labels.items()
        ]


def look_up(rules, proxy, identity, section):
    levels = (identity, section), (identity, None), (mesh_of(proxy), None)
    return next((rules[level] for level in levels if level in rules), (None, []))


def mesh_of(resource):
    return "Mesh", resource.mesh, "", "", resource.mesh


def named(policy, ref):
    return ref.kind, policy.mesh, policy.zone, ref.namespace or policy.namespace, ref.name


def selects(policy, proxy):
    ours, theirs, ref = policy.labels, proxy.labels, policy.spec.target_ref
    role = ours.get(ROLE, "system")
    if policy.mesh != proxy.mesh or ours.get("kuma.io/effect") == "shadow":
        return False
    zones = {
        labels.get(ZONE) if labels.get(ORIGIN) == "zone" else None for labels in (ours, theirs)
    }
    if role != "producer" and len(zones - {None}) == 2:
        return False
    if role in ROLES[2:] and (NAMESPACE not in ours or ours[NAMESPACE] != theirs.get(NAMESPACE)):
        return False
    if ref.proxy_types and ("Gateway" if proxy.gateway else "Sidecar") not in ref.proxy_types:
        return False
    if ref.kind == "Dataplane":
        if ref.name:
            return named(policy, ref) == proxy.identity
        return ref.labels.items() <= theirs.items()
    wanted = ({"kuma.io/service": ref.name} if ref.name else {}) | ref.tags
    return any(
        all(key in tags and value in (tags[key], "*") for key, value in wanted.items())
        for tags in proxy.tag_sets
    )


def comparisons(first, second):
    """Pairs of values, of which the first that differs decides."""
    (a, i), (b, j) = first, second
    x, y = a.spec.target_ref, b.spec.target_ref
    yield KINDS.index(x.kind), KINDS.index(y.kind)
    if x.kind == "Dataplane" and ((x.labels and y.name) or (x.name and y.labels)):
        yield bool(x.name), bool(y.name)
    yield ORIGINS.index(a.labels.get(ORIGIN)), ORIGINS.index(b.labels.get(ORIGIN))
    yield ROLES.index(a.labels.get(ROLE, "system")), ROLES.index(b.labels.get(ROLE, "system"))
    if i is not None:
        x, y = a.spec.to[i].target_ref, b.spec.to[j].target_ref
        yield KINDS.index(x.kind), KINDS.index(y.kind)
        if x.kind == "MeshService":
            yield bool(x.section_name), bool(y.section_name)
    yield b.display_name, a.display_name
    yield a.name, b.name
    yield i, j


def precedes(first, second):
    return next(
        (left < right for left, right in comparisons(first, second) if left != right), False
    )


class _Ordered(tuple):
    __lt__ = precedes


def insertion_sort(items):
    """The comparison can go in circles, but only among references to Dataplanes."""
    refs = [policy.spec.target_ref for policy, _ in items]
    if not any(ref.kind == "Dataplane" and ref.name for ref in refs):
        return sorted(items, key=_Ordered)
    for end in range(1, len(items)):
        while end and precedes(items[end], items[end - 1]):
            items[end - 1], items[end] = items[end], items[end - 1]
            end -= 1
    return items


def overlay(conf, top):
    for key, value in top.items():
        if isinstance(value, dict):
            overlay(conf.setdefault(key, {}), value)
        else:
            conf[key] = copy.copy(value)
