"""kuma.io: meshes, proxies, services and policies, in universal or Kubernetes form.

These are the fields that decide what applies where. `confs` has what policies may set, and
`checks` the kinds themselves.
"""

from enum import StrEnum
from typing import Any, Literal, NamedTuple, Self

from msgspec import field

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig, Lenient, Metadata, Port, Strict, TextMap
from holdshort.contracts.kinds.core import SERVICE

GROUP = "kuma.io"
VERSIONS = ("v1alpha1",)
DEFAULT_MESH = "default"

DISPLAY_NAME = "kuma.io/display-name"
EFFECT = "kuma.io/effect"
ENVIRONMENT = "kuma.io/env"
MESH = "kuma.io/mesh"
NAMESPACE = "k8s.kuma.io/namespace"
ORIGIN = "kuma.io/origin"
PROXY_TYPE = "kuma.io/proxy-type"
ROLE = "kuma.io/policy-role"
SERVICE_TAG = "kuma.io/service"
ZONE = "kuma.io/zone"

NO_BUILTIN_GATEWAYS = "Kuma's built-in gateways are not supported; use a Gateway and HTTPRoutes"


class PolicyRole(StrEnum):
    """In rising precedence."""

    SYSTEM = "system"
    PRODUCER = "producer"
    CONSUMER = "consumer"
    WORKLOAD_OWNER = "workload-owner"


class KumaDocument(Lenient, frozen=True):
    """The head of either form."""

    api_version: str = ""
    kind: str = ""
    metadata: Metadata = Metadata()
    type: str = ""
    name: str = ""
    mesh: str = ""
    labels: TextMap = {}
    creation_time: str = ""
    modification_time: str = ""
    kri: str = ""

    @property
    def is_universal(self) -> bool:
        return not self.kind

    @property
    def given_labels(self) -> dict[str, str]:
        return self.labels if self.is_universal else self.metadata.labels

    @property
    def namespace(self) -> str:
        return "" if self.is_universal else self.metadata.namespace

    @property
    def mesh_name(self) -> str:
        return self.metadata.labels.get(MESH) or self.mesh or DEFAULT_MESH


class ServiceTag(NamedTuple):
    """A Kubernetes service as `kuma.io/service` spells it: `web_shop_svc_8080`."""

    name: str
    namespace: str
    port: int  # 0 for the whole service

    @property
    def key(self) -> Key:
        return SERVICE.key(self.namespace, self.name)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match text.split("_"):
            case [name, namespace, _]:
                return cls(name, namespace, 0)
            case [name, namespace, _, port] if port.isascii() and port.isdigit() and len(port) < 10:
                return cls(name, namespace, int(port))
        return None


class TargetRef(Lenient, frozen=True):
    kind: str = "Mesh"
    name: str = ""
    namespace: str = ""
    section_name: str = ""
    labels: dict[str, str] = {}
    tags: dict[str, str] = {}
    proxy_types: tuple[Literal["Sidecar", "Gateway"], ...] = ()

    def is_producer_item(self, namespace: str, site: AdmissionConfig) -> bool:
        """Whether, as a `to` item, it names something in the policy's own namespace."""
        if self.kind not in ("MeshService", "MeshHTTPRoute"):
            return False
        if self.name:
            return self.namespace in ("", namespace)
        return (
            site.producers_by_labels
            and self.labels.keys() - {NAMESPACE} == {DISPLAY_NAME}
            and self.labels.get(NAMESPACE, namespace) == namespace
        )


class ToItem(Lenient, frozen=True):
    target_ref: TargetRef
    default: dict[str, Any] | None = None
    rules: tuple[dict[str, Any], ...] = ()
    hostnames: tuple[str, ...] = ()


class PolicySpec(Lenient, frozen=True):
    target_ref: TargetRef = TargetRef()
    to: tuple[ToItem, ...] = ()
    from_: tuple[Any, ...] = field(default=(), name="from")
    rules: Any = None  # an earlier version stored it unread
    default: dict[str, Any] | None = None

    @property
    def inbound_fields(self) -> list[str]:
        return [name for name, items in (("from", self.from_), ("rules", self.rules)) if items]


class Policy(KumaDocument, frozen=True):
    """A policy of any type."""

    spec: PolicySpec = PolicySpec()

    @property
    def has_derived_role(self) -> bool:
        return bool(self.namespace) and self.given_labels.get(ORIGIN) != "global"

    def derived_role(self, site: AdmissionConfig) -> PolicyRole:
        if self.namespace == site.system_namespace:
            return PolicyRole.SYSTEM
        if not self.spec.to:
            return PolicyRole.WORKLOAD_OWNER
        if all(item.target_ref.is_producer_item(self.namespace, site) for item in self.spec.to):
            return PolicyRole.PRODUCER
        return PolicyRole.CONSUMER


class Inbound(Lenient, frozen=True):
    """An inbound or a listener."""

    port: int = 0
    name: str = ""
    tags: dict[str, str] = {}

    @property
    def section(self) -> str:
        return self.name or str(self.port)


class OutboundRef(Strict, frozen=True):
    kind: str
    name: str = ""
    labels: dict[str, str] = {}
    port: Port | None = None


class Outbound(Strict, frozen=True):
    port: Port
    address: str = "127.0.0.1"
    backend_ref: OutboundRef | None = None
    tags: dict[str, str] = {}

    def service(self, scope: str) -> ServiceTag | None:
        """Where it leads. `scope` is its Dataplane's namespace, or else its mesh."""
        ref = self.backend_ref
        if ref is None:
            text = self.tags.get(SERVICE_TAG, "")
            return ServiceTag.parse(text) or (ServiceTag(text, scope, 0) if text else None)
        name, _, namespace = ref.name.partition(".")
        name = name or ref.labels.get(DISPLAY_NAME, "")
        namespace = namespace or ref.labels.get(NAMESPACE, scope)
        return ServiceTag(name, namespace, ref.port or 0) if name else None


class GatewayMode(Lenient, frozen=True):
    type: str = "DELEGATED"
    tags: dict[str, str] = {}


class Networking(Lenient, frozen=True):
    address: str = ""
    inbound: tuple[Inbound, ...] = ()
    listeners: tuple[Inbound, ...] = ()
    outbound: tuple[Outbound, ...] = ()
    gateway: GatewayMode | None = None

    @property
    def is_builtin_gateway(self) -> bool:
        return self.gateway is not None and self.gateway.type.upper() == "BUILTIN"


class DataplaneSpec(Lenient, frozen=True):
    networking: Networking = Networking()


class Dataplane(KumaDocument, frozen=True):
    networking: Networking = Networking()
    spec: DataplaneSpec = DataplaneSpec()

    @property
    def network(self) -> Networking:
        return self.networking if self.is_universal else self.spec.networking


class MeshServicePort(Lenient, frozen=True):
    port: Port
    name: str = ""

    @property
    def section(self) -> str:
        return self.name or str(self.port)


class MeshServiceSpec(Lenient, frozen=True):
    ports: tuple[MeshServicePort, ...] = ()


class MeshService(KumaDocument, frozen=True):
    """Also a MeshExternalService or a MeshMultiZoneService."""

    spec: MeshServiceSpec = MeshServiceSpec()
