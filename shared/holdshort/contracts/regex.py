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

# A class need not be closed, or Python would backtrack for ever over one that is not.
CLASS = r"\[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]])*\]?"
# An escape, a class, or any other character.
_TOKEN = rf"(?s)\\[pP]\{{\^?\w*\}}|\\.|{CLASS}|."

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
# With little memory, RE2 gives up early on a program that is far above the limit.
_TRIAL = re2.Options()
_TRIAL.log_errors = False
_TRIAL.max_mem = 128 * 1024

_COUNT = re.compile(r"([0-9]{1,4}),?\}")
_UNICODE_CLASS_SIZE = 100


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
def _range(pattern: str) -> tuple[bytes, bytes]:
    """Every match sorts between the two. The second is empty if there is no such bound."""
    try:
        lowest, highest = re2.compile(pattern.encode(), _OPTIONS).possiblematchrange(256)
    except re2.error:
        return b"", b""
    return lowest, highest


def may_begin_with(pattern: str, text: str) -> bool:
    """False only if no match does."""
    (lowest, highest), start = _range(pattern), text.encode()
    return lowest[: len(start)] <= start and (not highest or start <= highest)


@functools.lru_cache(maxsize=4096)
def bounds(pattern: str) -> tuple[str, str]:
    """What every match begins with, and the start of the lowest one. Exact for ASCII only."""
    lowest, highest = _range(pattern)
    common = itertools.takewhile(
        lambda pair: pair[0] == pair[1], zip(lowest, highest, strict=False)
    )
    return lowest[: len(list(common))].decode("latin-1"), lowest.decode("latin-1")


def literal_start(pattern: str) -> str:
    """What every match begins with, or less. Unlike `bounds`, it compiles nothing."""
    depth = 0
    for token in re.findall(_TOKEN, pattern):
        depth += (token == "(") - (token == ")")
        if token == r"\Q" or (token == "|" and depth <= 0):
            return ""
    start = re.match(r"(?a)\^?((?:(?:[-\w/]|\\[-./])(?![?*{]|\(\?[-\w]*\)))*)", pattern)
    return start[1].replace("\\", "") if start else ""


def estimated_size(pattern: str) -> int:
    """The work of compiling it, in instructions, from its text alone.

    RE2 expands every count and Unicode class, even where it then drops them from the program.
    """
    classes = pattern.count(r"\p") + pattern.count(r"\P")
    return 2 * len(pattern) + sum(map(int, _COUNT.findall(pattern))) + _UNICODE_CLASS_SIZE * classes


def size(pattern: str) -> int:
    """Its program size, or the estimate if that is larger or it does not pass `check`."""
    found = _program_size(pattern)
    is_valid = isinstance(found, int) and found <= MAX_PROGRAM_SIZE
    return max(estimated_size(pattern), int(found) if is_valid else 0)


@functools.lru_cache(maxsize=1024)
def _program_size(pattern: str) -> int | str:
    """Or else RE2's complaint."""
    try:
        return int(re2.compile(pattern, _TRIAL).programsize)
    except re2.error as error:
        why: str = error.args[0].decode(errors="replace")[:200]
        return MAX_PROGRAM_SIZE + 1 if why.startswith("pattern too large") else why


def check(path: FieldPath, pattern: str) -> Iterator[Problem]:
    if isinstance(found := _program_size(pattern), str):
        yield Problem(path, f"is not an RE2 expression: {found}")
    elif not pattern:
        yield Problem(path, "must not be empty")
    elif found > MAX_PROGRAM_SIZE:
        yield Problem(path, f"is too complex: its RE2 program size is above {MAX_PROGRAM_SIZE}")
