"""Every table that one service writes and another reads."""

from typing import Self, TypeVar

from msgspec import Struct

from holdshort.contracts import streams
from holdshort.contracts.health import Readiness, Report
from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.contracts.records import (
    Accepted,
    Acknowledged,
    BindingAddress,
    Checkpoint,
    Connected,
    Coverage,
    LeaseRecord,
    MergedConf,
    ProxyClass,
    Recovery,
    Refusals,
    Rejection,
    Serving,
    ServingBundle,
    Timeline,
    Unenforced,
    Watermark,
)
from holdshort.contracts.streams import Table

D = TypeVar("D")

# The key of a table that holds one mark.
LATEST = "latest"


def accepted(document: type[D]) -> Table[Key, Accepted[D]]:
    """Written by intake. Narrow it to a kind with `.under(kind)`."""
    return Table(streams.ACCEPTED, "accepted.resource", Key.parse, Accepted[document])  # type: ignore[valid-type]


def stand_ins(document: type[D]) -> Table[Key, Accepted[D]]:
    """Written by intake: a Secret's new record, for the moment in which the old one is erased."""
    return Table(streams.ACCEPTED, "accepted.stand-in", Key.parse, Accepted[document])  # type: ignore[valid-type]


def serving(document: type[D]) -> Table[Key, Serving[D]]:
    """Written by xds before it pushes a route, so that a held revision survives a restart."""
    return Table(streams.SERVING, "serving", Key.parse, Serving[document])  # type: ignore[valid-type]


class RulesKey(Struct, frozen=True, gc=False):
    """A class of proxies and a destination.

    The destination is a mesh or a service, and `port` a port's section name or `_` for all.
    Readers fall back from port to service to mesh, so only what differs needs a record.
    """

    proxy_class: str
    port: str
    destination: Key

    @classmethod
    def parse(cls, tokens: str) -> Self:
        proxy_class, port, destination = tokens.split(".", 2)
        return cls(proxy_class, port, Key.parse(destination))

    def __str__(self) -> str:
        return f"{self.proxy_class}.{self.port}.{self.destination}"


ALL_PORTS = "_"

# Written by intake. The rules mark follows each accepted input of the rules-compiler.
REJECTIONS = Table(streams.ACCEPTED, "accepted.rejection", Key.parse, Rejection)
CHECKPOINT = Table(streams.ACCEPTED, "accepted.checkpoint", str, Checkpoint)
TIMELINES = Table(streams.ACCEPTED, "accepted.timelines", str, tuple[Timeline, ...])
UNENFORCED = Table(streams.ACCEPTED, "accepted.unenforced", Key.parse, Unenforced)
REFUSALS = Table(streams.ACCEPTED, "accepted.refusals", str, Refusals)  # by namespace
RULES_MARK = Table(streams.ACCEPTED, "accepted.rules", str, Watermark)

# Written by the loader and the binder.
SERVING_BUNDLES = Table(streams.OUTPUT, "output.bundle", ReportKey.parse, ServingBundle)
BINDING_ADDRESSES = Table(streams.OUTPUT, "output.binding", Key.parse, BindingAddress)

# Written by each loader, for the others.
COVERAGE = Table(streams.OUTPUT, "output.loader", ReportKey.parse, Coverage)
ALL_BUNDLES = Key("bundles", "_", "all")  # the one resource of an instance's claims in COVERAGE

# Written by the rules-compiler. The watermark repeats the rules mark once the other two are stored.
PROXY_CLASSES = Table(streams.OUTPUT, "output.class", Key.parse, ProxyClass)
RULES = Table(streams.OUTPUT, "output.rules", RulesKey.parse, MergedConf)
RULES_WATERMARK = Table(streams.OUTPUT, "output.watermark", str, Watermark)

# Written by xds, for the rules-compiler.
CONNECTED = Table(streams.OUTPUT, "output.connected", ReportKey.parse, Connected)
ACKNOWLEDGED = Table(streams.OUTPUT, "output.acknowledged", ReportKey.parse, Acknowledged)
ALL_RULES = Key("rules", "_", "all")  # the one resource of an instance's claims in ACKNOWLEDGED

# Written by the health-aggregator: a resource's last revisions that were in effect and ready.
WORKED = Table(streams.OUTPUT, "output.worked", Key.parse, tuple[int, ...])
WORKED_REVISIONS = 32

# By component. Written by the copy that leads it, and read by the others.
LEASES = Table(streams.LEASES, streams.LEASES.root, str, LeaseRecord)

# Written by any service that finds the store replaced, and then by `holdshort restore`.
RECOVERY = Table(streams.STORE, streams.STORE.root, str, Recovery)
STATE = "state"  # its one key

# Written by our services, and read by the health-aggregator.
OWN_READINESS = Table(streams.OWN_READINESS, streams.OWN_READINESS.root, ReportKey.parse, Readiness)
OWN_REPORTS = Table(streams.OWN_REPORTS, streams.OWN_REPORTS.root, Instance.parse, Report)

# The same, written by users' programs.
READINESS = Table(streams.READINESS, streams.READINESS.root, ReportKey.parse, Readiness)
REPORTS = Table(streams.REPORTS, streams.REPORTS.root, Instance.parse, Report)
