"""Which of a cluster's objects are ours: our classes, their Gateways, and the routes on those."""

from collections.abc import Set

from holdshort.contracts.keys import CLUSTER_SCOPE, Key
from holdshort.contracts.kinds.catalog import ROUTE_KINDS
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, GATEWAY_CLASS
from holdshort.kube.objects import Object, dig
from holdshort.kubernetes_source.core.index import Index


def parent_gateway(route: Key, ref: Object) -> Key | None:
    """None for a parent of another kind, such as a mesh's Service."""
    if (ref.get("group", GATEWAY.group), ref.get("kind", GATEWAY.name)) != (
        GATEWAY.group,
        GATEWAY.name,
    ):
        return None
    return GATEWAY.key(ref.get("namespace") or route.namespace, ref["name"])


class Selection:
    def __init__(self, controller_name: str) -> None:
        self.controller_name = controller_name
        self._classes: dict[Key, str] = {}  # each one's controller
        self._parents: Index[Key, Key] = Index()  # a Gateway's class, and a route's Gateways

    def update(self, key: Key, found: Object | None) -> list[Key]:
        """Returns the other objects that may have become ours, or ceased to be."""
        before = self.is_ours(key), key in self._classes
        if key.kind == GATEWAY_CLASS.token:
            self._classes.pop(key, None)
            if found:
                self._classes[key] = found["spec"]["controllerName"]
        elif key.kind == GATEWAY.token:
            name = dig(found, "spec", "gatewayClassName")
            self._parents.set(key, [GATEWAY_CLASS.key(CLUSTER_SCOPE, name)] if name else [])
        elif key.kind in ROUTE_KINDS:
            self._parents.set(key, filter(None, (parent_gateway(key, r) for r in _refs(found))))
        if before == (self.is_ours(key), key in self._classes):
            return []
        children = list(self._parents.keys(key))
        return list({*children, *(one for child in children for one in self._parents.keys(child))})

    def is_ours(self, key: Key) -> bool:
        """For a GatewayClass, a Gateway or a route."""
        if key.kind == GATEWAY_CLASS.token:
            return self._classes.get(key) == self.controller_name
        return any(map(self.is_ours, self._parents.values(key)))

    def routes(self, gateway: Key) -> Set[Key]:
        return self._parents.keys(gateway)

    def has_class(self, gateway: Key) -> bool:
        return any(one in self._classes for one in self._parents.values(gateway))

    def may_judge(self, bundle: Object) -> bool:
        """Every installation loads a bundle. The first to write its status keeps that right."""
        writer = dig(bundle, "status", "controllerName")
        installed = self._classes.values()
        return self.controller_name in installed and (
            writer == self.controller_name or writer not in installed
        )

    def our_parents(self, key: Key, route: Object) -> list[Object]:
        gateways = ((ref, parent_gateway(key, ref)) for ref in _refs(route))
        return [ref for ref, gateway in gateways if gateway and self.is_ours(gateway)]


def _refs(route: Object | None) -> list[Object]:
    return dig(route, "spec", "parentRefs") or []
