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
from holdshort.contracts.streams import RULES_BYTES
from holdshort.rules_compiler.core.cost import Demand
from holdshort.rules_compiler.core.policy_index import PolicyIndex, implied_documents
from holdshort.rules_compiler.core.publication import Publication, WriteBatch
from holdshort.rules_compiler.core.quota import DEFAULT_QUOTA, RuleQuota
from holdshort.rules_compiler.core.resources import POLICY_TYPES, MeshResource, Policy, Resource
from holdshort.rules_compiler.core.throttle import PERIOD_SECONDS, Throttle
from holdshort.rules_compiler.core.verdicts import Verdicts

_SHARE_OF_FREE = 4  # a namespace may grow while it has less than so many times what is free
_SMALL_SHARE = 1 / 1024  # of the room; a namespace with less never has to yield


class Compiler:
    def __init__(
        self,
        admission: AdmissionConfig,
        default_gateway: Key,
        limits: Limits | None = None,
        room: int = RULES_BYTES,
    ) -> None:
        limits = limits or Limits(DEFAULT_QUOTA)
        self.quota = RuleQuota(limits)
        self.throttle = Throttle(limits)
        # The namespaces whose changes the next plan carries out. None is anything else.
        self._causes: set[str | None] = set()
        self._has_planned = False
        self._room = room
        self._retry_below = 0  # the stored bytes at which restricted namespaces try again
        self._placed: dict[Key, Demand] = {}  # the revisions in the index that have a quota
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
        is_operators = self._is_operators(key, record)
        # Only policies are held: a proxy or a Service would serve without the operator's rules.
        if key.kind in POLICY_TYPES and not is_operators and self.throttle.hold(key, record):
            self._unreported.add(key)
            return
        self._causes.add(None if is_operators else key.namespace)
        if key.kind in POLICY_TYPES:
            self.throttle.discard(key)
            self._accept_policy(key, record)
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
            self._causes.add(key.namespace)
            self._accept_policy(key, record)
        plan = WriteBatch()
        self._fill(plan)
        if self._publication.stored_bytes < self._retry_below:
            self._retry_below = 0
            self.quota.lift_restrictions()
            self._fill(plan)
        self.quota.commit()
        self._charge(len(plan.rules) + len(plan.obsolete), now)
        return plan

    def settle(self) -> None:
        """Puts the policies that fit their quotas into the index, and takes the others out."""
        for key, demand in self.quota.settle():
            self._unreported.add(key)
            if demand is self._placed.get(key):
                continue
            if demand:
                self._placed[key] = demand
                policy = self.index.read(key, msgspec.json.decode(demand.document))
                self._put_policy(key, policy, demand.revision)
            else:
                self._withdraw(key, self._newest)

    def _fill(self, plan: WriteBatch) -> None:
        """Plans the records, and takes policies back until those fit the room."""
        is_done = has_restricted = False
        while not is_done:
            is_done = self._publish(plan)
            if namespace := self._short_of_room():
                self.quota.restrict(namespace)
                is_done, has_restricted = False, True
        if has_restricted:
            self._retry_below = self._publication.stored_bytes * 15 // 16

    def _publish(self, plan: WriteBatch) -> bool:
        self.settle()
        changes = self.index.take_changes()
        changes.proxies |= self._changed_proxies
        self._changed_proxies.clear()
        self._unreported |= changes.policies
        return self._publication.update(changes, self._served, plan, self._room)

    def _short_of_room(self) -> str | None:
        """The largest namespace that has to yield. Costs are estimates, and one namespace's
        classes multiply another's Services, so this goes by the records themselves."""
        stored = self._publication.stored_bytes
        free = self._room - stored
        allowed = max(_SHARE_OF_FREE * free, _SMALL_SHARE * self._room)
        if stored <= allowed:
            return None
        selectors = self.quota.selectors()
        grown = self.quota.grown() if self._has_planned else set()
        if free >= 0 and not grown:
            return None
        shares = self._publication.shares(selectors)
        # One that has just grown goes first, so that it displaces no policy that works.
        for suspects in (grown, selectors if free < 0 else ()):
            share, namespace = max(((shares[one], one) for one in suspects), default=(0, ""))
            if share > allowed:
                return namespace
        return None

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
        if refusal := self.quota.refusal(key):
            revision, why = refusal
            active = self._verdicts.active_revision(key) if key in self.index.policies else None
            state = State.ERROR if active is None else State.WARN
            message = f"{'it' if active is None else 'the edit'} is not in effect: {why}"
            return Readiness(state, RulesReason.QUOTA_EXCEEDED, message, revision, active)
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

    def _accept_policy(self, key: Key, record: Accepted[Any]) -> None:
        policy = self.index.read(key, record.document)
        assert isinstance(policy, Policy)
        if self._is_operators(key, record):
            self.quota.release(key)
            self._placed.pop(key, None)
            self._put_policy(key, policy, record.revision)
        else:
            self.quota.request(key, Demand.of(policy, record))

    def _put_policy(self, key: Key, policy: Resource | None, revision: int) -> None:
        before = self.index.policies.get(key)
        self.index.place(key, policy)
        self._verdicts.begin(key, revision, self._newest, before, self.index.policies[key])

    def _withdraw(self, key: Key, watermark: int) -> None:
        self._placed.pop(key, None)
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
        self.quota.replace_member(key, old, self._counted.get(key))

    def _serve(self, proxy: Key, revision: int | None) -> None:
        if self._served.get(proxy) != revision:
            self._changed_proxies.add(proxy)
        if revision is None:
            self._served.pop(proxy, None)
        else:
            self._served[proxy] = revision
