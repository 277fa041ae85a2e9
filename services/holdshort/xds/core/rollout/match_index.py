"""Indexes of a host's matches, so that no question about them has to compare every pair."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from holdshort.contracts import regex
from holdshort.contracts.routes.matches import Match, PathMatch
from holdshort.xds.core.matching import prefix_of

T = TypeVar("T")
U = TypeVar("U")

# What a match asks of a request besides its path, in order: a field, whether by a regex, a value.
Conditions = tuple[tuple[str, bool, str], ...]
_Node = dict[Any, Any]  # by condition, and under None the values that need no further one

# An expression that takes every path with one beginning, such as `/.*` or `^/api/.*$`.
_CATCH_ALL = re.compile(r"\^?((?:[-\w/]|\\[-./])*)\.\*\$?")
_END_OF_PATH = "/\0"


def conditions_of(match: Match) -> Conditions:
    if not (match.headers or match.query_params):
        return ((":method", False, match.method),) if match.method else ()
    found = {(":method", False, str(match.method))} if match.method else set()
    found.update((one.name.lower(), one.type != "Exact", one.value) for one in match.headers)
    found.update((f"?{one.name}", one.type != "Exact", one.value) for one in match.query_params)
    return tuple(sorted(found))


def are_compatible(first: Conditions, second: Conditions) -> bool:
    """False if they ask for different values of one field. An expression may take any."""
    if not (first and second):
        return True
    exact = {field: value for field, is_regex, value in first if not is_regex}
    return all(is_regex or exact.get(field, value) == value for field, is_regex, value in second)


def start_of(path: PathMatch) -> str:
    """Two paths can share a request only if the start of one begins with that of the other."""
    if path.type == "PathPrefix":
        return f"{prefix_of(path)}/"
    return path.value + _END_OF_PATH if path.type == "Exact" else regex.bounds(path.value)[0]


def shared(first: Match, second: Match) -> Match | None:
    """What both take, or None. With a regular expression it may be more than they do."""
    if not are_compatible(conditions_of(first), conditions_of(second)):
        return None
    broad, narrow = sorted((first.path, second.path), key=lambda path: len(start_of(path)))
    if not start_of(narrow).startswith(start_of(broad)):
        return None
    if broad.type == "RegularExpression" and not _may_match(broad.value, narrow):
        return None
    conditions = first.headers + second.headers, first.query_params + second.query_params
    return Match(narrow, first.method or second.method, *conditions)


def _may_match(pattern: str, path: PathMatch) -> bool:
    if path.type == "Exact":
        return regex.matches(pattern, path.value)
    start = prefix_of(path) if path.type == "PathPrefix" else start_of(path)
    return not start.isascii() or regex.may_begin_with(pattern, start)


class CoverIndex(Generic[T]):
    """Finds the matches that take every request of a given one.

    Of regular expressions, it knows that only of equal ones and of catch-alls.
    """

    def __init__(self, items: Iterable[tuple[Match, T]] = ()) -> None:
        self._prefixes: dict[str, _Node] = {}
        self._others: dict[PathMatch, _Node] = {}
        self._catch_alls: dict[str, _Node] = {}
        self._catch_all_lengths: set[int] = set()
        for match, value in items:
            self.add(match, value)

    def add(self, match: Match, value: T) -> None:
        path = match.path
        if path.type == "PathPrefix":
            node = self._prefixes.setdefault(prefix_of(path), {})
        elif path.type == "RegularExpression" and (start := _catch_all_start(path)) is not None:
            node = self._catch_alls.setdefault(start, {})
            self._catch_all_lengths.add(len(start))
        else:
            node = self._others.setdefault(path, {})
        for condition in conditions_of(match):
            node = node.setdefault(condition, {})
        node.setdefault(None, []).append(value)

    def covering(self, match: Match, has_more_segments: bool = False) -> list[list[T]]:
        """The values of alike matches come together, in the order in which they were added."""
        conditions, found = conditions_of(match), []
        waiting = [(node, 0) for node in self._on_path(match.path, has_more_segments) if node]
        while waiting:
            node, done = waiting.pop()
            if None in node:
                found.append(node[None])
            for at in range(done, len(conditions)):
                if child := node.get(conditions[at]):
                    waiting.append((child, at + 1))
        return found

    def _on_path(self, path: PathMatch, has_more_segments: bool) -> list[_Node | None]:
        is_regex = path.type == "RegularExpression"
        anchor = regex.literal_start(path.value).rpartition("/")[0] if is_regex else prefix_of(path)
        nodes = [self._prefixes.get(anchor)]
        if path.type != "PathPrefix":
            nodes.append(self._others.get(path))
        if self._catch_alls:
            if is_regex:
                start = _catch_all_start(path) or regex.literal_start(path.value)
            else:
                start = path.value if path.type == "Exact" else anchor + "/" * has_more_segments
            start = start or "/"
            lengths = (length for length in self._catch_all_lengths if length <= len(start))
            nodes += (self._catch_alls.get(start[:length]) for length in lengths)
        while anchor:
            anchor = anchor.rpartition("/")[0]
            nodes.append(self._prefixes.get(anchor))
        return nodes


def _catch_all_start(path: PathMatch) -> str | None:
    found = _CATCH_ALL.fullmatch(path.value)
    return found[1].replace("\\", "") if found else None


class PathIndex(Generic[T]):
    """Finds the paths that may share a request with a given one."""

    def __init__(self, items: Iterable[tuple[PathMatch, T]]) -> None:
        self.by_start: dict[str, list[T]] = defaultdict(list)
        for path, value in items:
            self.by_start[start_of(path)].append(value)
        self._starts = sorted(self.by_start)
        self._lengths = sorted(set(map(len, self._starts)))

    def nested(self) -> Iterator[list[str]]:
        """Each start, after those that it begins with. The list is reused."""
        chain: list[str] = []
        for start in self._starts:
            while chain and not start.startswith(chain[-1]):
                chain.pop()
            chain.append(start)
            yield chain

    def pairs(self, other: "PathIndex[U]") -> Iterator[tuple[T, U]]:
        """Ours and theirs. It goes through the smaller index, and looks up in the larger."""
        if len(other._starts) < len(self._starts):
            yield from ((ours, theirs) for theirs, ours in other.pairs(self))
            return
        for start, values in self.by_start.items():
            for related in (*other._at_or_above(start), *other._below(start)):
                yield from ((ours, one) for one in other.by_start[related] for ours in values)

    def _at_or_above(self, start: str) -> list[str]:
        lengths = self._lengths[: bisect.bisect_right(self._lengths, len(start))]
        return [start[:length] for length in lengths if start[:length] in self.by_start]

    def _below(self, start: str) -> list[str]:
        first = bisect.bisect_right(self._starts, start)
        return self._starts[first : bisect.bisect_left(self._starts, start + "\U0010ffff")]
