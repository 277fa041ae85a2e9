"""Binds one workload that the API server is about to store."""

import asyncio
import contextlib
from collections.abc import Container
from dataclasses import dataclass, field

from holdshort.binder.core import layout, read_back, status, stored, takeover, templates, workloads
from holdshort.binder.core.binding import lower, workloads_of
from holdshort.binder.core.objects import on_demand
from holdshort.binder.core.policy import BindingPolicy
from holdshort.binder.core.problems import BindingError
from holdshort.binder.core.templates import Mount
from holdshort.binder.kubernetes.controller import KubernetesBinder
from holdshort.binder.webhook.reader import DirectReader
from holdshort.contracts.kinds.binding import RESTART_ON_CHANGE, Reference, Workloads
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.errors import ApiUnavailableError, NotSyncedError, StatusError
from holdshort.kube.informer import Informer
from holdshort.kube.objects import Object
from holdshort.kube.scopes import ApiResource

# The pauses before each look for the Secret in which the leader stores collected entries.
_SECRET_PAUSES = (0, 0.05, 0.1, 0.2, 0.4, 0.8)
_CATCH_UP_SECONDS = 1
_POLL_SECONDS = 0.005
_TRANSIENT = (ApiUnavailableError, NotSyncedError, StatusError, TimeoutError)


@dataclass
class Decision:
    admitted: Object
    warnings: list[str] = field(default_factory=list)
    refusal: str = ""


@dataclass(frozen=True)
class Admission:
    binder: KubernetesBinder
    policy: BindingPolicy
    reader: DirectReader
    resource: ApiResource
    deadline: float  # by the event loop's clock

    @property
    def _is_immutable(self) -> bool:
        return workloads.is_immutable(self.resource.api_version, self.resource.plural)

    async def decide(self, workload: Object, before: Object | None) -> Decision:
        """Refuses a Job or a Pod whose binding is not ready, as nothing could bind it later."""
        decision = Decision(workload)
        earlier = read_back.dropped(before, workload) if before else {}
        for resource, name in await self._candidates(workload, earlier):
            binding_id = stored.id_for(resource.api_version, name)
            # What a PUT has dropped is put back, unless the binding has something newer to give.
            wanted = earlier.get(binding_id)
            try:
                async with asyncio.timeout_at(self.deadline):
                    binding = await self.reader.find(resource, name)
                    if binding is None or "deletionTimestamp" in binding["metadata"]:
                        continue
                    if aim := await wanted_by(binding, self.policy, self.reader):
                        if not (stored.names(aim, workload) and await self._may_bind(workload)):
                            continue
                        paths = status.paths_for(self.binder.mapping(self.resource), self.resource)
                        wanted = await self._mount(binding), paths
            except (BindingError, *_TRANSIENT) as error:
                problem = f"ServiceBinding {name} is not ready: {_why(error)}"
                if self._is_immutable:
                    return Decision(workload, refusal=problem)
                decision.warnings.append(problem)
            try:
                if wanted:
                    decision.admitted = stored.bind(binding_id, decision.admitted, *wanted)
            except BindingError as error:  # admitted, so that the binding's verdict tells of it
                decision.warnings.append(f"ServiceBinding {name} cannot be applied: {error}")
        return decision

    async def _candidates(
        self, workload: Object, had: Container[str]
    ) -> list[tuple[ApiResource, str]]:
        """The bindings that may name the workload, or whose projection it has lost."""
        found = []
        for informer in self.binder.binding_informers(self.reader.namespace):
            with contextlib.suppress(*_TRANSIENT):
                await asyncio.wait_for(self._catch_up(informer), _CATCH_UP_SECONDS)
            resource = informer.scope.resource
            found += [
                (resource, name)
                for name, cached in sorted(informer.in_namespace(self.reader.namespace).items())
                if stored.id_for(resource.api_version, name) in had
                or stored.may_name(cached.body, workload)
            ]
        return found

    async def _catch_up(self, informer: Informer) -> None:
        """One `kubectl apply` makes a binding and its Job within milliseconds of each other."""
        count = await self.reader.count(informer.scope.resource)
        while len(informer.in_namespace(self.reader.namespace)) < count:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def _may_bind(self, workload: Object) -> bool:
        """A kind opts in to being bound through RBAC, which a webhook would otherwise get round."""
        verb = "get" if self._is_immutable else "patch"
        return await self.reader.may(verb, self.resource, workload["metadata"].get("name", ""))

    async def _mount(self, stored_binding: Object) -> Mount:
        document = stored.document_of(stored_binding)
        binding = await lower(document, self.policy, self.reader.kind_of)
        data = await on_demand(binding.resolve, self.reader.get)
        projection = binding.project(data)
        secret = data.secret or layout.own_name(stored.id_of(stored_binding))
        uid = data.secret_uid if data.secret else await self._own_uid(stored_binding, secret)
        restarts = document.asks(RESTART_ON_CHANGE) and not self._is_immutable
        digest = templates.digest(projection, uid) if restarts else ""
        return Mount(projection, secret, binding.workload.containers, digest)

    async def _own_uid(self, binding: Object, name: str) -> str:
        for pause in _SECRET_PAUSES:
            await asyncio.sleep(pause)
            secret = await self.reader.get(Reference("v1", "Secret", name))
            if secret and stored.owns(binding, secret):
                return str(secret["metadata"]["uid"])
        message = f"its entries are not in Secret {name} yet; see its status"
        raise BindingError(BinderReason.RESOLVING, message)


async def wanted_by(
    binding: Object, policy: BindingPolicy, reader: DirectReader
) -> Workloads | None:
    """The workloads that the reconciler would bind now. None if it would leave all as they are."""
    if stored.is_operators(binding) and takeover.still_held(binding):
        return None
    with contextlib.suppress(BindingError):  # the binding's status tells of it
        document = stored.document_of(binding)
        policy.check(document)
        if policy.follows(document) or not status.was_bound_once(binding):
            return await workloads_of(document, policy, reader.kind_of)
    return None


def _why(error: Exception) -> str:
    if isinstance(error, TimeoutError | NotSyncedError):
        return "the binder could not read it in time"
    return str(error)
