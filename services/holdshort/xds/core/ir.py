"""The intermediate representation: routes, listeners and clusters with every reference resolved.

`resolve` makes it, `envoy` encodes it, and `explain` prints it. It knows no kind and no protobuf.
"""

from typing import Any, NamedTuple

from msgspec import Struct

from holdshort.contracts.authz import CheckOptions
from holdshort.contracts.health import Condition, Dependency, Parent
from holdshort.contracts.key_pairs import Validity
from holdshort.contracts.keys import Key
from holdshort.contracts.routes import BackendRef, Protocol, Timeouts, filters
from holdshort.contracts.routes.matches import Match

# Kuma's merged conf for each policy type.
Confs = dict[str, dict[str, Any]]
NO_CONFS: Confs = {}  # shared, so never changed
Endpoint = tuple[str, int]

# The index of a rule that stands in for those of a rejected route.
REJECTED = -1


def address(endpoint: Endpoint) -> str:
    host, port = endpoint
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class ClusterKey(Struct, frozen=True, gc=False, cache_hash=True):
    """What one cluster stands for: a Service's port, a binding, or a bundle's loaders."""

    resource: Key
    port: int = 0
    for_grpc: bool = False  # a gRPC route needs HTTP/2, whatever other routes speak to that port

    @property
    def name(self) -> str:
        key, port = self.resource, f"/{self.port}" if self.port else ""
        return f"{key.kind}/{key.namespace}/{key.name}{port}{'/grpc' if self.for_grpc else ''}"

    def part(self, gateway: Key) -> str:
        """What observations call this part of the resource, as the Gateway's proxies reach it."""
        port = f"port {self.port} " if self.port else ""
        return f"{port}{'by gRPC ' if self.for_grpc else ''}from {gateway.path}"


class BackendCluster(Struct, frozen=True):
    key: ClusterKey
    protocol: Protocol
    host: str  # the name that health checks and TLS ask for
    endpoints: tuple[Endpoint, ...]
    by_dns: bool = False  # its one endpoint is a name to look up
    tls: bool = False
    confs: Confs = {}
    is_probed: bool = False


class LoaderCluster(Struct, frozen=True):
    key: ClusterKey
    endpoints: tuple[Endpoint, ...]
    mtls: bool


class EmptyCluster(Struct, frozen=True):
    """It leads nowhere yet, so its requests are answered with 503."""

    key: ClusterKey
    endpoints: tuple[Endpoint, ...] = ()


Cluster = BackendCluster | LoaderCluster | EmptyCluster


class Outbound(Struct, frozen=True):
    """A sidecar's listener."""

    address: str
    port: int
    cluster: BackendCluster


class Backend(Struct, frozen=True, gc=False):
    ref: BackendRef
    cluster: ClusterKey | None  # None when its share of the requests fails
    condition: Condition | None = None
    section: str = ""  # what Kuma's policies call the port
    protocol: Protocol = Protocol.HTTP


class Mirror(Struct, frozen=True, gc=False):
    cluster: ClusterKey
    millionths: int


Filter = filters.HeaderFilter | filters.Rewrite | filters.Cors | Mirror


class PolicyCheck(Struct, frozen=True, gc=False):
    bundle: Key
    options: CheckOptions
    condition: Condition | None = None


class Forward(Struct, frozen=True, gc=False):
    backends: tuple[Backend, ...]  # at least one, each with a weight
    timeouts: Timeouts
    confs: Confs


class Redirect(Struct, frozen=True, gc=False):
    change: filters.Redirect
    port: int
    is_default_port: bool


class PolicyResponse(Struct, frozen=True, gc=False):
    """The policy answers every request itself."""


class Respond(Struct, frozen=True, gc=False):
    status: int


Action = Forward | Redirect | PolicyResponse | Respond


class Rule(Struct, frozen=True, gc=False, kw_only=True):
    """One rule of a route, on one port of a Gateway. `routes.Rule` gives the order of its parts."""

    index: int
    name: str | None = None
    protocol: Protocol
    matches: tuple[Match, ...]
    is_protected: bool  # no broader rule may ever take its requests
    early_filters: tuple[Filter, ...] = ()
    access: tuple[PolicyCheck, ...] = ()
    filters: tuple[Filter, ...] = ()
    action: Action
    filter_names: tuple[str, ...] = ()

    @property
    def all_filters(self) -> tuple[Filter, ...]:
        return *self.early_filters, *self.filters


class GatewayPort(NamedTuple):
    gateway: Key
    port: int


class HostBinding(NamedTuple):
    listener: str  # its hostname
    own: str  # the route's hostname, by which precedence goes
    host: str  # the narrower of the two


class Attachment(Struct, frozen=True, gc=False):
    """A listener that accepts a route through one of its parentRefs, for one of its hostnames."""

    parent: Parent
    at: GatewayPort
    listener: str  # its name
    binding: HostBinding


class Route(Struct, frozen=True, kw_only=True):
    attachments: tuple[Attachment, ...]
    rules: dict[GatewayPort, tuple[Rule, ...]]
    clusters: tuple[ClusterKey, ...] = ()
    conditions: tuple[Condition, ...] = ()  # worst first
    awaited: tuple[Condition, ...] = ()  # those of bundles, bindings and policies yet to come
    has_working_rule: bool = False
    dependencies: tuple[Dependency, ...] = ()
    reads: tuple[Key, ...] = ()  # a change of any of these calls for resolving it again

    def rules_of_any_port(self) -> tuple[Rule, ...]:
        """On each port they have the same matches, and lead to the same places."""
        return next(iter(self.rules.values()), ())

    def forwarded_clusters(self) -> list[tuple[ClusterKey, ...]]:
        """Those of each rule that forwards, without repeats. Mirrors are not among them."""
        actions = (rule.action for rule in self.rules_of_any_port())
        groups = (
            tuple(backend.cluster for backend in action.backends if backend.cluster)
            for action in actions
            if isinstance(action, Forward)
        )
        return list(dict.fromkeys(filter(None, groups)))


class Certificate(Struct, frozen=True):
    name: str
    chain: bytes
    key: bytes
    validity: Validity

    @property
    def secret(self) -> Key:
        return Key("secret", *self.name.split("/"))

    def __repr__(self) -> str:
        return f"Certificate({self.name!r})"


class Listener(Struct, frozen=True, kw_only=True):
    """One that is not open still owns its hostname, so no other listener takes its requests."""

    name: str
    port: int
    protocol: str
    hostname: str
    is_accepted: bool
    is_open: bool
    certificates: tuple[Certificate, ...] = ()


class Gateway(Struct, frozen=True):
    listeners: tuple[Listener, ...] = ()
    conditions: tuple[Condition, ...] = ()  # worst first
    confs: Confs = {}
