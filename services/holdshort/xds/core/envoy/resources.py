"""Encoded xDS resources, and the set of them that the proxies of one Gateway should hold."""

import hashlib
from collections.abc import Iterable
from enum import IntEnum, StrEnum

from msgspec import Struct

from holdshort.xds.core.envoy import protos


class Type(StrEnum):
    """In the order in which they are sent."""

    CLUSTER = "config.cluster.v3.Cluster"
    ENDPOINTS = "config.endpoint.v3.ClusterLoadAssignment"
    SECRET = "extensions.transport_sockets.tls.v3.Secret"
    ROUTE_CONFIG = "config.route.v3.RouteConfiguration"
    LISTENER = "config.listener.v3.Listener"
    SCOPED_ROUTE = "config.route.v3.ScopedRouteConfiguration"


ResourceId = tuple[Type, str]


class PushPhase(IntEnum):
    """When a change to something that a proxy already has is sent. New things are all `FIRST`."""

    FIRST = 0
    FALLBACK = 1  # the common table, once the hosts that must not reach it have left it
    FALLING_BACK = 2  # a scope that returns to the common table, once that is current
    LAST = 3  # removals, tables that no scope uses any more, and the store's mark


class Resource(Struct, frozen=True, gc=False):
    type: Type
    name: str
    version: str  # a hash, so a proxy that reconnects is sent only what differs
    encoded: bytes  # as a field of a DeltaDiscoveryResponse
    leads_to: tuple[ResourceId, ...] = ()  # what a proxy asks for once it has this
    turn: PushPhase = PushPhase.FIRST

    @property
    def id(self) -> ResourceId:
        return self.type, self.name


def from_bytes(
    kind: Type,
    name: str,
    body: bytes,
    leads_to: Iterable[ResourceId] = (),
    turn: PushPhase = PushPhase.FIRST,
    version: str = "",
) -> Resource:
    version = version or hashlib.sha256(body).hexdigest()[:20]
    packed = {"type_url": protos.type_url(kind), "value": body}
    fields = {"name": name, "version": version, "resource": packed}
    encoded = protos.as_field(2, protos.encode("service.discovery.v3.Resource", fields))
    return Resource(kind, name, version, encoded, tuple(leads_to), turn)


def build(kind: Type, fields: protos.Fields, leads_to: Iterable[ResourceId] = ()) -> Resource:
    name = fields["cluster_name" if kind is Type.ENDPOINTS else "name"]
    return from_bytes(kind, name, protos.encode(kind, fields), leads_to)


def salted(secret: Resource, salt: str) -> bytes:
    """A secret's encoding, made to differ from any earlier one.

    Envoy notes a secret's hash before it checks the secret, and so acknowledges bytes that it has
    just rejected. It ignores the password of a key that has none.
    """
    response = protos.message("service.discovery.v3.DeltaDiscoveryResponse")
    wrapped = response.FromString(secret.encoded)
    password = {"tls_certificate": {"password": {"inline_string": salt}}}
    wrapped.resources[0].resource.value += protos.encode(Type.SECRET, password)
    encoded: bytes = wrapped.SerializeToString()
    return encoded


Changes = dict[ResourceId, Resource | None]


class Snapshot:
    """Changes are staged and then committed together, so no proxy sees half of one."""

    def __init__(self) -> None:
        self.resources: dict[ResourceId, Resource] = {}
        self.generation = 1
        self._staged: Changes = {}
        self._groups: dict[object, set[ResourceId]] = {}

    def stage(self, group: object, resources: Iterable[Resource]) -> None:
        """Replaces all that was last staged under this group's name."""
        wanted = {resource.id: resource for resource in resources}
        self._staged |= dict.fromkeys(self._groups.pop(group, ())) | wanted
        if wanted:
            self._groups[group] = set(wanted)

    def commit(self) -> Changes:
        changes = {key: new for key, new in self._staged.items() if self.resources.get(key) != new}
        self._staged = {}
        for key, resource in changes.items():
            if resource is None:
                del self.resources[key]
            else:
                self.resources[key] = resource
        self.generation += bool(changes)
        return changes
