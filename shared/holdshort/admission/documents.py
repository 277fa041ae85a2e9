"""Decides whether a document is a valid resource, and gives it the form in which it is stored."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from holdshort.admission.composer import MAX_PROBLEMS, Parsed
from holdshort.admission.missing_values import missing_values
from holdshort.admission.validation import is_typo, suggestion, typos, validate
from holdshort.contracts.keys import CLUSTER_SCOPE, MAX_KEY_LENGTH, Key
from holdshort.contracts.kinds import catalog, kuma
from holdshort.contracts.kinds.base import (
    AdmissionConfig,
    ApiVersion,
    Kind,
    KindName,
    Lenient,
    Metadata,
    NamespaceName,
)
from holdshort.contracts.problems import FieldPath, InvalidError, Problem

MAX_DOCUMENT_BYTES = 900 * 1024
DELETION = {"deleted": True}

# It repeats the whole document, a Secret's values included.
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True)
class Admitted:
    key: Key
    kind: Kind
    document: bytes  # JSON, with its name and namespace filled in


class _KubernetesHead(Lenient, frozen=True):
    api_version: ApiVersion
    kind: KindName
    metadata: Metadata = Metadata()


class _UniversalHead(Lenient, frozen=True):
    """Kuma's own form, in which the mesh takes the namespace's place."""

    type: KindName
    name: str = ""
    mesh: str = ""


def is_deletion(source: Parsed) -> bool:
    return source.value == DELETION and source.value["deleted"] is True


def admit(
    source: Parsed, site: AdmissionConfig, subject: Key | None = None, namespace: str | None = None
) -> Admitted:
    """Raises InvalidError. A document from a file has no `subject`, but may have -n's namespace."""
    problems = list(source.problems)
    if isinstance(source.value, dict):
        problems += typos(source.value.get("metadata"), Metadata, ("metadata",))
    else:
        source.require_sound()
    misspelt: list[Problem] = []
    try:
        key, kind = identify(source, subject, namespace)
        if not kind.foreign:
            misspelt += itertools.islice(typos(source.value, kind.document), MAX_PROBLEMS)
        problems += itertools.islice(missing_values(source, kind), MAX_PROBLEMS)
        _drop_server_fields(source.value, kind)
        typed = validate(source, kind.document)
        problems += kind.check(typed, site)
        problems += _misplaced_origin(source.value, kind, key, site)
        document = msgspec.json.encode(source.value)
        if len(document) > MAX_DOCUMENT_BYTES:
            problems.append(Problem((), too_large(len(document))))
        elif not problems:
            _require_readable(document, kind)
    except InvalidError as error:
        problems += error.problems
    named = {problem.path for problem in problems}
    problems += (problem for problem in misspelt if problem.path not in named)
    if problems:
        placed = (Problem(p.path, p.message, p.line or source.line_of(p.path)) for p in problems)
        raise InvalidError(*itertools.islice(placed, MAX_PROBLEMS))
    return Admitted(key, kind, document)


def too_large(size: int) -> str:
    return f"the document is {size} bytes; the limit is {MAX_DOCUMENT_BYTES}"


def _require_readable(document: bytes, kind: Kind) -> None:
    """A stored record that a service cannot decode stops that service, for every namespace."""
    try:
        msgspec.json.decode(document, type=kind.document)
    except msgspec.DecodeError as error:
        raise _refusal((), f"cannot be stored as JSON: {error}") from None


def identify(
    source: Parsed, subject: Key | None = None, namespace: str | None = None
) -> tuple[Key, Kind]:
    """Which resource a document is. Fills in its name and namespace where they are missing."""
    if not isinstance(source.value, dict):
        pasted = isinstance(source.value, str) and "\N{NO-BREAK SPACE}" in source.value
        hint = "; replace its no-break spaces with plain ones" if pasted else ""
        raise _refusal((), f"must be a mapping with apiVersion, kind and metadata{hint}")
    if "deleted" in source.value:
        raise _refusal(("deleted",), 'to delete, publish {"deleted": true} and nothing else')
    if "type" in source.value and not source.value.keys() & {"apiVersion", "kind"}:
        return _identify_universal(source, subject)

    head = validate(source, _KubernetesHead)
    kind = _kind(head.api_version, head.kind, ("kind",), subject)
    if head.api_version.rpartition("/")[2] not in kind.versions:
        raise _refusal(("apiVersion",), f"{kind.name} is read in {' and '.join(kind.versions)}")
    metadata = source.value.setdefault("metadata", {})
    if namespace and not metadata.get("namespace"):
        metadata["namespace"] = namespace
    key = _place(kind, metadata, ("metadata",), "namespace", subject)
    if namespace and key.namespace not in (namespace, CLUSTER_SCOPE):
        message = f"is {key.namespace}, which contradicts -n {namespace}; drop one of them"
        raise _refusal(("metadata", "namespace"), message)
    return key, kind


