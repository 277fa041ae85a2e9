"""servicebinding.io: ServiceBinding and ClusterWorkloadResourceMapping."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated

from msgspec import Meta

from holdshort.contracts.components import Component
from holdshort.contracts.kinds.base import (
    DNS_NAME,
    AdmissionConfig,
    ApiVersion,
    Kind,
    KindName,
    LabelSelector,
    LooseName,
    Strict,
    StrictDocument,
)
from holdshort.contracts.problems import Problem, within
from holdshort.contracts.routes import GATEWAY_API

GROUP = "servicebinding.io"
VERSIONS = ("v1", "v1beta1", "v1alpha3")

# Annotations of a binding, each "true" or "false".
FOLLOW = "holdshort.dev/follow"
RESTART_ON_CHANGE = "holdshort.dev/restart-on-change"

ROOT_VARIABLE = "SERVICE_BINDING_ROOT"

# A key becomes a file's name, and names that begin with two dots are the folder's own.
KEY = r"(?!\.\.|\.\Z)[-._A-Za-z0-9]{1,253}"

FolderName = Annotated[
    str,
    Meta(
        pattern=r"^(?!\.\.?\Z)[-.a-z0-9]{0,253}\Z",
        description="at most 253 lower-case letters, digits, '-' and '.', and not '.' or '..'",
    ),
]
KeyName = Annotated[str, Meta(pattern=rf"^{KEY}\Z", description="the name of a Secret's key")]
VariableName = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z_][-._A-Za-z0-9]*\Z",
        max_length=253,
        description="a variable's name: a letter or '_', then letters, digits, '_', '-' and '.'",
    ),
]


class Reference(Strict, frozen=True, order=True):
    """An object in the binding's own namespace."""

    api_version: ApiVersion
    kind: KindName
    name: LooseName

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def is_secret(self) -> bool:
        return (self.api_version, self.kind) == ("v1", "Secret")


class Workloads(Strict, frozen=True):
    api_version: ApiVersion
    kind: KindName
    name: LooseName | None = None
    selector: LabelSelector | None = None
    containers: tuple[str, ...] | None = None  # None is all of them; an empty list is none

    def named(self, name: str) -> Reference:
        return Reference(self.api_version, self.kind, name)

    @property
    def is_route(self) -> bool:
        """A binding for a route gives an address and projects nothing."""
        return self.kind.endswith("Route") and self.api_version.startswith(f"{GATEWAY_API}/")


class Variable(Strict, frozen=True):
    name: VariableName
    key: KeyName


class ServiceBindingSpec(Strict, frozen=True):
    service: Reference
    workload: Workloads
    name: FolderName = ""
    type: str = ""
    provider: str = ""
    env: tuple[Variable, ...] = ()


class BindingDocument(StrictDocument, frozen=True):
    """A ServiceBinding of any group."""

    def asks(self, annotation: str, default: bool = False) -> bool:
        text = self.metadata.annotations.get(annotation)
        return default if text is None else text == "true"


class ServiceBinding(BindingDocument, frozen=True):
    spec: ServiceBindingSpec

    @property
    def folder(self) -> str:
        return self.spec.name or self.metadata.name

    @property
    def is_for_route(self) -> bool:
        return self.spec.workload.is_route

    def named_kinds(self) -> list[tuple[str, str]]:
        """The apiVersion and kind of its service and of its workload."""
        return [(one.api_version, one.kind) for one in (self.spec.service, self.spec.workload)]

    def problems(self) -> Iterator[Problem]:
        workload = self.spec.workload
        if (workload.name is None) == (workload.selector is None):
            yield Problem(("spec", "workload"), "needs either a name or a selector, not both")
        if workload.selector:
            yield from within(("spec", "workload", "selector"), check_labels(workload.selector))
        names: set[str] = set()
        for index, variable in enumerate(self.spec.env):
            path = ("spec", "env", index, "name")
            if variable.name == ROOT_VARIABLE:
                yield Problem(path, f"{ROOT_VARIABLE} is the workload's to set")
            elif variable.name in names:
                yield Problem(path, f"{variable.name} is set twice")
            names.add(variable.name)
        yield from check_switches(self.metadata.annotations)


def check_switches(annotations: Mapping[str, str]) -> Iterator[Problem]:
    for name in (FOLLOW, RESTART_ON_CHANGE):
        if annotations.get(name, "true") not in ("true", "false"):
            yield Problem(("metadata", "annotations", name), 'must be "true" or "false"')


_LABEL_TEXT = r"[A-Za-z0-9](?:[-._A-Za-z0-9]{0,61}[A-Za-z0-9])?"


def check_labels(selector: LabelSelector) -> Iterator[Problem]:
    """A selector is sent to the API server as text, where a stray comma would change its sense."""
    yield from selector.problems()
    terms: list[tuple[tuple[str, str | int], str, tuple[str, ...]]] = [
        (("matchLabels", key), key, (value,)) for key, value in selector.match_labels.items()
    ]
    for index, requirement in enumerate(selector.match_expressions):
        terms.append((("matchExpressions", index), requirement.key, requirement.values))
    for path, key, values in terms:
        if not re.fullmatch(rf"(?:{DNS_NAME}/)?{_LABEL_TEXT}", key[:400]):
            yield Problem(path, "is not a label's name")
        elif not all(re.fullmatch(f"(?:{_LABEL_TEXT})?", value) for value in values):
            yield Problem(path, "a label's value is at most 63 letters, digits, '-', '_' and '.'")


FIXED_STEP = r"""\.([-\w/]+)|\['([^']+)'\]|\["([^"]+)"\]"""
FixedPath = Annotated[
    str,
    Meta(
        pattern=rf"^(?:{FIXED_STEP})*\Z",
        max_length=500,
        description="a path of fields alone, such as .spec.volumes or .spec['volumes']",
    ),
]


class ContainerPaths(Strict, frozen=True):
    """As in the specification, an empty path stands for the default."""

    path: Annotated[str, Meta(min_length=1, max_length=500)]
    name: FixedPath = ""
    env: FixedPath = ""
    volume_mounts: FixedPath = ""


class WorkloadPaths(Strict, frozen=True):
    version: str
    annotations: FixedPath = ""
    containers: tuple[ContainerPaths, ...] = ()
    volumes: FixedPath = ""


class MappingSpec(Strict, frozen=True):
    versions: tuple[WorkloadPaths, ...] = ()


class WorkloadMapping(StrictDocument, frozen=True):
    spec: MappingSpec = MappingSpec()


def _check_binding(binding: ServiceBinding, site: AdmissionConfig) -> Iterator[Problem]:
    return binding.problems()


def _check_mapping(mapping: WorkloadMapping, site: AdmissionConfig) -> Iterator[Problem]:
    versions = [paths.version for paths in mapping.spec.versions]
    for index, version in enumerate(versions):
        if versions.index(version) < index:
            yield Problem(("spec", "versions", index, "version"), "is mapped twice")


SERVICE_BINDING = Kind(
    "ServiceBinding", GROUP, VERSIONS, ServiceBinding, _check_binding, Component.BINDER
)
WORKLOAD_MAPPING = Kind(
    "ClusterWorkloadResourceMapping",
    GROUP,
    VERSIONS,
    WorkloadMapping,
    _check_mapping,
    namespaced=False,
)

KINDS = (SERVICE_BINDING, WORKLOAD_MAPPING)
