"""Which Services, Secrets and Namespaces are named, and so are to be watched and published."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from holdshort.contracts.attachment import permits
from holdshort.contracts.keys import CLUSTER_SCOPE, Key
from holdshort.contracts.kinds.bundle import POLICY_BUNDLE, PolicyBundle
from holdshort.contracts.kinds.catalog import ROUTE_KINDS, lower
from holdshort.contracts.kinds.core import NAMESPACE, SERVICE
from holdshort.contracts.kinds.gateway_api.gateway import (
    GATEWAY,
    REFERENCE_GRANT,
    Gateway,
    ReferenceGrant,
)
from holdshort.contracts.routes import Route
from holdshort.kubernetes_source.core.index import Index


class Place(Enum):
    """A revision that is no longer in the cluster may still serve, and keeps what it names."""

    CLUSTER = auto()
    ACCEPTED = auto()
    SERVING = auto()


Referrer = tuple[Place, Key]


class Names(NamedTuple):
    """What one document names, and what it means for the names of others."""

    keys: frozenset[Key] = frozenset()
    gateways: frozenset[Key] = frozenset()  # of a route
    selects_namespaces: bool = False  # of a Gateway
    grant: ReferenceGrant | None = None
    is_from_cluster: bool = True


NOTHING = Names()


def of_route(route: Route, is_from_cluster: bool = True) -> Names:
    namespace = route.key.namespace
    return Names(
        frozenset(key for key in route.backends() if key.kind == SERVICE.token),
        frozenset(GATEWAY.key(ref.namespace or namespace, ref.name) for ref in route.parents),
        is_from_cluster=is_from_cluster,
    )


def of_document(key: Key, document: bytes) -> Names:
    """Nothing for one that cannot be read, as intake will reject that."""
    with contextlib.suppress(ValueError):
        if key.kind in ROUTE_KINDS:
            return of_route(lower(key.kind, msgspec.Raw(document)))
        if key.kind == GATEWAY.token:
            gateway = msgspec.json.decode(document, type=Gateway)
            modes = {one.allowed_routes.namespaces.from_ for one in gateway.spec.listeners}
            return Names(frozenset(gateway.secrets()), selects_namespaces="Selector" in modes)
        if key.kind == POLICY_BUNDLE.token:
            return Names(frozenset(msgspec.json.decode(document, type=PolicyBundle).secrets()))
        if key.kind == REFERENCE_GRANT.token:
            return Names(grant=msgspec.json.decode(document, type=ReferenceGrant))
    return NOTHING


class References:
    """Another namespace's object counts as named only under a ReferenceGrant."""

    def __init__(self, on_change: Callable[[Key], object]) -> None:
        self._on_change = on_change
        self._names: dict[Referrer, Names] = {}
        self._named: Index[Referrer, Key] = Index()
        self._reads: Index[Referrer, Key] = Index()  # Gateways, and the grants of namespaces
        self._grants: defaultdict[str, dict[Referrer, ReferenceGrant]] = defaultdict(dict)

    def is_named(self, key: Key) -> bool:
        return bool(self._named.keys(key))

    def is_named_in_cluster(self, key: Key) -> bool:
        return any(self._names[one].is_from_cluster for one in self._named.keys(key))

    def set(self, place: Place, key: Key, names: Names) -> None:
        referrer = place, key
        if (before := self._names.get(referrer, NOTHING)) == names:
            return
        self._names[referrer] = names
        self._resolve([referrer])
        if names == NOTHING:
            del self._names[referrer]
        if before.grant != names.grant:
            self._grants[key.namespace].pop(referrer, None)
            if names.grant:
                self._grants[key.namespace][referrer] = names.grant
            self._resolve(self._reads.keys(_grants_of(key.namespace)))
        if before.selects_namespaces != names.selects_namespaces:
            self._resolve(self._reads.keys(key))

    def _resolve(self, referrers: Iterable[Referrer]) -> None:
        for referrer in list(referrers):
            (_, key), names = referrer, self._names[referrer]
            named = [
                one
                for one in names.keys
                if permits(key, one, self._grants.get(one.namespace, {}).values())
            ]
            if any(map(self._selects_namespaces, names.gateways)):
                named.append(NAMESPACE.key(CLUSTER_SCOPE, key.namespace))
            abroad = {one.namespace for one in names.keys} - {key.namespace}
            self._reads.set(referrer, (*names.gateways, *map(_grants_of, abroad)))
            for changed in self._named.set(referrer, named):
                self._on_change(changed)

    def _selects_namespaces(self, gateway: Key) -> bool:
        return any(self._names.get((one, gateway), NOTHING).selects_namespaces for one in Place)


def _grants_of(namespace: str) -> Key:
    return REFERENCE_GRANT.key(namespace, "*")