def _identify_universal(source: Parsed, subject: Key | None) -> tuple[Key, Kind]:
    head = validate(source, _UniversalHead)
    kind = _kind(f"{kuma.GROUP}/{kuma.VERSIONS[0]}", head.type, ("type",), subject)
    return _place(kind, source.value, (), "mesh", subject), kind


def _kind(api_version: str, name: str, path: FieldPath, subject: Key | None) -> Kind:
    kind = catalog.find(api_version, name)
    namesake = catalog.KINDS.get(name.lower())
    if kind is None or (namesake and kind.foreign and is_typo(kind.group, namesake.group)):
        if namesake and namesake.name == name:
            expected = f"{namesake.group}/{namesake.versions[0]}".removeprefix("/")
            raise _refusal(("apiVersion",), f"must be {expected} for a {name}")
        known = (one.name for one in catalog.KINDS.values())
        hint = "; no listener serves UDP" if name == "UDPRoute" else suggestion(name, known)
        raise _refusal(path, f"{name} is not a supported kind of {api_version}{hint}")
    if subject and subject.kind != kind.token:
        raise _refusal(path, f"a {name} belongs on apply.{kind.token}, not apply.{subject.kind}")
    return kind


def _misplaced_origin(
    document: object, kind: Kind, key: Key, site: AdmissionConfig
) -> Iterator[Problem]:
    """What is global is believed about its namespace and role, so it could act in any other."""
    match document:
        case {"metadata": {"labels": {kuma.ORIGIN: "global"}}} if kind.feeds_rules:
            if key.namespace not in (site.system_namespace, CLUSTER_SCOPE):
                message = f"may be global only in {site.system_namespace}"
                yield Problem(("metadata", "labels", kuma.ORIGIN), message)


def _place(
    kind: Kind, fields: dict[str, Any], path: FieldPath, scope_field: str, subject: Key | None
) -> Key:
    """Settles the name and the scope (a namespace or a mesh) between a document and its subject."""
    name = _settle(fields, (*path, "name"), subject.name if subject else None, kind.names)
    on_subject = subject.namespace if subject else None
    if kind.foreign and fields.get(scope_field) == CLUSTER_SCOPE and not subject:
        on_subject = fields.pop(scope_field)  # a file has no other way to say so
    if kind.namespaced and not (kind.foreign and on_subject == CLUSTER_SCOPE):
        if subject is None and not fields.get(scope_field):
            fields[scope_field] = "default"
        scope = _settle(fields, (*path, scope_field), on_subject, NamespaceName)
    elif on_subject not in (None, CLUSTER_SCOPE):
        raise _refusal((), f"a {kind.name} has no namespace; its subject has _ in that place")
    else:
        scope = CLUSTER_SCOPE
        # kubectl ignores a namespace on a cluster-scoped object, and Helm charts rely on that.
        if fields.pop(scope_field, None) and kind.foreign:
            raise _refusal((*path, scope_field), "contradicts the subject, which has _")
    key = kind.key(scope, name)
    if len(str(key)) > MAX_KEY_LENGTH:
        raise _refusal((*path, "name"), "is too long, together with its kind and namespace")
    return key


def _settle(fields: dict[str, Any], path: FieldPath, on_subject: str | None, rule: Any) -> str:
    field = str(path[-1])
    text: str | None = fields.get(field) or on_subject
    if text is None:
        raise _refusal(path, "is required")
    if on_subject not in (None, text):
        raise _refusal(path, f"contradicts the subject, which has {on_subject}")
    try:
        msgspec.convert(text, rule)
    except msgspec.ValidationError:
        raise _refusal(path, f"must be {rule.__metadata__[0].description}") from None
    fields[field] = text
    return text


def _drop_server_fields(document: dict[str, Any], kind: Kind) -> None:
    """Lets the output of `kubectl get -o yaml` through."""
    if kind.document.__struct_config__.forbid_unknown_fields:
        document.pop("status", None)
    if isinstance(metadata := document.get("metadata"), dict):
        metadata.pop("managedFields", None)
        if isinstance(annotations := metadata.get("annotations"), dict):
            annotations.pop(LAST_APPLIED, None)


def _refusal(path: FieldPath, message: str) -> InvalidError:
    return InvalidError(Problem(path, message))
