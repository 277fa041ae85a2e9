"""The Binding, which both kinds of ServiceBinding are lowered to, and which the binder works on."""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from holdshort.binder.core import composition, projection
from holdshort.binder.core.objects import Objects
from holdshort.binder.core.policy import BindingPolicy
from holdshort.binder.core.problems import BindingError, not_found
from holdshort.binder.core.projection import BindingData, Projection
from holdshort.contracts.kinds.binding import Reference, ServiceBinding, Workloads
from holdshort.contracts.kinds.operator_binding import OperatorBinding, Referent
from holdshort.contracts.problems import Problem
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.objects import Object

D = TypeVar("D", ServiceBinding, OperatorBinding)

# Given a referent and its `resource`, returns the kind that has that plural.
KindOf = Callable[[Referent, str], Awaitable[str]]


@dataclass(frozen=True)
class Binding:
    workload: Workloads
    folder: str
    resolve: Callable[[Objects], BindingData]
    project: Callable[[BindingData], Projection]
    gives_address: bool = True  # a route may name it as a backend
    needs_match: bool = False  # it is not ready while its selector matches nothing

    def errors_without_workloads(self) -> list[BindingError]:
        reason, wanted = BinderReason.WORKLOAD_NOT_FOUND, self.workload
        if wanted.name:
            return [not_found(reason, wanted.named(wanted.name))]
        message = f"the selector matches no {wanted.kind}; label one"
        return [BindingError(reason, message)] if self.needs_match else []


def parse(binding: Object, document: type[D]) -> D:
    """Validates a binding that intake has not checked. A CRD's schema allows far too much."""
    fields = {name: binding.get(name) for name in ("apiVersion", "kind", "metadata", "spec")}
    try:
        parsed = msgspec.convert(fields, document)
    except msgspec.ValidationError as error:
        what, _, where = str(error).rpartition(" - at ")
        what = "has a form that is not allowed" if "regex" in what else what
        message = f"{where.strip('`$.')}: {what}"
        raise BindingError(BinderReason.INVALID, message) from None
    if problems := "; ".join(map(str, parsed.problems())):
        raise BindingError(BinderReason.INVALID, problems)
    return parsed


async def lower(
    document: ServiceBinding | OperatorBinding, policy: BindingPolicy, kind_of: KindOf
) -> Binding:
    if isinstance(document, OperatorBinding):
        return await _lower_operators(document, policy, kind_of)
    return Binding(
        document.spec.workload,
        document.folder,
        functools.partial(projection.resolve, document.spec.service, policy),
        functools.partial(projection.project, document),
    )


async def workloads_of(
    document: ServiceBinding | OperatorBinding, policy: BindingPolicy, kind_of: KindOf
) -> Workloads:
    if isinstance(document, ServiceBinding):
        return document.spec.workload
    application = document.spec.application
    kind = await _kind(("spec", "application"), application, policy, kind_of)
    return Workloads(application.api_version, kind, application.name, application.label_selector)


async def _kind(
    path: tuple[str | int, ...], referent: Referent, policy: BindingPolicy, kind_of: KindOf
) -> str:
    kind = await kind_of(referent, referent.resource) if referent.resource else referent.kind
    assert kind is not None  # validation asks for one of the two
    if referent.kind not in (None, kind):
        problem = Problem((*path, "kind"), f"contradicts the resource, whose kind is {kind}")
        raise BindingError(BinderReason.INVALID, str(problem))
    policy.check_kind(referent.api_version, kind)
    return kind


async def _lower_operators(
    document: OperatorBinding, policy: BindingPolicy, kind_of: KindOf
) -> Binding:
    spec, services = document.spec, []
    for index, service in enumerate(spec.services):
        kind = await _kind(("spec", "services", index), service, policy, kind_of)
        services.append((Reference(service.api_version, kind, service.name), service.id))
    return Binding(
        await workloads_of(document, policy, kind_of),
        document.folder,
        functools.partial(composition.compose, services, spec.naming, spec.mappings, policy),
        functools.partial(composition.project, document.folder, spec.bind_as_files),
        gives_address=False,
        needs_match=True,
    )
