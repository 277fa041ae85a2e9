"""The rules-compiler's pure entry point: accepted documents in, records and readiness out."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds import kuma
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.core import SERVICE
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.kinds.kuma.checks import DATAPLANE
from holdshort.contracts.quotas import Limits
from holdshort.contracts.reasons.rules import RulesReason
from holdshort.contracts.records import Accepted, Acknowledged
from holdshort.rules_compiler.core.policy_index import PolicyIndex, implied_documents
from holdshort.rules_compiler.core.publication import Publication, WriteBatch
from holdshort.rules_compiler.core.quota import DEFAULT_QUOTA, Demand, RuleQuota
from holdshort.rules_compiler.core.resources import POLICY_TYPES, MeshResource, Policy, Resource
from holdshort.rules_compiler.core.throttle import PERIOD_SECONDS, Throttle
from holdshort.rules_compiler.core.verdicts import Verdicts


class Compiler:
    def __init__(
        self, admission: AdmissionConfig, default_gateway: Key, limits: Limits | None = None
    ) -> None:
        limits = limits or Limits(DEFAULT_QUOTA)
        self.quota = RuleQuota(limits)
        self.throttle = Throttle(limits)
        # The namespaces whose changes the next plan carries out. None is anything else.
        self._causes: set[str | None] = set()
        self._has_planned = False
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
        self._newest = max(self._newest, record.rules_mark or record.revision)
        # A new Service is never held, as its routes would go live without the operator's rules.
        is_new_service = key.kind == SERVICE.token and key not in self._counted
        if not (is_new_service or self._is_operators(key, record)) and self.throttle.hold(
            key, record
        ):
            if key.kind in POLICY_TYPES:
                self._unreported.add(key)
        else:
            self.throttle.discard(key)
            self._carry_out(key, record, record.rules_mark or record.revision)

    def _carry_out(self, key: Key, record: Accepted[Any], watermark: int) -> None:
        self._causes.add(None if self._is_operators(key, record) else key.namespace)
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
        self._causes.add(key.namespace)
        self.throttle.discard(key)
        if key.kind in POLICY_TYPES:
            self.quota.release(key)
            self._withdraw(key, watermark)
        else:
            self._put_member(key, None)
        self._dataplanes.pop(key, None)
        self._serve(key, 0 if key == self._default_gateway else None)

    def set_connected(self, dataplane: Key, connected: bool) -> None:
        if connected != (dataplane in self._connected):
            self._causes.add(None)
        (self._connected.add if connected else self._connected.discard)(dataplane)
        self._serve(dataplane, self._dataplanes.get(dataplane) if connected else None)

    def plan(self, now: float = 0) -> WriteBatch:
        """What has to be stored for all that has happened since the last call."""
        for key, record in self.throttle.release(now):
            self._carry_out(key, record, self._newest)
        for key, demand in self.quota.readmit():
            policy = self.index.read(key, msgspec.json.decode(demand.document))
            self._put_policy(key, policy, demand.revision, self._newest)
        changes = self.index.take_changes()
        changes.proxies |= self._changed_proxies
        self._changed_proxies.clear()
        self._unreported |= changes.policies
        plan = self._publication.update(changes, self._served)
        self._charge(len(plan.rules) + len(plan.obsolete), now)
        return plan

    def readiness(
        self, acknowledged: Sequence[Acknowledged]
    ) -> Iterator[tuple[Key, Readiness | None]]:
        unreported, self._unreported = self._unreported, set()
        self._verdicts.review(unreported, self._newest)
        said = dict(self._verdicts.readiness(unreported, acknowledged))
        for key in said.keys() | unreported:
            if (obstacle := self._obstacle(key)) or key in said:
                yield key, obstacle or said[key]

    def _obstacle(self, key: Key) -> Readiness | None:
        if held := self.throttle.held(key):
            active = self._verdicts.active_revision(key)
            state = State.NOT_READY if active is None else State.WARN
            message = (
                f"the changes of {key.namespace} rewrote more rules than its quota rule-cost "
                f"allows in {PERIOD_SECONDS} s; wait that long, or raise --quota-rule-cost"
            )
            return Readiness(state, RulesReason.THROTTLED, message, held.revision, active)
        if refusal := self.quota.refusals.get(key):
            revision, message = refusal
            return Readiness(State.ERROR, RulesReason.QUOTA_EXCEEDED, message, revision)
        return None

    def _charge(self, records: int, now: float) -> None:
        """Of several causes, none is charged more than its own policies can have cost."""
        causes, self._causes = self._causes, set()
        if self._has_planned:  # the first plan is of all that is stored
            for namespace in filter(None, causes - {self._admission.system_namespace}):
                own = records if len(causes) == 1 else min(records, self.quota.cost_of(namespace))
                self.throttle.charge(namespace, own, now)
        self._has_planned = True

    def _is_operators(self, key: Key, record: Accepted[Any]) -> bool:
        """Such documents have no limits: they can set anything for anybody as it is."""
        is_universal = key.namespace == kuma.DEFAULT_MESH and "apiVersion" not in record.document
        return is_universal or key.namespace == self._admission.system_namespace

    def _accept_policy(self, key: Key, record: Accepted[Any], watermark: int) -> None:
        policy = self.index.read(key, record.document)
        assert isinstance(policy, Policy)
        self.quota.release(key)
        if self._is_operators(key, record) or self.quota.admit(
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
