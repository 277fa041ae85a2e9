"""Takes changes into the inputs, and notes what each one touches."""

from itertools import chain

from holdshort.contracts.keys import Key, ReportKey
from holdshort.contracts.kinds.base import Document
from holdshort.contracts.kinds.core import SERVICE, EndpointSlice, Service
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, Gateway, ReferenceGrant
from holdshort.contracts.kinds.gateway_api.httproute import HTTPRoute
from holdshort.contracts.records import (
    Accepted,
    BindingAddress,
    MergedConf,
    ProxyClass,
    Rejection,
    Serving,
    ServingBundle,
    Unenforced,
    Unread,
    Watermark,
)
from holdshort.contracts.tables import RulesKey
from holdshort.xds.core.resolve import certificates
from holdshort.xds.core.resolve.attachment import RULES
from holdshort.xds.core.resolve.inputs import grants_key, set_or_drop
from holdshort.xds.core.rollout.planner import Planner
from holdshort.xds.core.rollout.route_plan import Entry
from holdshort.xds.core.rollout.sidecars import Sidecars


class Changes:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._inputs = planner.inputs
        self.sidecars = Sidecars(self._inputs)
        self.routes: set[Key] = set()
        self.gateways: set[Key] = {self._inputs.default_gateway}
        self._awaiting_rules: set[Key] = set()

    def route(self, key: Key, record: Accepted[HTTPRoute] | None) -> None:
        set_or_drop(self._inputs.routes, key, record)
        self.routes.add(key)

    def rejection(self, key: Key, rejection: Rejection | None) -> None:
        closing = rejection if rejection and rejection.closure else None
        if closing or key in self._inputs.closures:
            set_or_drop(self._inputs.closures, key, closing)
            self.routes.add(key)

    def unenforced(self, key: Key, notice: Unenforced | None) -> None:
        inputs = self._inputs
        before = inputs.unenforced.get(key.namespace, {}).get(key)
        inputs.set_unenforced(key, notice)
        for target in (target for one in (before, notice) if one for target in one.targets):
            known = chain(inputs.routes, inputs.gateways, inputs.services)
            named = [Key(target.kind, key.namespace, target.name)] if target.name else known
            for aimed_at in named:
                if (aimed_at.kind, aimed_at.namespace) == (target.kind, key.namespace):
                    self.routes |= {aimed_at} & inputs.routes.keys()
                    self.gateways |= {aimed_at} & inputs.gateways.keys()
                    self._touch_readers(aimed_at)

    def reserved_port(self, port: int, _: None) -> None:
        inputs = self._inputs
        inputs.reserved_ports.add(port)
        touched = [key for key, address in inputs.bindings.items() if address.port == port]
        for key, record in inputs.services.items():
            is_named = record.document.spec.type == "ExternalName"
            if is_named or any(is_ours for _, is_ours in inputs.sorts_of_endpoints(key)):
                touched.append(key)
        for key in touched:
            self._refresh_clusters(key)
            self._touch_readers(key)

    def serving(self, key: Key, stored: Serving[HTTPRoute] | None) -> None:
        self._planner.compare(key, stored)
        if stored and key in self._planner.routes:
            self.routes.add(key)

    def gateway(self, key: Key, record: Accepted[Gateway] | None) -> None:
        set_or_drop(self._inputs.gateways, key, record)
        self._appear(key)

    def service(self, key: Key, record: Accepted[Service] | None) -> None:
        set_or_drop(self._inputs.services, key, record)
        self._appear(key)

    def endpoint_slice(self, key: Key, record: Accepted[EndpointSlice] | None) -> None:
        """Routes are touched only when a port gains or loses a whole sort of endpoints."""
        inputs, part = self._inputs, record.document if record else None
        before = {s: inputs.sorts_of_endpoints(s) for s in inputs.services_of_slice(key, part)}
        inputs.set_slice(key, part)
        for service, ports in before.items():
            self._refresh_clusters(service)
            if ports != inputs.sorts_of_endpoints(service):
                self._touch_readers(service)

    def namespace(self, key: Key, record: Accepted[Document] | None) -> None:
        set_or_drop(self._inputs.namespaces, key, record)
        self._touch_readers(key)

    def grant(self, key: Key, record: Accepted[ReferenceGrant] | None) -> None:
        self._inputs.set_grant(key, record.document if record else None)
        self._touch_readers(grants_key(key.namespace))
        self._touch_gateways_with_certificates_in(key.namespace)

    def certificates(self, gateway: Key, _: None) -> None:
        self.gateways.add(gateway)

    def bundle(self, claim: ReportKey, word: ServingBundle | None) -> None:
        self._inputs.set_loader(claim, word)
        self._refresh_clusters(claim.resource)
        self._touch_readers(claim.resource)

    def bundle_revision(self, key: Key, record: Accepted[Unread] | None) -> None:
        set_or_drop(self._inputs.bundles, key, record)
        self._touch_readers(key)

    def binding(self, key: Key, address: BindingAddress | None) -> None:
        set_or_drop(self._inputs.bindings, key, address)
        self._refresh_clusters(key)
        self._touch_readers(key)

    def proxy_class(self, proxy: Key, proxy_class: ProxyClass | None) -> None:
        rulebook = self._inputs.rulebook
        before = rulebook.class_name(proxy)
        set_or_drop(rulebook.classes, proxy, proxy_class)
        self.sidecars.touch(proxy)
        if rulebook.class_name(proxy) != before:
            self._touch_all_of(proxy)

    def rules(self, key: RulesKey, rules: MergedConf | None) -> None:
        rulebook = self._inputs.rulebook
        set_or_drop(rulebook.rules, key, rules)
        self.sidecars.touch_rules(key)
        for proxy, gateway in self._planner.gateways.items():
            if rulebook.class_name(proxy) != key.proxy_class:
                continue
            if key.destination.kind == SERVICE.token:
                gateway.refresh(key.destination)
                self._touch_readers(key.destination)
            else:
                self._touch_all_of(proxy)

    def watermark(self, _: str, mark: Watermark | None) -> None:
        self._inputs.rulebook.watermark = mark.revision if mark else 0
        self._touch_readers(RULES)
        waiting, self._awaiting_rules = self._awaiting_rules, set()
        for key in waiting:
            self._appear(key)

    def refusal(self, route: Key, refused: tuple[Entry, str] | None) -> None:
        if refused:
            self._planner.refuse(*refused)
            self.routes.add(route)

    def _appear(self, key: Key) -> None:
        if self._inputs.awaits_rules(key):
            self._awaiting_rules.add(key)
        if key.kind == GATEWAY.token:
            self.gateways.add(key)
        self._refresh_clusters(key)
        self._touch_readers(key)

    def _touch_readers(self, key: Key) -> None:
        self.routes |= self._planner.readers(key)

    def _refresh_clusters(self, key: Key) -> None:
        self.sidecars.touch(key)
        for gateway in self._planner.gateways.values():
            gateway.refresh(key)

    def _touch_all_of(self, proxy: Key) -> None:
        if gateway := self._planner.gateways.get(proxy):
            gateway.refresh(None)
            self.gateways.add(proxy)
            self.routes |= gateway.routes

    def _touch_gateways_with_certificates_in(self, namespace: str) -> None:
        for key, record in self._inputs.gateways.items():
            if any(
                named.namespace == namespace for named in certificates.named_by(record.document)
            ):
                self.gateways.add(key)
