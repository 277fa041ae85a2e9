"""targetRef selectors, compiled to values so that policies which mean the same share one.

A selector's `anchor` is one feature that all of its members have. The index uses it to find a
selector's members, and a member's selectors, without trying every pair.
"""

from collections.abc import Hashable, Iterator
from typing import Self

from msgspec import Struct

from holdshort.contracts.kinds import kuma
from holdshort.contracts.kinds.kuma import PolicyRole, ServiceTag, TargetRef
from holdshort.rules_compiler.core.resources import (
    Destination,
    Labels,
    MeshResource,
    Policy,
    Proxy,
    ResourceIdentifier,
)

Pairs = tuple[tuple[str, str], ...]

# Nearly everything in a mesh has the same value for these, so they make poor anchors.
_BROAD = frozenset({kuma.MESH, kuma.ORIGIN, kuma.ZONE, kuma.ENVIRONMENT, kuma.PROXY_TYPE})
_WITH_PORTS = ("MeshService", "MeshMultiZoneService")


def features(member: MeshResource) -> Iterator[Hashable]:
    kind, mesh = member.kind, member.mesh
    yield kind, mesh
    yield kind, mesh, kuma.DISPLAY_NAME, member.display_name
    if isinstance(member, Destination):
        yield member.identity
    for labels in (member.labels, *(member.tag_sets if isinstance(member, Proxy) else ())):
        for key, value in labels.items():
            if key not in _BROAD:
                yield kind, mesh, key, value


def _anchor(kind: str, mesh: str, required: Pairs) -> Hashable:
    selective = [pair for pair in required if pair[0] not in _BROAD and pair[1] not in ("", "*")]
    narrowest = min(selective, key=lambda pair: pair[0] == kuma.NAMESPACE, default=())
    return kind, mesh, *narrowest


def _pairs(labels: Labels) -> Pairs:
    return tuple(sorted(labels.items()))


def _named(kind: str, ref: TargetRef, policy: Policy) -> ResourceIdentifier:
    return ResourceIdentifier(
        kind, policy.mesh, policy.zone, ref.namespace or policy.namespace, ref.name
    )


class ProxySelector(Struct, frozen=True, cache_hash=True, gc=False):
    """A policy's zone, namespace and top-level targetRef."""

    mesh: str
    zone: str
    namespace: str | None
    kind: str
    tags: Pairs = ()
    proxy_types: tuple[str, ...] = ()
    labels: Pairs = ()
    identity: ResourceIdentifier | None = None
    section: str = ""

    @classmethod
    def of(cls, policy: Policy) -> Self:
        ref, role = policy.spec.target_ref, policy.labels.get(kuma.ROLE)
        confined = role in (PolicyRole.CONSUMER, PolicyRole.WORKLOAD_OWNER)
        scope = (
            policy.mesh,
            "" if role == PolicyRole.PRODUCER else policy.home_zone,
            policy.namespace if confined else None,
            ref.kind,
        )
        match ref.kind:
            case "Mesh":
                return cls(*scope, proxy_types=tuple(sorted(ref.proxy_types)))
            case "MeshSubset":
                return cls(*scope, _pairs(ref.tags), tuple(sorted(ref.proxy_types)))
            case "MeshService":
                return cls(*scope, _pairs({kuma.SERVICE_TAG: ref.name}))
            case "MeshServiceSubset":
                return cls(*scope, _pairs({kuma.SERVICE_TAG: ref.name, **ref.tags}))
            case "Dataplane":
                identity = _named(ref.kind, ref, policy) if ref.name or ref.namespace else None
                return cls(*scope, (), (), _pairs(ref.labels), identity, ref.section_name)
        return cls(*scope)

    @property
    def anchor(self) -> Hashable:
        if self.identity is None:
            required = self.tags + self.labels
        else:  # the name and the labels are alternatives
            required = () if self.labels else ((kuma.DISPLAY_NAME, self.identity.name),)
        return _anchor("Dataplane", self.mesh, (*required, (kuma.NAMESPACE, self.namespace or "")))

    def selects(self, proxy: Proxy) -> bool:
        if self.zone and proxy.home_zone not in ("", self.zone):
            return False
        if self.namespace is not None and not self.namespace == proxy.namespace != "":
            return False
        if self.proxy_types and ("Gateway" if proxy.gateway else "Sidecar") not in self.proxy_types:
            return False
        match self.kind:
            case "Mesh":
                return bool(proxy.tag_sets or proxy.sections)
            case "MeshSubset" | "MeshService" | "MeshServiceSubset":
                return any(map(self._fits, proxy.tag_sets))
            case "Dataplane":
                return self._picks(proxy) and self._has_section(proxy)
        return self.kind == "MeshHTTPRoute"  # the policy index asks the route itself

    def _fits(self, tags: Labels) -> bool:
        return all(key in tags and value in ("*", tags[key]) for key, value in self.tags)

    def _picks(self, proxy: Proxy) -> bool:
        if self.identity is not None and self.identity == proxy.identity:
            return True
        if not self.labels:
            return self.identity is None
        return all(
            value == (proxy.display_name if key == kuma.DISPLAY_NAME else proxy.labels.get(key, ""))
            for key, value in self.labels
        )

    def _has_section(self, proxy: Proxy) -> bool:
        if proxy.gateway:
            return True
        return self.section in proxy.sections if self.section else bool(proxy.sections)


class DestinationSelector(Struct, frozen=True, cache_hash=True, gc=False):
    """The targetRef of a `to` item. At most one of `section` and `port` narrows it."""

    mesh: str
    kind: str
    labels: Pairs = ()
    identity: ResourceIdentifier | None = None
    section: str = ""
    port: int = 0

    @classmethod
    def of(cls, policy: Policy, ref: TargetRef) -> Self:
        if ref.kind == "Mesh":
            return cls(policy.mesh, ref.kind)
        tag = ServiceTag.parse(ref.name)
        if tag and ref.kind == "MeshService" and not ref.section_name:
            labels = {kuma.DISPLAY_NAME: tag.name, kuma.NAMESPACE: tag.namespace}
            return cls(policy.mesh, ref.kind, _pairs(labels), port=tag.port)
        identity = None if ref.labels else _named(ref.kind, ref, policy)
        section = ref.section_name if ref.kind in _WITH_PORTS else ""
        return cls(policy.mesh, ref.kind, _pairs(ref.labels), identity, section)

    @property
    def anchor(self) -> Hashable:
        return self.identity or _anchor(self.kind, self.mesh, self.labels)

    def selects(self, destination: Destination) -> bool:
        if self.identity not in (None, destination.identity):
            return False
        if any(destination.labels.get(key) != value for key, value in self.labels):
            return False
        sections = (None, *(section for _, section in destination.ports))
        return any(self.covers(destination, section) for section in sections)

    def covers(self, destination: Destination, section: str | None) -> bool:
        """Whether it applies to that port of one of its members, or with None to all of them."""
        if self.port:
            return (self.port, section) in destination.ports
        return not self.section or self.section == section
