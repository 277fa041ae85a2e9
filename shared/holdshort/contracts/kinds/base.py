"""What the kinds have in common."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from holdshort.contracts.components import Component
from holdshort.contracts.keys import Key, shared_key
from holdshort.contracts.problems import Problem

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{_LABEL}(?:\.{_LABEL})*"

# A description finishes the sentence "must be ...", for error messages.
Name = Annotated[
    str,
    Meta(
        pattern=rf"^{DNS_NAME}\Z",
        max_length=253,
        description="at most 253 lower-case letters, digits, '-' and '.'",
    ),
]
LooseName = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z0-9][-A-Za-z0-9_:]*(?:\.[-A-Za-z0-9_:]+)*\Z",
        max_length=253,
        description="at most 253 letters, digits, '-', '_', ':' and '.'",
    ),
]
NamespaceName = Annotated[
    str,
    Meta(
        pattern=rf"^{_LABEL}\Z",
        max_length=63,
        description="at most 63 lower-case letters, digits and '-'",
    ),
]
Group = Annotated[
    str, Meta(pattern=rf"^(?:{DNS_NAME})?\Z", max_length=253, description="an API group or empty")
]
ApiVersion = Annotated[
    str,
    Meta(
        pattern=rf"^(?:{DNS_NAME}/)?[a-z0-9]+\Z",
        max_length=300,
        description="a version or group/version, such as v1 or apps/v1",
    ),
]
KindName = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z][-A-Za-z0-9]*\Z",
        max_length=63,
        description="a kind's name in ASCII letters and digits, such as HTTPRoute",
    ),
]
Port = Annotated[int, Meta(ge=1, le=65535, description="a port from 1 to 65535")]
# Kubernetes reads a key without a value as empty text. In any other mapping we refuse one.
NULL_IS_EMPTY = Meta(extra={"null": ""})
TextMap = Annotated[dict[str, str], NULL_IS_EMPTY]


class Strict(Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """Part of a spec that we carry out, where an unknown field is a mistake."""


class Lenient(Struct, frozen=True, rename="camel", omit_defaults=True):
    """Part of a document of which we read only some fields."""


class Metadata(Lenient, frozen=True):
    name: str = ""
    namespace: str = ""
    labels: TextMap = {}
    annotations: TextMap = {}


class Document(Lenient, frozen=True):
    api_version: str
    kind: str
    metadata: Metadata


class StrictDocument(Strict, frozen=True):
    api_version: str
    kind: str
    metadata: Metadata


class Requirement(Strict, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(Strict, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def selects(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.holds(labels) for requirement in self.match_expressions
        )

    def problems(self) -> Iterator[Problem]:
        for index, requirement in enumerate(self.match_expressions):
            takes_values = requirement.operator in ("In", "NotIn")
            if takes_values != bool(requirement.values):
                message = f"{requirement.operator} {'needs' if takes_values else 'takes no'} values"
                yield Problem(("matchExpressions", index, "values"), message)


@dataclass(frozen=True)
class AdmissionConfig:
    """What admission needs to know of this installation."""

    zone: str = "default"
    system_namespace: str = "kuma-system"
    producers_by_labels: bool = False


def _no_problems(document: Any, site: AdmissionConfig) -> Iterable[Problem]:
    return ()


@dataclass(frozen=True)
class Kind:
    """A kind that intake accepts.

    `check` runs at admission only, so a stricter check never makes a stored document unreadable.
    """

    name: str
    group: str
    versions: tuple[str, ...] = ("v1",)
    document: type[Struct] = Document
    check: Callable[[Any, AdmissionConfig], Iterable[Problem]] = _no_problems
    owner: Component = Component.INTAKE
    namespaced: bool = True
    names: object = Name
    feeds_rules: bool = False
    is_policy: bool = False
    foreign: bool = False
    qualified: bool = False  # its token has its group, whose other kinds are foreign

    @functools.cached_property
    def token(self) -> str:
        """The kind as subjects spell it."""
        suffix = "_" + self.group.replace(".", "_") if self.foreign or self.qualified else ""
        return self.name.lower() + suffix

    def key(self, namespace: str, name: str) -> Key:
        return shared_key(self.token, namespace, name)
