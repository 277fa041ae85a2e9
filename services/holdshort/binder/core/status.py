"""A ServiceBinding in Kubernetes: validation, status conditions, finalizer and inventory."""

from typing import Self

import msgspec

from holdshort.binder.core.problems import BindingError
from holdshort.contracts.health import Readiness
from holdshort.contracts.kinds.binding import MappingSpec, Reference, ServiceBinding, WorkloadPaths
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.objects import Object, dig

FINALIZER = "holdshort.dev/unbind"
INVENTORY = "holdshort.dev/bound"

_UNDECIDED = (BinderReason.SERVICE_NOT_BINDABLE, BinderReason.INVALID_ANNOTATION)


class Inventory(msgspec.Struct, frozen=True, omit_defaults=True):
    """Everything that a binding may have changed. It is saved before any change is made."""

    workloads: frozenset[Reference] = frozenset()
    secret: bool = False

    @classmethod
    def of(cls, binding: Object) -> Self:
        try:
            text = dig(binding, "metadata", "annotations", INVENTORY) or "{}"
            return msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, RecursionError):
            return cls()

    def __bool__(self) -> bool:
        return bool(self.workloads) or self.secret

    def __or__(self, other: "Inventory") -> "Inventory":
        return Inventory(self.workloads | other.workloads, self.secret or other.secret)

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


def parse(binding: Object) -> ServiceBinding:
    """Validates a binding, because the CRD's schema allows much that the specification forbids."""
    fields = {name: binding.get(name) for name in ("apiVersion", "kind", "metadata", "spec")}
    try:
        parsed = msgspec.convert(fields, ServiceBinding)
    except msgspec.ValidationError as error:
        what, _, where = str(error).rpartition(" - at ")
        what = "has a form that is not allowed" if "regex" in what else what
        message = f"{where.strip('`$.')}: {what}"
        raise BindingError(BinderReason.INVALID, message) from None
    if problems := "; ".join(map(str, parsed.problems())):
        raise BindingError(BinderReason.INVALID, problems)
    return parsed


def paths_for(mapping: Object | None, api_version: str) -> WorkloadPaths:
    """Returns the mapping's paths for this version, else for `*`, else those of a pod template."""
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
    found = by_version.get(api_version.rpartition("/")[2]) or by_version.get("*")
    return msgspec.structs.replace(found, version="*") if found else WorkloadPaths("*")


def was_bound_once(binding: Object) -> bool:
    ready = _conditions(binding).get("Ready", {})
    current = ready.get("observedGeneration") == binding["metadata"]["generation"]
    return current and ready.get("reason") == BinderReason.BOUND_ONCE


def status_of(
    binding: Object,
    readiness: Readiness,
    service: BindingError | bool,
    secret: str | None,
    now: str,
) -> Object:
    """Builds the status, and keeps other controllers' conditions.

    `service` is the error in resolving the service, or else whether it was resolved.
    """
    generation = binding["metadata"]["generation"]
    conditions = _conditions(binding)

    def put(name: str, status: str, reason: str, message: str) -> None:
        before = conditions.get(name, {})
        conditions[name] = {
            "type": name,
            "status": status,
            "reason": reason,
            "message": message,
            "observedGeneration": generation,
            "lastTransitionTime": before["lastTransitionTime"]
            if before.get("status") == status
            else now,
        }

    reason = readiness.reason or BinderReason.BOUND
    put("Ready", str(readiness.state.ready), reason, readiness.message or "")
    if isinstance(service, BindingError):
        known = "Unknown" if service.reason in _UNDECIDED else "False"
        put("ServiceAvailable", known, service.reason, str(service)[:2000])
    elif service:
        put("ServiceAvailable", "True", "Available", "")
    else:
        put("ServiceAvailable", "Unknown", reason, "the service was not looked at")
    status = {"observedGeneration": generation, "conditions": list(conditions.values())}
    return status | ({"binding": {"name": secret}} if secret else {})


def _conditions(binding: Object) -> dict[str, Object]:
    return {found["type"]: found for found in dig(binding, "status", "conditions") or []}
