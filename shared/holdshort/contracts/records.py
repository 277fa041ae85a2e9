"""What services store for each other. `tables` says where each record lives."""

from enum import StrEnum
from typing import Any, Generic, TypeVar

from msgspec import Struct

D = TypeVar("D")


class Accepted(Struct, Generic[D], frozen=True):
    """The last good revision of a resource. Readers choose how much of `document` to decode."""

    kind: str
    revision: int
    created: int  # its first revision, which orders resources by age
    rules_revision: int  # it may serve once the rules watermark has reached this
    document: D


class Unread(Struct, frozen=True):
    """A document type for readers that want only the revisions."""


class Rejection(Struct, frozen=True):
    """Why a resource's newest revision was refused."""

    kind: str
    revision: int
    message: str


class Mark(Struct, frozen=True):
    """Everything up to this revision has been dealt with."""

    revision: int


class Tenure(Struct, frozen=True):
    """A lease, as its holder last renewed it. It has no `instance` once released."""

    instance: str | None
    boot: str
    ttl: float
    ready: bool = False


class Recovery(StrEnum):
    """How far a store that replaced a lost one has come."""

    LOST = "lost"
    REFILLED = "refilled"  # its resources are back, and what xds needs of them is being derived
    DONE = "done"


class Serving(Struct, Generic[D], frozen=True):
    """The revision of a route that proxies are given."""

    route: Accepted[D]
    placeholder: bool  # it has only kept the route's place so far, answering 503


class ServingBundle(Struct, frozen=True):
    """A loader's word that it answers Envoy's checks for a bundle, at this IP address."""

    revision: int
    address: str
    port: int


class Coverage(Struct, frozen=True):
    """The namespaces whose bundles a loader runs. Empty means all."""

    namespaces: tuple[str, ...] = ()

    def includes(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces


class DecisionEntry(Struct, omit_defaults=True):
    """One decision of a bundle, with credentials masked. It has a `result` or an `error`."""

    decision_id: str
    timestamp: str
    bundle: str
    revision: int | None
    path: str
    dry_run: bool
    input: dict[str, Any]
    result: dict[str, Any] | None = None
    error: str | None = None


class BindingAddress(Struct, frozen=True):
    """Where a backendRef to a binding sends traffic. `host` is a name or an IP address."""

    revision: int
    host: str
    port: int
    tls: bool = False


class ProxyClass(Struct, frozen=True):
    """Proxies of one class get the same rules. All that this `revision` needs are stored."""

    name: str
    mesh: str = "default"
    revision: int = 0


class Rules(Struct, frozen=True):
    """The merged conf of each policy type, for one class of proxies and one destination."""

    confs: dict[str, dict[str, Any]]


class Connected(Struct, frozen=True):
    """An xds instance's word that a proxy of this Dataplane is connected to it."""


class Lag(Struct, frozen=True):
    """The proxy of a class that is furthest behind. `refusal` is its complaint, if it has one."""

    watermark: int
    proxy: str
    refusal: str | None = None


class Acknowledged(Struct, frozen=True):
    """One xds instance's proxies have the rules of `watermark`, but for the classes in `behind`.

    It speaks of classes, so that an edit costs the bus the same however many proxies there are.
    """

    watermark: int
    behind: dict[str, Lag] = {}


class OpenWatch(Struct, frozen=True):
    """One of the binder's watches. `selects` is a name, a label selector, or `*`."""

    source: str  # bus or cluster
    kind: str
    namespace: str
    selects: str
    bindings: tuple[str, ...]  # those that hold it; none for a standing watch
    state: str = "open"


class WatchPage(Struct, frozen=True):
    """The answer on `query.watches`. Ask again with `next` as the body until it is null."""

    watches: tuple[OpenWatch, ...]
    next: int | None


class ProxyStatus(Struct, frozen=True, order=True):
    """One connected Envoy, in the answer to `query.proxies`."""

    node: str
    address: str
    connected_at: str
    behind: int  # changes of its configuration that it has not acknowledged
    last_refusal: str | None
