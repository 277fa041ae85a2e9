"""The route tables that xds would make of some resources, once nothing waits any more."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from holdshort.admission.enforcement import may_be_unenforced, unenforced
from holdshort.cli.common.snapshot import Records
from holdshort.contracts.authz import CheckOptions
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds import core
from holdshort.contracts.kinds.catalog import KINDS
from holdshort.contracts.kinds.gateway_api import gateway
from holdshort.contracts.kinds.gateway_api.filters import Redirect
from holdshort.contracts.kinds.gateway_api.httproute import BackendRef, HTTPRoute, Rule
from holdshort.contracts.kinds.gateway_api.httproute_checks import HTTP_ROUTE
from holdshort.xds.core.matching import ANY_HOST, Request
from holdshort.xds.core.resolve import backends
from holdshort.xds.core.resolve.attachment import Socket
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.resolve.unenforced import unenforced_on
from holdshort.xds.core.rollout import overlap
from holdshort.xds.core.rollout.changes import Changes
from holdshort.xds.core.rollout.planner import Planner
from holdshort.xds.core.rollout.route_plan import Entry


class Outcome(Struct, frozen=True):
    """What becomes of a request."""

    route: str
    bundle: str | None  # the one that is enforced
    action: str


class Routing:
    def __init__(self, records: Records, default_gateway: Key, default_port: int) -> None:
        self._records = records
        self._inputs = Inputs(
            default_gateway, gateway.implied_gateway(default_gateway, default_port)
        )
        self._planner = Planner(self._inputs, listener_address="127.0.0.1")
        self._outcomes: dict[tuple[Key, int], Outcome] = {}
        changes = Changes(self._planner)
        takers: dict[str, Any] = {
            HTTP_ROUTE.token: changes.route,
            gateway.GATEWAY.token: changes.gateway,
            gateway.REFERENCE_GRANT.token: changes.grant,
            core.SERVICE.token: changes.service,
            core.NAMESPACE.token: changes.namespace,
        }
        for key, record in records.items():
            if take := takers.get(key.kind):
                document = msgspec.convert(record.document, KINDS[key.kind].document)
                take(key, replace(record, document=document, rules_revision=0))
            elif may_be_unenforced(key):
                self._inputs.set_unenforced(
                    key, unenforced(key, msgspec.json.encode(record.document))
                )
        for key in changes.gateways:
            self._planner.gateway(key).set_gateway(self._inputs.gateway(key))
        self.routes = set(self._planner.replan(changes.routes))

    def aimed_at(self) -> dict[Key, str]:
        """The routes that another controller's policy is meant for, and what is said of each."""
        plans = ((key, state.plan) for key, state in self._planner.routes.items() if state.plan)
        found = ((key, unenforced_on(key, plan.reads, self._inputs)) for key, plan in plans)
        return {key: trouble.message for key, trouble in found if trouble}

    def hosts(self) -> set[tuple[Socket, str]]:
        """Every host pattern that has a table of its own."""
        return {
            ((key, port), host)
            for key, config in self._planner.gateways.items()
            for port, table in config.ports.items()
            for host in table.hosts_under([ANY_HOST])
        }

    def table(self, socket: Socket, host: str) -> "Table":
        config = self._planner.gateways.get(socket[0])
        ports = config.ports if config else {}
        return Table(self, ports[socket[1]].entries(host) if socket[1] in ports else [])

    def origin(self, socket: Socket, host: str) -> str | None:
        """The start of a URL that `explain` takes to that socket, if there is such a socket."""
        found = self._inputs.gateway(socket[0])
        protocols = {one.port: one.protocol for one in found.spec.listeners} if found else {}
        if (protocol := protocols.get(socket[1])) is None:
            return None
        port = f":{socket[1]}" if list(protocols.values()).count(protocol) > 1 else ""
        name = "any.host" if host == ANY_HOST else host.replace("*", "any")
        return f"{protocol.lower()}://{name}{port}"

    def is_at_home(self, route: Key, socket: Socket, host: str) -> bool:
        """Whether the route names the host, and does not just come to it by a wildcard."""
        plan = self._planner.routes[route].plan
        return plan is not None and any(host == slot.host for slot in plan.placements[socket].slots)

    def enforced(self, route: Key) -> set[str]:
        """The bundles that protect any of a route's rules."""
        rules = range(len(self._inputs.routes[route].document.spec.rules))
        return {bundle for rule in rules if (bundle := self.outcome(route, rule).bundle)}

    def outcome(self, key: Key, index: int) -> Outcome:
        if (key, index) not in self._outcomes:
            route = self._inputs.routes[key].document
            self._outcomes[key, index] = self._outcome(key, route, route.spec.rules[index])
        return self._outcomes[key, index]

    def _outcome(self, key: Key, route: HTTPRoute, rule: Rule) -> Outcome:
        bundle = rule.bundle(key.namespace)
        if bundle and bundle not in self._records:
            return Outcome(key.path, bundle.path, "503, as the bundle does not exist")
        options = CheckOptions.from_annotations(route.metadata.annotations)
        enforced = bundle.path if bundle and not options.dry_run else None
        if bundle and options.serve_response:
            return Outcome(key.path, enforced, "the policy's own response")
        for candidate in rule.filters:
            if candidate.request_redirect:
                return Outcome(key.path, enforced, _redirect(candidate.request_redirect))
        refs = [ref for ref in rule.backend_refs if ref.weight]
        total = sum(ref.weight for ref in refs)
        shares = sorted(self._share(ref, key.namespace, total) for ref in refs)
        return Outcome(key.path, enforced, ", ".join(shares) or "500, as it has no backend")

    def _share(self, ref: BackendRef, namespace: str, total: int) -> str:
        backend = backends.resolve(ref, namespace, self._inputs)
        name = f"{ref.kind} {backend.key.path if backend.key else ref.name}"
        port = f":{ref.port}" if ref.is_service else ""
        share = f" {100 * ref.weight / total:.4g}%" if ref.weight < total else ""
        works = backend.upstream and backend.key in self._records
        fault = f" ({backend.trouble.reason})" if backend.trouble and not works else ""
        return name + port + share + fault


def _redirect(redirect: Redirect) -> str:
    return f"redirect {msgspec.json.encode(redirect).decode()}"


class Table:
    """One host's entries, indexed by path so that only those on a request's path are tried."""

    def __init__(self, routing: Routing, entries: list[Entry]) -> None:
        self.entries = entries
        self._routing = routing
        self._places = {id(entry): place for place, entry in enumerate(entries)}
        self._by_anchor: dict[str | None, list[Entry]] = defaultdict(list)
        for entry in entries:
            self._by_anchor[overlap.anchor_of(entry)].append(entry)

    @property
    def path_regexes(self) -> list[Entry]:
        return self._by_anchor[None]

    def above(self, path: str) -> Iterator[Entry]:
        """Those whose literal path is this one, or a prefix of it."""
        path = path.rstrip("/")
        yield from self._by_anchor.get(path, ())
        while path:
            path = path.rpartition("/")[0]
            yield from self._by_anchor.get(path, ())

    def place(self, entry: Entry) -> int:
        return self._places[id(entry)]

    def winner(self, request: Request) -> Entry | None:
        candidates = sorted([*self.above(request.path), *self.path_regexes], key=self.place)
        return overlap.winner(candidates, request)

    def outcome(self, entry: Entry | None) -> Outcome | None:
        return self._routing.outcome(entry.route, entry.rule) if entry else None

    def is_protected(self, entry: Entry) -> bool:
        return self._routing.outcome(entry.route, entry.rule).bundle is not None
