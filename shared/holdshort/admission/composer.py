"""A YAML composer with limits: it builds documents from libyaml's events, and keeps their lines.

PyYAML's own composer has no limits, and follows YAML 1.1, in which `no` is false and `010` is 8.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml
from msgspec import Struct

from holdshort.contracts.problems import FieldPath, InvalidError, Problem

MAX_DEPTH = 64
MAX_VALUES = 2_000_000  # in one document, which may be a list of many resources
MAX_ALIASED_VALUES = 100_000  # in one file, and one more for each of its characters
MAX_PROBLEMS = 50

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")


class Node(Struct, gc=False):  # an alias names only a finished node, so there are no cycles
    """A YAML value with its line. An unquoted scalar keeps its spelling."""

    value: "dict[str, Node] | list[Node] | str | int | float | None"
    line: int
    spelling: str | None = None
    size: int = 1  # in values, with aliases expanded
    depth: int = 1

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def nearest(self, path: FieldPath) -> "Node":
        """The node at the path, or its deepest ancestor that exists."""
        node = self
        for step in path:
            match node.value, step:
                case dict() as children, str() if step in children:
                    node = children[step]
                case list() as items, int() if step < len(items):
                    node = items[step]
                case _:
                    break
        return node


@dataclass
class Parsed:
    """One document as it was read. `node` is None when it was read as JSON."""

    value: Any
    node: Node | None = field(default=None, repr=False)
    problems: tuple[Problem, ...] = ()  # faults in its syntax, such as a repeated key

    def require_sound(self) -> None:
        if self.problems:
            raise InvalidError(*self.problems)

    def line_of(self, path: FieldPath) -> int | None:
        return self.node.nearest(path).line if self.node else None

    def part(self, path: FieldPath) -> "Parsed":
        """A document inside this one."""
        value = self.value
        for step in path:
            value = value[step]
        return Parsed(value, self.node.nearest(path) if self.node else None)

    def spelling_of(self, path: FieldPath) -> str | None:
        return self.node.nearest(path).spelling if self.node else None


class Composer:
    """Composes the documents of one file or event. Past a limit, it raises InvalidError."""

    def __init__(self, characters: int) -> None:
        self.problems: list[Problem] = []  # of the document that is being composed
        self._most_aliased = MAX_ALIASED_VALUES + characters
        self._aliased = 0
        self._values = 0
        self._first_line = 1
        self._events: Iterator[yaml.Event] = iter(())
        self._anchors: dict[str | None, Node] = {}

    def documents(self, text: str, first_line: int = 1) -> Iterator[Parsed]:
        self._events, self._first_line = iter(_Loader(text).get_event, None), first_line
        self.problems = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors, self._values = {}, 0
                node = self._compose(next(self._events), ())
                problems, self.problems = tuple(self.problems), []
                if node.value is not None or problems:
                    yield Parsed(node.plain(), node, problems)

    def _compose(self, event: Any, path: FieldPath) -> Node:
        line = event.start_mark.line + self._first_line
        if len(path) >= MAX_DEPTH:
            raise too_deep(line)
        if isinstance(event, yaml.AliasEvent):
            return self._resolve(event.anchor, line, path)
        self._count(1, line)
        if event.tag not in (None, "!") and not re.search(r":(str|map|seq)$", event.tag):
            self._complain(path, "YAML tags other than !!str are not supported", line)
        if isinstance(event, yaml.ScalarEvent):
            node = _scalar(event.value, line) if event.implicit[0] else Node(event.value, line)
            node.size += len(event.value) // 100  # so that aliases cannot multiply long text
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self._compose(one, (*path, i)) for i, one in enumerate(self._until_end())]
            node = _collection(items, items, line)
        else:
            entries = self._mapping(path)
            node = _collection(entries, list(entries.values()), line)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _until_end(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, path: FieldPath) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for event in self._until_end():
            key = self._compose(event, (*path, "?"))
            name = key.value if key.spelling is None else key.spelling
            inner = (*path, name if isinstance(name, str) else "?")
            value = self._compose(next(self._events), inner)
            if not isinstance(name, str):
                message = "a key must be text; if this is a template, render it first"
                self._complain(path, message, key.line)
            elif key.spelling == "<<":
                self._merge(merged, value, path)
            elif name in own:
                message = f"is already given on line {own[name].line}; keep one, or add a ---"
                self._complain(inner, message, key.line)
            else:
                # People look for a field on the line of its key.
                size = value.size + key.size - 1
                own[name] = Node(value.value, key.line, value.spelling, size, value.depth)
        return merged | own

    def _merge(self, entries: dict[str, Node], node: Node, path: FieldPath) -> None:
        for part in node.value if isinstance(node.value, list) else [node]:
            if not isinstance(part.value, dict):
                self._complain(path, "<< takes a mapping or a list of mappings", node.line)
                return
            for name, value in part.value.items():
                entries.setdefault(name, value)

    def _resolve(self, anchor: str | None, line: int, path: FieldPath) -> Node:
        if (node := self._anchors.get(anchor)) is None:
            message = "an alias names no earlier anchor; quote text that begins with *"
            self._complain(path, message, line)
            self._count(1, line)
            return Node(None, line)
        self._aliased += node.size
        if self._aliased > self._most_aliased:
            raise _invalid(f"aliases expand to more than {self._most_aliased} values", line)
        if len(path) + node.depth > MAX_DEPTH:
            raise too_deep(line)
        self._count(node.size, line)
        return node

    def _count(self, values: int, line: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            message = f"a document holds more than {MAX_VALUES} keys and values; split it with ---"
            raise _invalid(message, line)

    def _complain(self, path: FieldPath, message: str, line: int) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(Problem(path, message, line))


def _scalar(text: str, line: int) -> Node:
    if number := _NUMBER.fullmatch(text):
        if not number.lastindex:
            return Node(int(text), line, text)
        if math.isfinite(value := float(text)):
            return Node(value, line, text)
    return Node(_WORDS.get(text.lower(), text), line, text)


def _collection(value: dict[str, Node] | list[Node], children: list[Node], line: int) -> Node:
    size = 1 + sum(child.size for child in children)
    return Node(value, line, None, size, 1 + max((child.depth for child in children), default=0))


def too_deep(line: int | None) -> InvalidError:
    return _invalid(f"nested more than {MAX_DEPTH} levels deep", line)


def _invalid(message: str, line: int | None) -> InvalidError:
    return InvalidError(Problem((), message, line))
