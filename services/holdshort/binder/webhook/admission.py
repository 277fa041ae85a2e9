"""Binds one workload that the API server is about to store."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from holdshort.binder.core import status, stored, takeover, templates, workloads
from holdshort.binder.core.binding import lower, workloads_of
from holdshort.binder.core.objects import on_demand
from holdshort.binder.core.policy import BindingPolicy
from holdshort.binder.core.problems import BindingError
from holdshort.binder.core.projection import BindingData, unchecked
from holdshort.binder.core.templates import Mount
from holdshort.binder.kubernetes.controller import KubernetesBinder
from holdshort.binder.webhook.reader import DirectReader
from holdshort.contracts.kinds.binding import (
    RESTART_ON_CHANGE,
    Reference,
    ServiceBinding,
    Workloads,
)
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
    refusals: list[str] = field(default_factory=list)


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

    async def decide(self, workload: Object) -> Decision:
        """Refuses a Job or a Pod whose binding fails, as nothing could bind it later."""
        decision = Decision(workload)
        for resource, name in await self._candidates(workload):
            try:
                async with asyncio.timeout_at(self.deadline):
                    binding = await self.reader.find(resource, name)
                    if binding is None or not await self._applies(binding, workload):
                        continue
                    mount = await self._mount(binding)
                paths = status.paths_for(self.binder.mapping(self.resource), self.resource)
                decision.admitted = stored.bind(binding, decision.admitted, mount, paths)
            except (BindingError, *_TRANSIENT) as error:
                problems = decision.refusals if self._is_immutable else decision.warnings
                problems.append(f"ServiceBinding {name} is not ready: {_why(error)}")
        return decision

    async def _candidates(self, workload: Object) -> list[tuple[ApiResource, str]]:
        found = []
        for informer in self.binder.binding_informers(self.reader.namespace):
            with contextlib.suppress(*_TRANSIENT):
                await asyncio.wait_for(self._catch_up(informer), _CATCH_UP_SECONDS)
            found += [
                (informer.scope.resource, name)
                for name, cached in sorted(informer.in_namespace(self.reader.namespace).items())
                if stored.may_name(cached.body, workload)
            ]
        return found

    async def _catch_up(self, informer: Informer) -> None:
        """One `kubectl apply` makes a binding and its Job within milliseconds of each other."""
        count = await self.reader.count(informer.scope.resource)
        while len(informer.in_namespace(self.reader.namespace)) < count:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def _applies(self, binding: Object, workload: Object) -> bool:
        wanted = await wanted_by(binding, self.policy, self.reader)
        if not (wanted and stored.names(wanted, workload)):
            return False
        # A kind opts in to being bound through RBAC, which a webhook would otherwise get around.
        verb = "get" if self._is_immutable else "patch"
        return await self.reader.may(verb, self.resource, workload["metadata"].get("name", ""))

    async def _mount(self, stored_binding: Object) -> Mount:
        document = stored.document_of(stored_binding)
        binding = await lower(document, self.policy, self.reader.kind_of)
        containers = binding.workload.containers
        try:
            data = await on_demand(binding.resolve, self.reader.get)
        except BindingError as error:
            if not (isinstance(document, ServiceBinding) and _lacks_its_secret(document, error)):
                raise
            # The Secret may come next in the same `kubectl apply`, and the kubelet waits for it.
            name = document.spec.service.name
            return Mount(unchecked(document, BindingData({}, name)), name, containers)
        projection = binding.project(data)
        secret = data.secret or templates.own_name(stored.id_of(stored_binding))
        uid = data.secret_uid if data.secret else await self._own_uid(stored_binding, secret)
        restarts = document.asks(RESTART_ON_CHANGE) and not self._is_immutable
        digest = templates.digest(projection, uid) if restarts else ""
        return Mount(projection, secret, containers, digest)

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
    """The workloads that a binding would bind if they were created now."""
    if "deletionTimestamp" in binding["metadata"]:
        return None
    if stored.is_operators(binding) and takeover.still_held(binding):
        return None
    with contextlib.suppress(BindingError):  # the binding's status tells of it
        document = stored.document_of(binding)
        policy.check(document)
        if policy.follows(document) or not status.was_bound_once(binding):
            wanted = await workloads_of(document, policy, reader.kind_of)
            return None if wanted.is_route else wanted
    return None


def _lacks_its_secret(binding: ServiceBinding, error: BindingError) -> bool:
    return binding.spec.service.is_secret and error.missing == binding.spec.service


def _why(error: Exception) -> str:
    if isinstance(error, TimeoutError | NotSyncedError):
        return "the API server did not answer the binder in time"
    return str(error)
