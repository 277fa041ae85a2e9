"""A binding of either kind as Kubernetes stores it, for the reconciler and the webhook alike."""

import msgspec

from holdshort.binder.core import templates, workloads
from holdshort.binder.core.binding import parse
from holdshort.binder.core.problems import BindingError
from holdshort.binder.core.templates import Mount
from holdshort.contracts.kinds.binding import ServiceBinding, WorkloadPaths, Workloads
from holdshort.contracts.kinds.operator_binding import (
    OPERATOR_BINDING,
    Application,
    OperatorBinding,
)
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.objects import Object, objects_at


class _Aim(msgspec.Struct):
    workload: Workloads | None = None
    application: Application | None = None


class _Aimed(msgspec.Struct):
    spec: _Aim


def may_name(body: bytes, workload: Object) -> bool:
    """A quick test of a binding's JSON, since a namespace may have thousands."""
    try:
        spec = msgspec.json.decode(body, type=_Aimed).spec
    except msgspec.ValidationError:
        return False
    if found := spec.application:
        kind = found.kind or workload["kind"]
        return names(Workloads(found.api_version, kind, found.name, found.label_selector), workload)
    return spec.workload is not None and names(spec.workload, workload)


def names(wanted: Workloads, workload: Object) -> bool:
    if (wanted.api_version, wanted.kind) != (workload["apiVersion"], workload["kind"]):
        return False
    if wanted.selector:
        return wanted.selector.selects(workload["metadata"].get("labels") or {})
    return bool(wanted.name and wanted.name == workload["metadata"].get("name"))


def is_operators(binding: Object) -> bool:
    return str(binding["apiVersion"]).startswith(f"{OPERATOR_BINDING.group}/")


def id_for(api_version: str, name: str) -> str:
    """Names a binding's volume and Secret, which one of the other kind must not share."""
    group = api_version.partition("/")[0]
    return f"{group}/{name}" if group == OPERATOR_BINDING.group else name


def id_of(binding: Object) -> str:
    return id_for(binding["apiVersion"], binding["metadata"]["name"])


def document_of(binding: Object) -> ServiceBinding | OperatorBinding:
    if is_operators(binding):
        return parse(binding, OperatorBinding)
    return parse(binding, ServiceBinding)


def owns(binding: Object, secret: Object) -> bool:
    return any(
        (owner["kind"], owner["name"]) == (binding["kind"], binding["metadata"]["name"])
        for owner in objects_at(secret, "metadata", "ownerReferences")
    )


def bind(binding_id: str, workload: Object, mount: Mount, paths: WorkloadPaths) -> Object:
    """Returns a copy of the workload with the binding's projection."""
    try:
        if owner := workloads.deployment_of(workload):
            message = f"belongs to Deployment {owner}; bind that"
            raise BindingError(BinderReason.WORKLOAD_NOT_BINDABLE, message)
        return templates.bind(workload, binding_id, mount, paths)
    except BindingError as error:
        metadata = workload["metadata"]
        name = metadata.get("name") or metadata.get("generateName")
        raise BindingError(error.reason, f"{workload['kind']} {name} {error}") from None
