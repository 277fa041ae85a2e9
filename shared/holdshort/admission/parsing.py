"""Turns JSON or YAML text into plain values, within limits, remembering where each one stood."""

import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import yaml

from holdshort.admission.text import (
    as_yaml,
    decode,
    dense_documents,
    from_next_document,
    syntax_error,
    without_controls,
)
from holdshort.contracts.problems import FieldPath, InvalidError, Problem

MAX_DEPTH = 64
MAX_VALUES = 2_000_000  # in one document, which may be a list of many resources
MAX_ALIASED_VALUES = 100_000  # in one file, and one more for each of its characters
MAX_PROBLEMS = 50

_MAX_UNREADABLE_DOCUMENTS = 20
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")


@dataclass(slots=True)
class Node:
    """A YAML value with its line. An unquoted scalar keeps its spelling."""

    value: "dict[str, Node] | list[Node] | str | int | float | None"
    line: int
    spelling: str | None = None
    size: int = 1  # counting what its aliases stand for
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
    problems: tuple[Problem, ...] = ()  # in how it is written, such as a repeated key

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


def read_event(body: bytes) -> Parsed:
    """The one document in a change event."""
    if source := _read_plain_json(body):
        documents = list(_unpacked(source))
    else:
        documents = list(itertools.islice(read_documents(body), 2))
    for document in documents:
        document.require_sound()
    if not documents:
        raise _refusal('the event is empty; to delete, publish {"deleted": true}')
    if len(documents) > 1:
        raise _refusal("the event holds several documents; publish each on its subject")
    return documents[0]


def _read_plain_json(body: bytes) -> Parsed | None:
    """The quick way. It leaves repeated keys, of which msgspec keeps the last, to the slow one."""
    try:
        value = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None
    _check_depth(value)
    # A dropped key takes its colon with it.
    whole = msgspec.json.encode(value).count(b":") == body.count(b":")
    return Parsed(value) if whole and b"\\u003a" not in body.lower() else None


def read_documents(content: bytes) -> Iterator[Parsed]:
    """The documents in a file, with lists opened and without the empty ones.

    One that cannot be read is a Source with problems, and reading goes on with the next.
    """
    text, problem = without_controls(as_yaml(decode(content)))
    if problem:
        yield Parsed(None, problems=(problem,))
    for line, dense in dense_documents(text, MAX_VALUES):
        if _is_crowded(dense):
            yield Parsed(None, problems=_too_many(line).problems)
            return
    composer = _Composer(MAX_ALIASED_VALUES + len(text))
    first_line = 1
    for _ in range(_MAX_UNREADABLE_DOCUMENTS):
        try:
            for source in composer.documents(text, first_line):
                yield from _unpacked(source)
            return
        except InvalidError as error:  # past a limit, so the rest is not read
            yield Parsed(None, problems=error.problems)
            return
        except yaml.MarkedYAMLError as error:
            line, message = syntax_error(error, text)
        if "nesting depth" in message:  # the parser looks ahead, and met its own limit first
            message = str(_too_deep(None))
        place = first_line + line - 1
        problem = Problem((), f"not JSON or YAML (line {place}): {message}", place)
        yield Parsed(None, problems=(*composer.problems, problem))
        skipped, text = from_next_document(text, line)
        first_line += skipped


def _is_crowded(document: str) -> bool:
    """Counts without keeping anything, where composing would fill memory before it refused."""
    events, seen = iter(_Loader(document).get_event, None), Counter[type]()
    with contextlib.suppress(yaml.YAMLError):  # the composer says what is wrong
        while batch := Counter(map(type, itertools.islice(events, 10_000))):
            seen += batch
            opened = seen[yaml.SequenceStartEvent] + seen[yaml.MappingStartEvent]
            depth = opened - seen[yaml.SequenceEndEvent] - seen[yaml.MappingEndEvent]
            if depth > MAX_DEPTH or seen[yaml.DocumentStartEvent] > 1:
                break
            if opened + seen[yaml.ScalarEvent] + seen[yaml.AliasEvent] > MAX_VALUES:
                return True
    return False


def _unpacked(source: Parsed) -> Iterator[Parsed]:
    """Opens a plain list, and the `kind: List` that kubectl prints."""
    match source.value:
        case list() as items:
            path: FieldPath = ()
        case {"kind": "List", "items": list() | None as items}:
            path = ("items",)
        case _:
            yield source
            return
    if source.problems:
        yield Parsed(None, problems=source.problems)
    yield from (source.part((*path, index)) for index in range(len(items or ())))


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
    raise _too_deep(None)


class _Composer:
    """Builds documents from parser events. PyYAML's own composer has no limits, and follows
    YAML 1.1, in which `no` is false and `010` is eight."""

    def __init__(self, most_aliased: int) -> None:
        self.problems: list[Problem] = []
        self._most_aliased = most_aliased
        self._aliased = 0
        self._values = 0
        self._first_line = 1
        self._events: Iterator[yaml.Event] = iter(())
        self._anchors: dict[str | None, Node] = {}

    def documents(self, text: str, first_line: int) -> Iterator[Parsed]:
        self._events, self._first_line = yaml.parse(text, _Loader), first_line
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
            raise _too_deep(line)
        if isinstance(event, yaml.AliasEvent):
            return self._resolve(event.anchor, line, path)
        self._count(1, line)
        if event.tag not in (None, "!") and not re.search(r":(str|map|seq)$", event.tag):
            self._complain(path, "YAML tags other than !!str are not supported", line)
        if isinstance(event, yaml.ScalarEvent):
            node = _scalar(event.value, line) if event.implicit[0] else Node(event.value, line)
            node.size += len(event.value) // 100  # or aliases could multiply long text freely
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
            raise _refusal(f"aliases expand to more than {self._most_aliased} values", line)
        if len(path) + node.depth > MAX_DEPTH:
            raise _too_deep(line)
        self._count(node.size, line)
        return node

    def _count(self, values: int, line: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise _too_many(line)

    def _complain(self, path: FieldPath, message: str, line: int) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(Problem(path, message, line))


def _scalar(text: str, line: int) -> Node:
    node = Node(text, line, text)
    if text.lower() in _WORDS:
        node.value = _WORDS[text.lower()]
    elif (number := _NUMBER.fullmatch(text)) and math.isfinite(float(text)):
        node.value = float(text) if any(number.groups()) else int(text)
    return node


def _collection(value: dict[str, Node] | list[Node], children: list[Node], line: int) -> Node:
    size = 1 + sum(child.size for child in children)
    return Node(value, line, None, size, 1 + max((child.depth for child in children), default=0))


def _too_many(line: int) -> InvalidError:
    message = f"a document holds more than {MAX_VALUES} keys and values; split it with ---"
    return _refusal(message, line)


def _too_deep(line: int | None) -> InvalidError:
    return _refusal(f"nested more than {MAX_DEPTH} levels deep", line)


def _refusal(message: str, line: int | None = None) -> InvalidError:
    return InvalidError(Problem((), message, line))
