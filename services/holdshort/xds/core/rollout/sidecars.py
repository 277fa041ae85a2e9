"""The configuration of each connected Dataplane: a listener for each of its outbounds."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from holdshort.contracts.health import State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds import kuma
from holdshort.contracts.kinds.core import SERVICE, Service, ServicePort
from holdshort.contracts.kinds.kuma import Dataplane
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.contracts.records import Accepted
from holdshort.contracts.tables import RulesKey
from holdshort.xds.core.envoy import clusters, outbounds, policies
from holdshort.xds.core.envoy.outbounds import Target
from holdshort.xds.core.envoy.policies import Protocol
from holdshort.xds.core.envoy.resources import Changes, Resource, Snapshot
from holdshort.xds.core.resolve.attachment import rules_not_ready
from holdshort.xds.core.resolve.backends import Upstream, service_port
from holdshort.xds.core.resolve.conditions import Trouble, worst
from holdshort.xds.core.resolve.inputs import Inputs, set_or_drop

# An outbound's target and the name of its port, or why it has none.
_Resolved = tuple[Target, str] | Trouble


@dataclass
class Sidecar:
    config: Snapshot = field(default_factory=Snapshot)
    is_released: bool = False  # `config` has been made with its rules, and may be given out
    awaits_rules: bool = True
    serving: Accepted[Dataplane] | None = None
    since: int = 0  # the generation that first held the serving revision
    trouble: Trouble | None = None
    reads: set[Hashable] = field(default_factory=set)


class Sidecars:
    def __init__(self, inputs: Inputs) -> None:
        self.dataplanes: dict[Key, Accepted[Dataplane]] = {}
        self.connected: dict[Key, Sidecar] = {}
        self._inputs = inputs
        self._readers: dict[Hashable, set[Key]] = defaultdict(set)
        self._stale: set[Key] = set()

    def dataplane(self, key: Key, record: Accepted[Dataplane] | None) -> None:
        set_or_drop(self.dataplanes, key, record)
        self._stale.add(key)

    def connect(self, key: Key) -> Sidecar:
        self._stale.add(key)
        return self.connected.setdefault(key, Sidecar())

    def disconnect(self, key: Key) -> None:
        self._stale.add(key)
        self._reindex(key, self.connected.pop(key), set())

    def touch(self, read: Hashable) -> None:
        """Notes a change of a Service, or of a proxy's class."""
        self._stale.update(self._readers.get(read, ()))

    def touch_rules(self, key: RulesKey) -> None:
        is_service = key.destination.kind == SERVICE.token
        self.touch((key.proxy_class, key.destination) if is_service else key.proxy_class)

    def commit(self) -> Iterator[tuple[Key, Changes]]:
        """Yields each Dataplane that was touched, with what its proxies are to be sent."""
        stale, self._stale = self._stale, set()
        builder = _Builder(self._inputs)
        for key in stale:
            sidecar = self.connected.get(key)
            yield key, self._rebuild(key, sidecar, builder) if sidecar else {}

    def _rebuild(self, key: Key, sidecar: Sidecar, builder: "_Builder") -> Changes:
        newest, proxy_class = self.dataplanes.get(key), self._inputs.rulebook.classes.get(key)
        compiled = proxy_class.revision if proxy_class else None
        # Only a revision whose rules are stored can be served. With none, nothing changes.
        candidates = (newest, sidecar.serving) if newest else ()
        record = next((one for one in candidates if one and one.revision == compiled), None)
        sidecar.awaits_rules = newest is not None and record is None
        built = builder.build(key, record.document) if record else _Built([], None, set())
        self._reindex(key, sidecar, {key, *built.reads})
        if sidecar.awaits_rules:
            return {}
        sidecar.config.stage("outbounds", built.resources)
        changes = sidecar.config.commit()
        if record is not sidecar.serving or built.trouble != sidecar.trouble:
            sidecar.since = sidecar.config.generation
        sidecar.serving, sidecar.trouble, sidecar.is_released = record, built.trouble, True
        return changes

    def _reindex(self, key: Key, sidecar: Sidecar, reads: set[Hashable]) -> None:
        for read in sidecar.reads - reads:
            self._readers[read].discard(key)
            if not self._readers[read]:
                del self._readers[read]
        for read in reads - sidecar.reads:
            self._readers[read].add(key)
        sidecar.reads = reads


class _Built(NamedTuple):
    resources: list[Resource]
    trouble: Trouble | None
    reads: set[Hashable]


class _Builder:
    """For one batch. Replicas have the same class and outbounds, so they are built for once."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._built: dict[tuple[str, str, bytes], _Built] = {}
        self._resolve = functools.cache(functools.partial(_resolve, inputs=inputs))

    def build(self, key: Key, dataplane: Dataplane) -> _Built:
        class_name = self._inputs.rulebook.class_name(key)
        same = class_name, key.namespace, msgspec.json.encode(dataplane.network.outbound)
        if same not in self._built:
            self._built[same] = self._build(key, dataplane, class_name)
        return self._built[same]

    def _build(self, key: Key, dataplane: Dataplane, class_name: str) -> _Built:
        made: list[Resource] = []
        troubles: list[Trouble] = []
        reads: set[Hashable] = {class_name}
        for outbound in dataplane.network.outbound:
            service = outbound.service(key.namespace)
            assert service is not None  # admission saw to that
            reads |= {service.key, (class_name, service.key)}
            if isinstance(found := self._resolve(service, dataplane.mesh_name), Trouble):
                message = f"the outbound on port {outbound.port} is closed: {found.message}"
                troubles.append(replace(found, message=message))
                continue
            target, section = found
            confs = self._inputs.rulebook.confs(key, service.key, section)
            made += outbounds.build(outbound.address, outbound.port, target, confs)
            if not target.endpoints:
                message = f"the Service {service.key.path} has no ready endpoint"
                troubles.append(Trouble(State.NOT_READY, XdsReason.NO_ENDPOINTS, message))
        return _Built(made, worst(troubles), reads)


def _resolve(named: kuma.ServiceTag, mesh: str, inputs: Inputs) -> _Resolved:
    key = named.key
    record = inputs.services.get(key)
    if record is None:
        message = f"the Service {key.path} does not exist; apply it, or correct the outbound"
        return Trouble(State.ERROR, XdsReason.BACKEND_NOT_FOUND, message, key)
    if inputs.awaits_rules(key):
        return rules_not_ready(f"the Service {key.path}")
    service = record.document
    if service.metadata.labels.get(kuma.MESH, kuma.DEFAULT_MESH) != mesh:
        message = f"the Service {key.path} is not in mesh {mesh}; label it {kuma.MESH}={mesh}"
        return Trouble(State.ERROR, XdsReason.BACKEND_NOT_FOUND, message)
    port = _port(service, named.port)
    if port is None or port.protocol != "TCP":
        lack = f"has no TCP port {named.port}" if named.port else "needs a port to be named"
        return Trouble(State.ERROR, XdsReason.BACKEND_NOT_FOUND, f"the Service {key.path} {lack}")
    is_external = service.spec.type == "ExternalName"
    endpoints = (
        [(service.spec.external_name, port.port)] if is_external else inputs.endpoints(key, port)
    )
    cluster, protocol = Upstream(key, port.port).cluster, policies.protocol_of(port, Protocol.TCP)
    host = clusters.host_name(key, service)
    return Target(cluster, protocol, host, tuple(endpoints), is_external), port.section


def _port(service: Service, number: int) -> ServicePort | None:
    if number:
        return service_port(service, number)
    return service.spec.ports[0] if len(service.spec.ports) == 1 else None
