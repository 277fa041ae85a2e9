"""Gives each namespace a share of the time of xds and its proxies, so that a flood leaves them idle
for the changes of others.

The changes of a namespace that has used its share wait, and are then taken all at once. A change of
another namespace overtakes them only if their order cannot matter: otherwise it takes them along.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from holdshort.contracts import regex
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.binding import SERVICE_BINDING
from holdshort.contracts.kinds.catalog import ROUTE_KINDS
from holdshort.contracts.kinds.core import ENDPOINT_SLICE, NAMESPACE, SERVICE
from holdshort.contracts.records import Accepted, Closure, Rejection
from holdshort.contracts.routes import Route
from holdshort.contracts.routes.cost import closure_cost, route_cost
from holdshort.contracts.routes.hostnames import ANY_HOST, patterns_covering
from holdshort.xds.core.allowances import Allowances
from holdshort.xds.core.envoy.shards import SHARDS
from holdshort.xds.core.rollout.planner import Planner

T = TypeVar("T", bound=Hashable)
V = TypeVar("V")

_ADDRESSES = (ENDPOINT_SLICE.token, SERVICE_BINDING.token)
_BURST_SECONDS = 2
_SHARE_OF_TIME = 0.2
_LONGEST_WAIT_SECONDS = 10
# What a push is taken to cost: for each unit of a route's cost, and for each table to rebuild.
_SECONDS_A_UNIT, _SECONDS_A_TABLE = 0.0001, 0.005
_NEGLIGIBLE_SECONDS = 0.02  # for a push that finds the proxies idle


@dataclass
class _Backlog(Generic[T, V]):
    """The waiting changes of one namespace, and what they have to do with those of others."""

    changes: dict[T, V] = field(default_factory=dict)
    hosts: set[str] = field(default_factory=set)  # of its routes, before and after
    covering: set[str] = field(default_factory=set)  # those, and the patterns that cover them
    uses: set[str] = field(default_factory=set)  # the namespaces that those routes refer to
    offers: set[str] = field(default_factory=set)  # those of the other resources that change
    has_service: bool = False

    def must_go_with(self, other: "_Backlog[T, V]") -> bool:
        return any(
            not (one.hosts.isdisjoint(two.covering) and one.uses.isdisjoint(two.offers))
            for one, two in ((self, other), (other, self))
        )


class Pacing(Generic[T, V]):
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._allowances = Allowances(_BURST_SECONDS, _SHARE_OF_TIME)
        self._backlogs: dict[str, _Backlog[T, V]] = {}
        self._with_routes: set[str] = set()
        self._taken: set[str] = set()

    def add(self, item: T, change: V, key: Key, record: object) -> bool:
        """False for a change that is to be taken at once."""
        backlog = self._backlogs.get(key.namespace)
        # Addresses change by themselves. They wait only for a change that may be the reason.
        if key.kind in _ADDRESSES and not (backlog and (backlog.has_service or record is None)):
            return False
        backlog = self._backlogs[key.namespace] = backlog or _Backlog()
        backlog.changes[item] = change
        if key.kind in ROUTE_KINDS:
            self._with_routes.add(key.namespace)
            for revision in self._revisions(key, record):
                self._note(backlog, key.namespace, revision)
        else:
            backlog.offers.add(key.name if key.kind == NAMESPACE.token else key.namespace)
            backlog.has_service |= key.kind == SERVICE.token
        return True

    def take(self, now: float, everything: bool = False) -> dict[T, V]:
        """The changes that are due."""
        everything |= len(self._with_routes) < 2  # nobody would gain by a wait
        due = [name for name in self._backlogs if everything or not self._wait(name, now)]
        self._taken = set(due)
        waiting = self._backlogs.keys() - self._taken
        while due and waiting:
            backlog = self._backlogs[due.pop()]
            bound = {name for name in waiting if backlog.must_go_with(self._backlogs[name])}
            due += bound
            waiting -= bound
            self._taken |= bound
        backlogs = map(self._backlogs.pop, self._taken)
        return {item: change for one in backlogs for item, change in one.changes.items()}

    def charge(self, planned: Iterable[Key], now: float, were_proxies_busy: bool) -> None:
        """Takes the routes that were planned for the changes last taken."""
        if len(self._with_routes) < 2:
            return
        units = dict.fromkeys(self._taken, 0)
        hosts: dict[str, set[str]] = {name: set() for name in self._taken}
        for key in planned:
            if key.namespace in units:
                for revision in self._revisions(key, None):
                    hosts[key.namespace].update(revision.hostnames or [ANY_HOST])
                units[key.namespace] += self._cost(key)
        for name, cost in units.items():
            seconds = cost * _SECONDS_A_UNIT + min(len(hosts[name]), SHARDS) * _SECONDS_A_TABLE
            if were_proxies_busy or seconds > _NEGLIGIBLE_SECONDS:
                most = self._allowances.left(name, now) + _LONGEST_WAIT_SECONDS * _SHARE_OF_TIME
                self._allowances.spend(name, min(seconds, most), now)

    def seconds_to_wait(self, now: float) -> float | None:
        """Until more changes are due, if any wait."""
        return min((self._wait(name, now) for name in self._backlogs), default=None)

    def _wait(self, namespace: str, now: float) -> float:
        return max(-self._allowances.left(namespace, now), 0) / _SHARE_OF_TIME

    def _cost(self, key: Key) -> int:
        inputs = self._planner.inputs
        route, rejection = inputs.routes.get(key), inputs.closures.get(key)
        cost = route_cost(route.document, regex.estimated_size) if route else 0
        if rejection and rejection.closure:
            cost += closure_cost(rejection.closure, regex.estimated_size)
        return cost

    def _revisions(self, key: Key, record: object) -> list[Route | Closure]:
        """Each that decides requests now, or will."""
        inputs, serving = self._planner.inputs, self._planner.serving(key)
        records = (
            record,
            inputs.routes.get(key),
            inputs.closures.get(key),
            serving and serving.route,
        )
        routes = (one.document for one in records if isinstance(one, Accepted))
        closures = (one.closure for one in records if isinstance(one, Rejection) and one.closure)
        return [*routes, *closures]

    def _note(self, backlog: _Backlog[T, V], namespace: str, revision: Route | Closure) -> None:
        for host in set(revision.hostnames or [ANY_HOST]) - backlog.hosts:
            backlog.hosts.add(host)
            backlog.covering.update(patterns_covering(host))
        default = self._planner.inputs.default_gateway
        backlog.uses.add(namespace)
        backlog.uses.update(one.namespace or namespace for one in revision.parents or [default])
        if isinstance(revision, Route):
            backlog.uses.update(backend.namespace for backend in revision.backends())
