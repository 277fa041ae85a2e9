"""All that intake reads from an event's body. It needs no state, so a worker process can do it."""

import logging
import re
from collections.abc import Mapping
from typing import NamedTuple

from holdshort.admission.events import admit_content
from holdshort.admission.headers import header
from holdshort.admission.parsing import is_plain_json, read_event
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.catalog import ROUTE_KINDS
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.problems import InvalidError
from holdshort.contracts.records import Closure
from holdshort.contracts.routes import Protocol
from holdshort.contracts.subjects import SOURCE_HEADER
from holdshort.intake.core import closures, tls_targets
from holdshort.intake.core.usage import Use, use_of

log = logging.getLogger(__name__)

# Either takes some tens of milliseconds at worst.
_QUICK_BYTES, _QUICK_JSON_BYTES = 16 * 1024, 256 * 1024
_NAMES_THE_KIND = re.compile(rb"kind\W{1,32}Secret\b")


class Document(NamedTuple):
    kind: str
    json: bytes
    use: Use


class Invalid(NamedTuple):
    message: str
    holds_a_secret: bool = False
    # What it was to protect, if it is a new route and if it is an edit. They have no age yet.
    as_new: Closure | None = None
    as_edit: Closure | None = None
    tls_targets: tuple[str, ...] = ()


class Deletion(NamedTuple):
    pass


Content = Document | Invalid | Deletion


def read(key: Key, body: bytes, headers: Mapping[str, str], site: AdmissionConfig) -> Content:
    if isinstance(content := _admit(key, body, headers, site), Invalid):
        return _examine(content.message, key, body, headers)
    return content


def read_if_quick(
    key: Key, body: bytes, headers: Mapping[str, str], site: AdmissionConfig
) -> Content | None:
    """None where reading it would hold up the other namespaces."""
    if len(body) <= _QUICK_BYTES:
        return read(key, body, headers, site)
    if len(body) > _QUICK_JSON_BYTES or not is_plain_json(body):
        return None
    return None if isinstance(content := _admit(key, body, headers, site), Invalid) else content


def may_hold_a_secret(key: Key, body: bytes) -> bool:
    """One on a wrong subject counts too: it is rejected, but would stay in the history."""
    return is_of_a_secret(key) or _NAMES_THE_KIND.search(body) is not None


def is_of_a_secret(key: Key) -> bool:
    return key.kind.lower() == SECRET.token


def _admit(key: Key, body: bytes, headers: Mapping[str, str], site: AdmissionConfig) -> Content:
    try:
        if admitted := admit_content(key, body, headers, site):
            return Document(admitted.kind.name, admitted.document, use_of(key, admitted.document))
    except InvalidError as error:
        return Invalid(str(error))
    except Exception:  # or one event would stop intake for good
        log.exception("could not process an event of %s", key)
        return Invalid("intake could not process this event; see its log")
    return Deletion()


def _examine(message: str, key: Key, body: bytes, headers: Mapping[str, str]) -> Invalid:
    invalid = Invalid(message, may_hold_a_secret(key, body) and not _is_of_another_kind(body))
    if (kind := ROUTE_KINDS.get(key.kind)) is None or kind.protocol is Protocol.TCP:
        return invalid._replace(tls_targets=tls_targets.named_in(key, body))
    try:
        return invalid._replace(
            as_new=closures.of_new_route(kind, body, 0),
            as_edit=closures.of_edit(kind, body, 0, header(headers, SOURCE_HEADER) is not None),
        )
    except Exception:
        log.exception("could not read what an event of %s names", key)
        return invalid


def _is_of_another_kind(body: bytes) -> bool:
    """It may only refer to a Secret."""
    try:
        return bool(read_event(body).value["kind"] != SECRET.name)
    except Exception:  # what cannot be read may be one
        return False
