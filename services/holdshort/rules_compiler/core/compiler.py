"""Everything that the service decides: accepted documents in, records and verdicts out."""

from collections.abc import Iterator, Sequence
from typing import Any

from holdshort.contracts.health import Readiness
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.kinds.kuma.checks import DATAPLANE
from holdshort.contracts.records import Accepted, Acknowledged
from holdshort.rules_compiler.core.policy_index import PolicyIndex, implied_documents
from holdshort.rules_compiler.core.publication import Plan, Publication
from holdshort.rules_compiler.core.resources import POLICY_TYPES
from holdshort.rules_compiler.core.verdicts import Verdicts


class Compiler:
    def __init__(self, site: AdmissionConfig, default_gateway: Key) -> None:
        self.book = PolicyIndex(site, implied_documents(default_gateway))
        self._publication = Publication(self.book)
        self._verdicts = Verdicts(self.book, self._publication)
        self._default_gateway = default_gateway
        self._dataplanes: dict[Key, int] = {}
        self._connected: set[Key] = set()
        self._served = {default_gateway: 0}
        self._came_or_went: set[Key] = set()
        self._unjudged: set[Key] = set()
        self._newest = 0  # the watermark that will cover all that has happened

    def accept(self, key: Key, record: Accepted[Any]) -> None:
        before = self.book.policies.get(key)
        self.book.put(key, record.document)
        self._newest = max(self._newest, record.revision)
        if key.kind in POLICY_TYPES:
            self._verdicts.begin(key, record.revision, before, self.book.policies[key])
        elif key.kind == GATEWAY.token:
            self._serve(key, record.revision)
        elif key.kind == DATAPLANE.token:
            self._dataplanes[key] = record.revision
            self.set_connected(key, key in self._connected)

    def delete(self, key: Key, watermark: int) -> None:
        """A policy is gone once the proxies that had it have acknowledged that watermark."""
        if before := self.book.policies.get(key):
            self._verdicts.begin(key, watermark, before)
        self.book.put(key, None)
        self._newest = max(self._newest, watermark)
        self._dataplanes.pop(key, None)
        self._serve(key, 0 if key == self._default_gateway else None)

    def set_connected(self, dataplane: Key, connected: bool) -> None:
        (self._connected.add if connected else self._connected.discard)(dataplane)
        self._serve(dataplane, self._dataplanes.get(dataplane) if connected else None)

    def plan(self) -> Plan:
        """What has to be stored for all that has happened since the last call."""
        changes = self.book.take_changes()
        changes.proxies |= self._came_or_went
        self._came_or_went.clear()
        self._unjudged |= changes.policies
        return self._publication.update(changes, self._served)

    def judge(self, acknowledged: Sequence[Acknowledged]) -> Iterator[tuple[Key, Readiness | None]]:
        unjudged, self._unjudged = self._unjudged, set()
        self._verdicts.review(unjudged, self._newest)
        return self._verdicts.judge(unjudged, acknowledged)

    def _serve(self, proxy: Key, revision: int | None) -> None:
        if self._served.get(proxy) != revision:
            self._came_or_went.add(proxy)
        if revision is None:
            self._served.pop(proxy, None)
        else:
            self._served[proxy] = revision
