"""Joins the cluster, the store and the health view: objects go out, and their status comes back."""

import functools
import time

import msgspec

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.bundle import POLICY_BUNDLE
from holdshort.contracts.kinds.catalog import ROUTE_KINDS
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, GATEWAY_CLASS
from holdshort.kube.client import KubeClient
from holdshort.kube.objects import Object
from holdshort.kubernetes_source.cluster_view import ClusterView
from holdshort.kubernetes_source.core import documents, references
from holdshort.kubernetes_source.core.attached_routes import AttachedRoutes
from holdshort.kubernetes_source.core.conditions import Judgement
from holdshort.kubernetes_source.core.gateway_status import (
    class_status,
    gateway_status,
    released_status,
)
from holdshort.kubernetes_source.core.kinds import JUDGED_TOKENS
from holdshort.kubernetes_source.core.provision import Fault
from holdshort.kubernetes_source.core.references import NOTHING, Place
from holdshort.kubernetes_source.core.route_status import bundle_status, route_status
from holdshort.kubernetes_source.core.selection import Selection
from holdshort.kubernetes_source.proxies.provisioner import Provisioner
from holdshort.kubernetes_source.settings import Settings
from holdshort.kubernetes_source.status_writer import StatusWriter, Wanted
from holdshort.kubernetes_source.stored import StoreFollower
from holdshort.kubernetes_source.verdicts import Verdicts
from holdshort.runtime.service import Runtime


class Controller:
    def __init__(
        self, runtime: Runtime, settings: Settings, reading: KubeClient, writing: KubeClient
    ) -> None:
        """Writes have a client of their own, so that no number of them delays an endpoint."""
        self.statuses = StatusWriter(runtime, writing, self._wanted_status)
        self.verdicts = Verdicts(self.statuses.add)
        self.provisioner = Provisioner(runtime, writing, settings, self._on_provision)
        self.cluster = ClusterView(runtime, settings, reading, self._on_object, self._on_stored)
        self._attached = AttachedRoutes(settings.default_gateway, self.statuses.add)
        self._selection = Selection(settings.controller_name)
        self._outages: dict[Key, Fault] = {}
        StoreFollower(runtime, self.cluster, self._attached)

    def _on_object(self, key: Key) -> None:
        found = self.cluster.watches[key.kind].get(key)
        others = self._selection.update(key, found)
        self._publish(key, found)
        if key.kind == GATEWAY_CLASS.token:  # the writer of a bundle's status may have changed
            for bundle in self.cluster.watches[POLICY_BUNDLE.token]:
                self.statuses.add(bundle)
        for other in others:
            self._publish(other, self.cluster.watches[other.kind].get(other))

    def _on_stored(self, key: Key) -> None:
        if key.kind in JUDGED_TOKENS and self.cluster.mirror.wants(key):
            self.statuses.add(key)
        if key.kind == GATEWAY.token:
            self._provide(key)
        self.cluster.named.on_stored(key)

    def _on_provision(self, key: Key) -> None:
        self.statuses.add(key)
        before, provision = self._outages.pop(key, None), self.provisioner.provision(key)
        if provision and provision.outage:
            self._outages[key] = provision.outage
        if self._outages.get(key) != before:
            for route in self._selection.routes(key):
                self.statuses.add(route)

    def _provide(self, key: Key) -> None:
        """Proxies for a Gateway whose name an event has taken would get that one's private keys."""
        mirror = self.cluster.mirror
        is_ours = mirror.wants(key) and not mirror.is_taken(key)
        self.provisioner.set(key, self.cluster.watches[key.kind].get(key) if is_ours else None)
        if not is_ours:
            self._outages.pop(key, None)

    def _publish(self, key: Key, found: Object | None) -> None:
        mirror, names = self.cluster.mirror, NOTHING
        if document := self._document(key, found) if found else None:
            mirror.put(key, *document)
            names = references.of_document(key, msgspec.json.encode(document.fields))
        else:
            mirror.discard(key)
        self.cluster.named.references.set(Place.CLUSTER, key, names)
        if key.kind == GATEWAY.token:
            self._provide(key)
        if key.kind in JUDGED_TOKENS:
            (self.verdicts.follow if document else self.verdicts.forget)(key)
        if key.kind in JUDGED_TOKENS or key.kind == GATEWAY_CLASS.token:
            self.statuses.add(key)

    def _document(self, key: Key, found: Object) -> documents.Document | None:
        kind = self.cluster.watches[key.kind].kind
        if kind is GATEWAY_CLASS:
            return None
        if kind is GATEWAY:
            return documents.gateway(kind, found) if self._selection.is_ours(key) else None
        if key.kind in ROUTE_KINDS:
            parents = self._selection.our_parents(key, found)
            return documents.route(kind, found, parents) if parents else None
        return documents.plain(kind, found)

    def _wanted_status(self, key: Key) -> Wanted | None:
        watch, selection = self.cluster.watches[key.kind], self._selection
        if (found := watch.get(key)) is None:
            return None
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        judged = Judgement.of(self.verdicts.get(key), self.cluster.mirror.revision(key))
        if self.cluster.mirror.has_yielded(key):
            judged = Judgement.of_taken_name()
        elif self.verdicts.is_blind:
            judged = Judgement(is_blind=True)
        is_passing = judged.is_passing and self.cluster.mirror.wants(key)
        if key.kind in ROUTE_KINDS:
            parents, name = selection.our_parents(key, found), selection.controller_name
            status = route_status(key, found, parents, name, judged, self._outages, now)
        elif watch.kind is POLICY_BUNDLE:
            name = selection.controller_name
            status = bundle_status(found, name, judged, now) if selection.may_judge(found) else {}
        elif watch.kind is GATEWAY_CLASS:
            status = class_status(found, now) if selection.is_ours(key) else {}
        elif selection.is_ours(key):
            provision = self.provisioner.provision(key)
            count = functools.partial(self._attached.count, key)
            status = gateway_status(found, judged, provision, count, now)
            is_passing |= not provision or provision.generation != found["metadata"]["generation"]
        else:
            status, is_passing = released_status(found, selection.has_class(key), now), True
        return Wanted(watch.path(key), found, status, is_passing)
