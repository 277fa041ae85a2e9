"""Admission of one change event: it is accepted, rejected or a deletion."""

import re
from collections.abc import Mapping

from holdshort.admission.documents import Admitted, admit, is_deletion
from holdshort.admission.headers import header
from holdshort.admission.ownership import author_of
from holdshort.admission.parsing import read_event
from holdshort.contracts.keys import CLUSTER_SCOPE, Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.catalog import KINDS
from holdshort.contracts.problems import InvalidError, Problem
from holdshort.contracts.subjects import IF_REVISION_HEADER


def admit_event(
    key: Key, body: bytes, headers: Mapping[str, str], accepted: int, site: AdmissionConfig
) -> Admitted | None:
    """None for a deletion. `accepted` is the resource's revision, or 0. Raises InvalidError."""
    admitted = admit_content(key, body, headers, site)
    require_condition(headers, accepted, deletes=admitted is None)
    return admitted


def admit_content(
    key: Key, body: bytes, headers: Mapping[str, str], site: AdmissionConfig
) -> Admitted | None:
    """The part of admission that does not depend on what is stored."""
    if error := author_of(headers).error:
        raise InvalidError(Problem((), error))
    source = read_event(body)
    return None if is_deletion(source) else admit(source, site, key)


def require_condition(headers: Mapping[str, str], accepted: int, deletes: bool) -> None:
    """It is checked here, as JetStream's own compare-and-set sees only the trimmed log."""
    expected = condition(headers)
    if expected is not None and expected != accepted and (accepted or not deletes):
        raise _refusal(conflict(expected, accepted))


def condition(headers: Mapping[str, str]) -> int | None:
    """The revision that an event expects, if it names one. Raises InvalidError."""
    if (value := header(headers, IF_REVISION_HEADER)) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,19}", value):
        raise _refusal("must be a revision, or 0 for a resource that does not exist")
    return int(value)


def is_plain_deletion(body: bytes, headers: Mapping[str, str]) -> bool:
    """Whether the event deletes its resource, whatever revision that has."""
    try:
        return condition(headers) is None and is_deletion(read_event(body))
    except InvalidError:
        return False


def is_malformed(key: Key) -> bool:
    """Whether no command could name this subject. One that tried would name another resource."""
    if "/" in key.namespace or "/" in key.name:
        return True
    if kind := KINDS.get(key.kind):
        return not kind.namespaced and key.namespace != CLUSTER_SCOPE
    return not re.fullmatch(r"[a-z][-a-z0-9]*_[-a-z0-9_]+", key.kind)


def conflict(expected: int, accepted: int) -> str:
    wanted = f"revision {expected}" if expected else "no such resource"
    found = f"revision {accepted}" if accepted else "none"
    return f"expected {wanted} and found {found}; read it again, and make your change on that"


def _refusal(message: str) -> InvalidError:
    return InvalidError(Problem((IF_REVISION_HEADER,), message))
