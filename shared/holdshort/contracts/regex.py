"""Regular expressions as Envoy reads them: RE2, within a limit on size."""

from collections.abc import Iterator

import re2

from holdshort.contracts.problems import FieldPath, Problem

# Our bootstrap raises Envoy's own limit, which is 100, to twice this: RE2 builds differ a little.
MAX_PROGRAM_SIZE = 1000

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False


def matches(pattern: str, text: str) -> bool:
    return re2.compile(pattern, _OPTIONS).fullmatch(text) is not None


def check(path: FieldPath, pattern: str) -> Iterator[Problem]:
    try:
        size = re2.compile(pattern, _OPTIONS).programsize
    except re2.error as error:
        why = error.args[0].decode(errors="replace")[:200]
        yield Problem(path, f"is not an RE2 expression: {why}")
        return
    if not pattern:
        yield Problem(path, "must not be empty")
    elif size > MAX_PROGRAM_SIZE:
        yield Problem(path, f"is too complex: its RE2 program size is above {MAX_PROGRAM_SIZE}")
