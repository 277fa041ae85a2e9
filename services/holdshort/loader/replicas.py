"""This loader among its replicas: what it tells Envoy and them, and what it clears up after them.

Only a live loader removes a silent one's records, and only those that Envoy can do without.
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
        self._offered: set[Key] = set()
        self._has_left = False

        self._writer = runtime.writer(streams.OUTPUT)
        self._serving = runtime.outputs(tables.SERVING_BUNDLES.under(me))
        self._coverage = runtime.outputs(tables.COVERAGE.under(me))
        self._coverage.put(ReportKey(me, tables.ALL_BUNDLES), coverage)
        runtime.follow(tables.SERVING_BUNDLES, self._on_record)
        runtime.follow(tables.COVERAGE, self._on_coverage)
        runtime.follow(tables.REPORTS.under(me.component), self._on_report)

    def offer(self, bundle: Key, revision: int | None, draining: bool = False) -> None:
        """Tells the proxies to ask this loader about the bundle; with None, to stop."""
        claim = ReportKey(self._me, bundle)
        if revision is None or self._has_left:
            self._offered.discard(bundle)
            self._serving.delete(claim)
        else:
            self._offered.add(bundle)
            host, port = self._address.host, self._address.port
            self._serving.put(claim, ServingBundle(revision, host, port, draining))

    def clear_up(self, bundle: Key, created: int | None) -> None:
        """Removes silent peers' needless records. `created` is None for a bundle out of use."""
        is_served = bundle in self._offered or bool(self.peers.serving(bundle))
        for peer, record in self.peers.orphaned(bundle).items():
            if is_served or created is None or record.revision < created:
                self._writer.delete(tables.SERVING_BUNDLES, ReportKey(peer, bundle))

    def leave(self) -> None:
        self._has_left = True
        for bundle in list(self._offered):
            self.offer(bundle, None)
        self._coverage.delete(ReportKey(self._me, tables.ALL_BUNDLES))

    def _on_record(self, change: Change[ReportKey, ServingBundle]) -> None:
        claim = change.key
        if claim.instance != self._me:
            self.peers.set_serving(claim, change.value)
            if change.value:
                self._renew(claim.instance)
            self._bundle_changed(claim.resource)
        elif change.value is None:  # a peer may have taken us for dead
            self._serving.repeat(claim)

    def _on_coverage(self, change: Change[ReportKey, Coverage]) -> None:
        speaker = change.key.instance
        if speaker == self._me:
            if change.value is None:
                self._coverage.repeat(change.key)
            return
        if change.value:
            self.peers.coverage[speaker] = change.value
            self._renew(speaker)
        else:
            self.peers.coverage.pop(speaker, None)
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
            self._reconsider(peer)

    def _renew(self, peer: Instance) -> None:
        if self.peers.renew(peer):
            self._reconsider(peer)

    def _reconsider(self, peer: Instance) -> None:
        for bundle in self.peers.bundles_of(peer):
            self._bundle_changed(bundle)
        self._coverage_changed()
