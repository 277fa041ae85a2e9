"""The rules-compiler's pure entry point: accepted documents in, records and readiness out."""

from collections.abc import Iterator, Sequence
from typing import Any

from holdshort.contracts.health import Readiness
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.kinds.kuma.checks import DATAPLANE
from holdshort.contracts.records import Accepted, Acknowledged
from holdshort.rules_compiler.core.policy_index import PolicyIndex, implied_documents
from holdshort.rules_compiler.core.publication import Publication, WriteBatch
from holdshort.rules_compiler.core.resources import POLICY_TYPES
from holdshort.rules_compiler.core.verdicts import Verdicts


class Compiler:
    def __init__(self, admission: AdmissionConfig, default_gateway: Key) -> None:
        self.index = PolicyIndex(admission, implied_documents(default_gateway))
        self._publication = Publication(self.index)
        self._verdicts = Verdicts(self.index, self._publication)
        self._default_gateway = default_gateway
        self._dataplanes: dict[Key, int] = {}
        self._connected: set[Key] = set()
        self._served = {default_gateway: 0}
        self._changed_proxies: set[Key] = set()
        self._unreported: set[Key] = set()
        self._newest = 0  # the watermark that will cover all that has happened

    def accept(self, key: Key, record: Accepted[Any]) -> None:
        before = self.index.policies.get(key)
        self.index.put(key, record.document)
        self._newest = max(self._newest, record.revision)
        if key.kind in POLICY_TYPES:
            self._verdicts.begin(key, record.revision, before, self.index.policies[key])
        elif key.kind == GATEWAY.token:
            self._serve(key, record.revision)
        elif key.kind == DATAPLANE.token:
            self._dataplanes[key] = record.revision
            self.set_connected(key, key in self._connected)

    def delete(self, key: Key, watermark: int) -> None:
        """A policy is gone once the proxies that had it have acknowledged that watermark."""
        if before := self.index.policies.get(key):
            self._verdicts.begin(key, watermark, before)
        self.index.put(key, None)
        self._newest = max(self._newest, watermark)
        self._dataplanes.pop(key, None)
        self._serve(key, 0 if key == self._default_gateway else None)

    def set_connected(self, dataplane: Key, connected: bool) -> None:
        (self._connected.add if connected else self._connected.discard)(dataplane)
        self._serve(dataplane, self._dataplanes.get(dataplane) if connected else None)

    def plan(self) -> WriteBatch:
        """What has to be stored for all that has happened since the last call."""
        changes = self.index.take_changes()
        changes.proxies |= self._changed_proxies
        self._changed_proxies.clear()
        self._unreported |= changes.policies
        return self._publication.update(changes, self._served)

    def readiness(
        self, acknowledged: Sequence[Acknowledged]
    ) -> Iterator[tuple[Key, Readiness | None]]:
        unreported, self._unreported = self._unreported, set()
        self._verdicts.review(unreported, self._newest)
        return self._verdicts.readiness(unreported, acknowledged)

    def _serve(self, proxy: Key, revision: int | None) -> None:
        if self._served.get(proxy) != revision:
            self._changed_proxies.add(proxy)
        if revision is None:
            self._served.pop(proxy, None)
        else:
            self._served[proxy] = revision
