"""The rules-compiler's pure entry point: accepted documents in, records and readiness out."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds import kuma
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.kinds.kuma.checks import DATAPLANE
from holdshort.contracts.quotas import Limits
from holdshort.contracts.reasons.rules import RulesReason
from holdshort.contracts.records import Accepted, Acknowledged
from holdshort.rules_compiler.core.policy_index import PolicyIndex, implied_documents
from holdshort.rules_compiler.core.publication import Publication, WriteBatch
from holdshort.rules_compiler.core.quota import DEFAULT_QUOTA, Demand, RuleQuota
from holdshort.rules_compiler.core.resources import POLICY_TYPES, MeshResource, Policy, Resource
from holdshort.rules_compiler.core.verdicts import Verdicts


class Compiler:
    def __init__(
        self, admission: AdmissionConfig, default_gateway: Key, limits: Limits | None = None
    ) -> None:
        self.quota = RuleQuota(limits or Limits(DEFAULT_QUOTA))
        self._counted: dict[Key, MeshResource] = {}
        self._admission = admission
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
        watermark = record.rules_mark or record.revision
        self._newest = max(self._newest, watermark)
        if key.kind in POLICY_TYPES:
            self._accept_policy(key, record, watermark)
            return
        self._put_member(key, record.document)
        if key.kind == GATEWAY.token:
            self._serve(key, record.revision)
        elif key.kind == DATAPLANE.token:
            self._dataplanes[key] = record.revision
            self.set_connected(key, key in self._connected)

    def delete(self, key: Key, watermark: int) -> None:
        """A policy is gone once the proxies that had it have acknowledged that watermark."""
        self._newest = max(self._newest, watermark)
        if key.kind in POLICY_TYPES:
            self.quota.release(key)
            self._withdraw(key, watermark)
        else:
            self._put_member(key, None)
        self._dataplanes.pop(key, None)
        self._serve(key, 0 if key == self._default_gateway else None)

    def set_connected(self, dataplane: Key, connected: bool) -> None:
        (self._connected.add if connected else self._connected.discard)(dataplane)
        self._serve(dataplane, self._dataplanes.get(dataplane) if connected else None)

    def plan(self) -> WriteBatch:
        """What has to be stored for all that has happened since the last call."""
        for key, demand in self.quota.readmit():
            policy = self.index.read(key, msgspec.json.decode(demand.document))
            self._put_policy(key, policy, demand.revision, self._newest)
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
        refusals = self.quota.refusals
        for key, readiness in self._verdicts.readiness(unreported, acknowledged):
            if key not in refusals:
                yield key, readiness
        for key in unreported & refusals.keys():
            revision, message = refusals[key]
            yield key, Readiness(State.ERROR, RulesReason.QUOTA_EXCEEDED, message, revision)

    def _accept_policy(self, key: Key, record: Accepted[Any], watermark: int) -> None:
        policy = self.index.read(key, record.document)
        assert isinstance(policy, Policy)
        self.quota.release(key)
        # The operator's policies have no quota: they can set anything for anybody as it is.
        is_system = key.namespace == self._admission.system_namespace
        is_operators = is_system or (not policy.namespace and policy.mesh == kuma.DEFAULT_MESH)
        if is_operators or self.quota.admit(
            key, Demand.of(policy, record.revision, record.document)
        ):
            self._put_policy(key, policy, record.revision, watermark)
        else:
            self._withdraw(key, watermark)

    def _put_policy(self, key: Key, policy: Resource | None, revision: int, watermark: int) -> None:
        before = self.index.policies.get(key)
        self.index.place(key, policy)
        self._verdicts.begin(key, revision, watermark, before, self.index.policies[key])

    def _withdraw(self, key: Key, watermark: int) -> None:
        if before := self.index.policies.get(key):
            self._verdicts.begin(key, watermark, watermark, before)
        self.index.put(key, None)
        self._unreported.add(key)

    def _put_member(self, key: Key, document: Any | None) -> None:
        self.index.put(key, document)
        old = self._counted.pop(key, None)
        new = self.index.proxies.members.get(key) or self.index.destinations.members.get(key)
        if new and document is not None:
            self._counted[key] = new
        for policy in self.quota.replace_member(key, old, self._counted.get(key)):
            self._withdraw(policy, self._newest)

    def _serve(self, proxy: Key, revision: int | None) -> None:
        if self._served.get(proxy) != revision:
            self._changed_proxies.add(proxy)
        if revision is None:
            self._served.pop(proxy, None)
        else:
            self._served[proxy] = revision
