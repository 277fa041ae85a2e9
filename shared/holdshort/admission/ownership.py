"""Ownership: a resource belongs to the source that published it, or to users if none did."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from holdshort.admission.headers import header
from holdshort.contracts import subjects
from holdshort.contracts.problems import InvalidError, Problem
from holdshort.contracts.records import Origin

_FORMS = {
    subjects.SOURCE_HEADER: (r"[a-z][-a-z0-9]{0,62}", "1 to 63 lower-case letters, digits and '-'"),
    subjects.SOURCE_VERSION_HEADER: (r"[-A-Za-z0-9_]{1,64}", "1 to 64 letters, digits, - and _"),
    subjects.SOURCE_CREATED_HEADER: (r"[1-9][0-9]{8,10}", "whole seconds since 1970"),
}


class Author(NamedTuple):
    """What an event's headers say of who published it."""

    origin: Origin | None = None
    created_at: int = 0  # of the original, in microseconds
    error: str | None = None  # the source's own reason for a rejection

    @property
    def source(self) -> str | None:
        return self.origin.source if self.origin else None


USER = Author()


def author_of(headers: Mapping[str, str]) -> Author:
    """Raises InvalidError."""
    if header(headers, subjects.SOURCE_HEADER) is None:
        return USER
    source, version, created = (_well_formed(headers, name) for name in _FORMS)
    error = header(headers, subjects.SOURCE_ERROR_HEADER)
    return Author(Origin(source, version), int(created or 0) * 10**6, error and unquote(error))


def owned_by(owner: str | None) -> str:
    if owner:
        return f"it belongs to {owner}; change it where that reads it, or use another name"
    return "it was applied as an event; delete that with holdshort, or use another name"


def _well_formed(headers: Mapping[str, str], name: str) -> str:
    pattern, form = _FORMS[name]
    if (value := header(headers, name)) is not None and not re.fullmatch(pattern, value):
        raise InvalidError(Problem((name,), f"must be {form}"))
    return value or ""
