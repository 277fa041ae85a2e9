"""Parses change events and files, in JSON or YAML, into documents of plain values."""

import itertools
from collections.abc import Iterator

import msgspec
import yaml

from holdshort.admission import repair
from holdshort.admission.composer import MAX_DEPTH, Composer, Parsed, too_deep
from holdshort.admission.text import decode, describe, respell_json
from holdshort.contracts.problems import FieldPath, InvalidError, Problem

_MAX_UNREADABLE_DOCUMENTS = 20


def read_event(body: bytes) -> Parsed:
    """Returns the one document in a change event. The first syntax error raises InvalidError."""
    if parsed := _read_plain_json(body):
        documents = list(_unpacked(parsed))
    else:
        text = respell_json(decode(body))
        composed = Composer(len(text)).documents(text)
        try:
            documents = list(itertools.islice((one for c in composed for one in _unpacked(c)), 2))
        except yaml.YAMLError as error:
            raise InvalidError(describe(error, text)) from None
    for document in documents:
        document.require_sound()
    if not documents:
        raise InvalidError(Problem((), 'the event is empty; to delete, publish {"deleted": true}'))
    if len(documents) > 1:
        message = "the event holds several documents; publish each on its subject"
        raise InvalidError(Problem((), message))
    return documents[0]


def is_plain_json(body: bytes) -> bool:
    """Whether `read_event` is quick on it: anything else is read a hundred times more slowly."""
    try:
        return _read_plain_json(body) is not None
    except InvalidError:
        return True


def read_documents(content: bytes) -> Iterator[Parsed]:
    """Yields the documents in a file, with lists unpacked and without the empty ones.

    A document with a syntax error is yielded with its problems, and parsing resumes at the next.
    """
    text, problem = repair.replace_controls(repair.separate_json_values(decode(content)))
    if problem:
        yield Parsed(None, problems=(problem,))
    composer, first_line = Composer(len(text)), 1
    for _ in range(_MAX_UNREADABLE_DOCUMENTS):
        try:
            for parsed in composer.documents(text, first_line):
                yield from _unpacked(parsed)
            return
        except InvalidError as error:  # A limit was passed, so the rest is not read.
            yield Parsed(None, problems=error.problems)
            return
        except yaml.MarkedYAMLError as error:
            yield Parsed(None, problems=(*composer.problems, describe(error, text, first_line)))
            skipped, text = repair.skip_document(text, error)
            first_line += skipped


def _read_plain_json(body: bytes) -> Parsed | None:
    """The fast path. msgspec keeps the last of repeated keys, so those are left to the composer."""
    try:
        value = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None
    _check_depth(value)
    # A dropped key takes its colon with it.
    whole = msgspec.json.encode(value).count(b":") == body.count(b":")
    return Parsed(value) if whole and b"\\u003a" not in body.lower() else None


def _unpacked(parsed: Parsed) -> Iterator[Parsed]:
    """Unpacks a plain list, and the `kind: List` that kubectl prints."""
    match parsed.value:
        case list() as items:
            path: FieldPath = ()
        case {"kind": "List", "items": list() | None as items}:
            path = ("items",)
        case _:
            yield parsed
            return
    if parsed.problems:
        yield Parsed(None, problems=parsed.problems)
    yield from (parsed.part((*path, index)) for index in range(len(items or ())))


def _check_depth(value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return
    raise too_deep(None)
