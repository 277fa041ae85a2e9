"""The configuration of each connected Dataplane: a listener for each of its outbounds."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from holdshort.contracts.health import State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds import kuma
from holdshort.contracts.kinds.core import SERVICE, Service, ServicePort
from holdshort.contracts.kinds.kuma import Dataplane
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.contracts.records import Accepted
from holdshort.contracts.tables import RulesKey
from holdshort.xds.core import clusters, outbounds, policies
from holdshort.xds.core.attachment import rules_not_ready
from holdshort.xds.core.backends import Upstream, service_port
from holdshort.xds.core.inputs import Inputs, set_or_drop
from holdshort.xds.core.outbounds import Target
from holdshort.xds.core.policies import Protocol
from holdshort.xds.core.resources import Changes, ProxyConfig, Resource
from holdshort.xds.core.trouble import Trouble, worst

# An outbound's target and the name of its port, or why it has none.
_Resolved = tuple[Target, str] | Trouble


@dataclass
class Sidecar:
    config: ProxyConfig = field(default_factory=ProxyConfig)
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
        resolved: dict[tuple[kuma.ServiceTag, str], _Resolved] = {}
        for key in stale:
            sidecar = self.connected.get(key)
            yield key, self._rebuild(key, sidecar, resolved) if sidecar else {}

    def _rebuild(
        self, key: Key, sidecar: Sidecar, resolved: dict[tuple[kuma.ServiceTag, str], _Resolved]
    ) -> Changes:
        newest, proxy_class = self.dataplanes.get(key), self._inputs.rulebook.classes.get(key)
        compiled = proxy_class.revision if proxy_class else None
        # Only a revision whose rules are stored can be served. With none, nothing changes.
        record = next((r for r in (newest, sidecar.serving) if r and r.revision == compiled), None)
        if newest is None:
            record = None
        sidecar.awaits_rules = newest is not None and record is None
        reads: set[Hashable] = {key}
        if sidecar.awaits_rules:
            self._reindex(key, sidecar, reads)
            return {}

        made: list[Resource] = []
        troubles: list[Trouble] = []
        class_name = self._inputs.rulebook.class_name(key)
        for outbound, service, mesh in _outbounds(record.document) if record else ():
            reads |= {class_name, service.key, (class_name, service.key)}
            if (service, mesh) not in resolved:
                resolved[service, mesh] = _resolve(service, mesh, self._inputs)
            if isinstance(found := resolved[service, mesh], Trouble):
                message = f"the outbound on port {outbound.port} is closed: {found.message}"
                troubles.append(replace(found, message=message))
                continue
            target, section = found
            confs = self._inputs.rulebook.confs(key, service.key, section)
            made += outbounds.build(outbound.address, outbound.port, target, confs)
            if not target.endpoints:
                message = f"the Service {service.key.path} has no ready endpoint"
                troubles.append(Trouble(State.NOT_READY, XdsReason.NO_ENDPOINTS, message))
        self._reindex(key, sidecar, reads)
        sidecar.config.stage("outbounds", made)
        changes = sidecar.config.commit()
        if (record, worst(troubles)) != (sidecar.serving, sidecar.trouble):
            sidecar.since = sidecar.config.generation
        sidecar.serving, sidecar.trouble, sidecar.is_released = record, worst(troubles), True
        return changes

    def _reindex(self, key: Key, sidecar: Sidecar, reads: set[Hashable]) -> None:
        for read in sidecar.reads - reads:
            self._readers[read].discard(key)
            if not self._readers[read]:
                del self._readers[read]
        for read in reads - sidecar.reads:
            self._readers[read].add(key)
        sidecar.reads = reads


def _outbounds(dataplane: Dataplane) -> Iterator[tuple[kuma.Outbound, kuma.ServiceTag, str]]:
    for outbound in dataplane.network.outbound:
        if service := outbound.service(dataplane.namespace or dataplane.mesh_name):
            yield outbound, service, dataplane.mesh_name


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
