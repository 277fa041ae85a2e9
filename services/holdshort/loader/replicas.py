"""Coordinates loader replicas: advertises this one's bundles, and removes dead peers' records.

Only a live loader removes an expired one's records, and only those that Envoy can do without.
So no outage takes a bundle's last loader away from a proxy that may still reach it.
"""

import logging
from collections.abc import Callable

from holdshort.contracts import streams, tables
from holdshort.contracts.health import Report
from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.contracts.records import Coverage, ServingBundle
from holdshort.loader.core.peers import Peers
from holdshort.runtime.feed import Change
from holdshort.runtime.service import Runtime
from holdshort.runtime.settings import Address

log = logging.getLogger(__name__)


class ReplicaCoordinator:
    def __init__(
        self,
        runtime: Runtime,
        address: Address,
        coverage: Coverage,
        bundle_changed: Callable[[Key], object],
        coverage_changed: Callable[[], object],
    ) -> None:
        self.peers = Peers()
        self._me = me = runtime.instance
        self._address = address
        self._bundle_changed = bundle_changed
        self._coverage_changed = coverage_changed
        self._advertised: set[Key] = set()
        self._has_left = False

        self._writer = runtime.writer(streams.OUTPUT)
        self._serving = runtime.outputs(tables.SERVING_BUNDLES.under(me))
        self._coverage = runtime.outputs(tables.COVERAGE.under(me))
        self._coverage.put(ReportKey(me, tables.ALL_BUNDLES), coverage)
        runtime.follow(tables.SERVING_BUNDLES, self._on_record)
        runtime.follow(tables.COVERAGE, self._on_coverage)
        runtime.follow(tables.OWN_REPORTS.under(me.component), self._on_report)

    def advertise(self, bundle: Key, revision: int | None, draining: bool = False) -> None:
        """Tells the proxies to ask this loader about the bundle; with None, to stop."""
        report_key = ReportKey(self._me, bundle)
        if revision is None or self._has_left:
            self._advertised.discard(bundle)
            self._serving.delete(report_key)
        else:
            self._advertised.add(bundle)
            host, port = self._address.host, self._address.port
            self._serving.put(report_key, ServingBundle(revision, host, port, draining))

    def remove_orphans(self, bundle: Key, created: int | None) -> None:
        """Removes expired peers' needless records. `created` is None for a bundle out of use."""
        is_served = bundle in self._advertised or bool(self.peers.serving(bundle))
        for peer, record in self.peers.orphaned(bundle).items():
            if is_served or created is None or record.revision < created:
                self._writer.delete(tables.SERVING_BUNDLES, ReportKey(peer, bundle))

    def leave(self) -> None:
        self._has_left = True
        for bundle in list(self._advertised):
            self.advertise(bundle, None)
        self._coverage.delete(ReportKey(self._me, tables.ALL_BUNDLES))

    def _on_record(self, change: Change[ReportKey, ServingBundle]) -> None:
        report_key = change.key
        if report_key.instance != self._me:
            self.peers.set_serving(report_key, change.value)
            if change.value:
                self._renew(report_key.instance)
            self._bundle_changed(report_key.resource)
        elif change.value is None:  # a peer may have taken us for dead
            self._serving.repeat(report_key)

    def _on_coverage(self, change: Change[ReportKey, Coverage]) -> None:
        reporter = change.key.instance
        if reporter == self._me:
            if change.value is None:
                self._coverage.repeat(change.key)
            return
        if change.value:
            self.peers.coverage[reporter] = change.value
            self._renew(reporter)
        else:
            self.peers.coverage.pop(reporter, None)
        self._coverage_changed()

    def _on_report(self, change: Change[Instance, Report]) -> None:
        if change.value is None:
            return
        if change.key != self._me:
            self._renew(change.key)
            return
        for peer in self.peers.on_own_heartbeat(change.stored_at):
            if peer in self.peers.coverage:
                log.warning("%s has fallen silent", peer)
                self._writer.delete(tables.COVERAGE, ReportKey(peer, tables.ALL_BUNDLES))
            self._requeue_bundles_of(peer)

    def _renew(self, peer: Instance) -> None:
        if self.peers.renew(peer):
            self._requeue_bundles_of(peer)

    def _requeue_bundles_of(self, peer: Instance) -> None:
        for bundle in self.peers.bundles_of(peer):
            self._bundle_changed(bundle)
        self._coverage_changed()
