"""Where a projection's parts lie in a workload, and the annotation that records them."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from holdshort.binder.core import paths as jsonpath
from holdshort.binder.core.problems import BindingError
from holdshort.contracts.kinds.binding import ContainerPaths, WorkloadPaths
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.objects import Object, dig

APPLIED = "holdshort.dev/bindings"
POD_ANNOTATIONS = ("type", "provider", "digest")


def _paths_of_pod(at: str) -> WorkloadPaths:
    fields = "initContainers", "containers"
    containers = tuple(ContainerPaths(f"{at}.spec.{field}[*]", ".name") for field in fields)
    return WorkloadPaths("*", f"{at}.metadata.annotations", containers, f"{at}.spec.volumes")


POD_PATHS = _paths_of_pod("")
_DEFAULTS = _paths_of_pod(".spec.template")

Steps = tuple[str, ...]


class Added(msgspec.Struct, omit_defaults=True):
    paths: WorkloadPaths
    env: dict[str, list[Object]] = {}  # by container
    env_from: dict[str, str] = {}  # the Secret's name, by container


class AppliedChanges(msgspec.Struct, omit_defaults=True):
    bindings: dict[str, Added] = {}
    roots: list[str] = []  # the containers in which we set SERVICE_BINDING_ROOT
    made: list[tuple[str, Steps]] = []  # the lists and maps that were not there before


@dataclass
class Container:
    id: str
    name: str | None  # None where the mapping gives containers no names
    fields: Object
    env: Steps
    mounts: Steps


def applied_to(workload: Object) -> AppliedChanges:
    try:
        text = dig(workload, "metadata", "annotations", APPLIED) or "{}"
        return msgspec.json.decode(text, type=AppliedChanges)
    except (msgspec.DecodeError, RecursionError):
        return AppliedChanges()


def own_name(binding: str) -> str:
    """The name of a binding's volume, and of the Secret for entries that no other holds."""
    return f"servicebinding-{_tag(binding)}"


def annotation(binding: str, name: str) -> str:
    return f"holdshort.dev/{name}-{_tag(binding)}"


def _tag(binding: str) -> str:
    """Returns a short hash of a binding's name, which survives re-creating the binding."""
    return hashlib.sha256(binding.encode()).hexdigest()[:16]


def volumes(paths: WorkloadPaths) -> Steps:
    return jsonpath.fields(paths.volumes or _DEFAULTS.volumes)


def annotations(paths: WorkloadPaths) -> Steps:
    return jsonpath.fields(paths.annotations or _DEFAULTS.annotations)


def containers(workload: Object, paths: WorkloadPaths, strict: bool) -> Iterator[Container]:
    seen: Counter[str] = Counter()
    visited = set()
    for where in paths.containers or _DEFAULTS.containers:
        try:
            found = jsonpath.find(where.path, workload)
        except ValueError as error:
            if strict:
                message = f"has a mapping that cannot be used: {error}"
                raise BindingError(BinderReason.INVALID_MAPPING, message) from None
            continue
        for fields in found:
            if not isinstance(fields, dict) or id(fields) in visited:
                continue
            visited.add(id(fields))
            name = str(dig(fields, *jsonpath.fields(where.name)) or "") if where.name else None
            seen[name or ""] += 1
            number = seen[name or ""]
            yield Container(
                name if name and number == 1 else f"{name or ''}#{number}",
                name,
                fields,
                jsonpath.fields(where.env or ".env"),
                jsonpath.fields(where.volume_mounts or ".volumeMounts"),
            )
