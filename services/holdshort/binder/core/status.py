"""A ServiceBinding in Kubernetes: status conditions, finalizer and inventory."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import msgspec

from holdshort.binder.core.layout import POD_PATHS
from holdshort.binder.core.problems import BindingError
from holdshort.contracts.health import Readiness
from holdshort.contracts.kinds.base import ApiVersion, KindName
from holdshort.contracts.kinds.binding import MappingSpec, Reference, WorkloadPaths
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.objects import Object, dig
from holdshort.kube.scopes import ApiResource

FINALIZER = "holdshort.dev/unbind"
INVENTORY = "holdshort.dev/bound"

_UNDECIDED = (BinderReason.SERVICE_NOT_BINDABLE, BinderReason.INVALID_ANNOTATION)


class Condition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str


class Selection(msgspec.Struct, frozen=True, order=True):
    """The workloads of a kind that a label selector matches."""

    api_version: ApiVersion
    kind: KindName
    selector: str


class Inventory(msgspec.Struct, frozen=True, omit_defaults=True):
    """Everything that a binding may have changed. It is saved before any change is made."""

    workloads: frozenset[Reference] = frozenset()
    secret: bool = False
    # The webhook binds a workload of these before the reconciler has seen it.
    selections: frozenset[Selection] = frozenset()

    @classmethod
    def of(cls, binding: Object) -> Self:
        try:
            text = dig(binding, "metadata", "annotations", INVENTORY) or "{}"
            return msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, RecursionError):
            return cls()

    def __bool__(self) -> bool:
        return bool(self.workloads or self.selections) or self.secret

    def __or__(self, other: "Inventory") -> "Inventory":
        return Inventory(
            self.workloads | other.workloads,
            self.secret or other.secret,
            self.selections | other.selections,
        )

    def metadata_patch(self, binding: Object) -> Object:
        """Returns the patch that saves the inventory, with the finalizer unless it is empty."""
        patch: Object = {}
        if self != self.of(binding):
            text = msgspec.json.encode(self, order="sorted").decode()
            patch["annotations"] = {INVENTORY: text if self else None}
        finalizers = binding["metadata"].get("finalizers") or []
        if (FINALIZER in finalizers) != bool(self):
            others = [finalizer for finalizer in finalizers if finalizer != FINALIZER]
            if not self:
                patch["finalizers"] = others
            elif "deletionTimestamp" not in binding["metadata"]:
                patch["finalizers"] = [*others, FINALIZER]
        return patch


def paths_for(mapping: Object | None, resource: ApiResource) -> WorkloadPaths:
    """Returns the mapping's paths for this version, else for `*`, else the kind's usual ones."""
    if (resource.api_version, resource.kind, mapping) == ("v1", "Pod", None):
        return POD_PATHS
    try:
        spec = msgspec.convert(dig(mapping, "spec") or {}, MappingSpec)
    except msgspec.ValidationError as error:
        where = str(error).rpartition(" - at ")[2].strip("`$")
        message = (
            f"the mapping {dig(mapping, 'metadata', 'name')} is invalid at spec{where}; "
            "every path but a container's own may hold only fields"
        )
        raise BindingError(BinderReason.INVALID_MAPPING, message) from None
    by_version = {paths.version: paths for paths in spec.versions}
    found = by_version.get(resource.api_version.rpartition("/")[2]) or by_version.get("*")
    return msgspec.structs.replace(found, version="*") if found else WorkloadPaths("*")


def was_bound_once(binding: Object) -> bool:
    ready = _conditions(binding).get("Ready", {})
    current = ready.get("observedGeneration") == binding["metadata"].get("generation")
    # Where the reason is the Service Binding Operator's, the message begins with ours.
    reasons = ready.get("reason"), ready.get("message", "").partition(":")[0]
    return current and BinderReason.BOUND_ONCE in reasons


def status_of(
    binding: Object,
    readiness: Readiness,
    service: BindingError | bool,
    secret: str | None,
    now: str,
) -> Object:
    """`service` is the error in resolving the service, or else whether it was resolved."""
    reason = readiness.reason or BinderReason.BOUND
    ready = Condition("Ready", str(readiness.state.ready), reason, readiness.message or "")
    if isinstance(service, BindingError):
        known = "Unknown" if service.reason in _UNDECIDED else "False"
        available = Condition("ServiceAvailable", known, service.reason, str(service)[:2000])
    elif service:
        available = Condition("ServiceAvailable", "True", "Available", "")
    else:
        available = Condition(
            "ServiceAvailable", "Unknown", reason, "the service was not looked at"
        )
    status = {
        "observedGeneration": binding["metadata"]["generation"],
        "conditions": with_conditions(binding, (ready, available), now),
    }
    return status | ({"binding": {"name": secret}} if secret else {})


def with_conditions(binding: Object, ours: Iterable[Condition], now: str) -> list[Object]:
    """Returns the binding's conditions with these set, and keeps other controllers'."""
    conditions = _conditions(binding)
    for one in ours:
        before = conditions.get(one.type, {})
        since = before["lastTransitionTime"] if before.get("status") == one.status else now
        conditions[one.type] = one._asdict() | {
            "observedGeneration": binding["metadata"]["generation"],
            "lastTransitionTime": since,
        }
    return list(conditions.values())


def _conditions(binding: Object) -> dict[str, Object]:
    return {found["type"]: found for found in dig(binding, "status", "conditions") or []}
