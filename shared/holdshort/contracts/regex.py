"""Regular expressions as Envoy reads them: RE2, within a limit on size."""

import functools
import itertools
import re
from collections.abc import Iterator

import re2

from holdshort.contracts.problems import FieldPath, Problem

# Our bootstrap raises Envoy's own limit, which is 100, to twice this: RE2 builds differ a little.
MAX_PROGRAM_SIZE = 1000

ANYTHING = r"\C*"  # unlike a dot, it also takes bytes that are not UTF-8

# An escape, a class, or any other character.
_TOKEN = r"(?s)\\[pP]\{[^}]*\}|\\.|\[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]])*\]|."

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False


def matches(pattern: str, text: str) -> bool:
    return re2.compile(pattern, _OPTIONS).fullmatch(text) is not None


def unanchored(pattern: str) -> str:
    """A match takes the whole value anyway, and inside a larger expression anchors never hold."""
    return re.sub(r"\A\^|(?<!\\)\$\Z", "", pattern)


def fits_in_a_segment(pattern: str) -> bool:
    """Whether `as_segment` keeps its meaning: it has no slash, and anchors only at its ends."""
    tokens = re.findall(_TOKEN, unanchored(pattern))
    return bool(tokens) and not {"^", "$", r"\A", r"\z", r"\Q", "/", r"\/"}.intersection(tokens)


def as_segment(pattern: str) -> str:
    """The expression as one segment of a larger one for a path. Its dots take no slash."""
    tokens = re.findall(_TOKEN, unanchored(pattern))
    return f"(?:{''.join('[^/]' if token == '.' else token for token in tokens)})"


def literal(text: str) -> str:
    return re2.escape(text)


@functools.lru_cache(maxsize=4096)
def bounds(pattern: str) -> tuple[str, str]:
    """What every match begins with, and the start of the lowest one. Exact for ASCII only."""
    try:
        lowest, highest = re2.compile(pattern.encode(), _OPTIONS).possiblematchrange(256)
    except re2.error:
        return "", ""
    common = itertools.takewhile(
        lambda pair: pair[0] == pair[1], zip(lowest, highest, strict=False)
    )
    return lowest[: len(list(common))].decode("latin-1"), lowest.decode("latin-1")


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
