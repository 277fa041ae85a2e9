"""Turns JSON or YAML text into plain values, within limits, remembering where each one stood."""

import codecs
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import yaml

from holdshort.contracts.problems import FieldPath, InvalidError, Problem

MAX_DEPTH = 64
MAX_ALIASED_VALUES = 100_000

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_SPECIAL_IN_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")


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
class Source:
    """One document as it was read. `node` is None when it was read as JSON."""

    value: Any
    node: Node | None = field(default=None, repr=False)

    def line_of(self, path: FieldPath) -> int | None:
        return self.node.nearest(path).line if self.node else None

    def part(self, path: FieldPath) -> "Source":
        """A document inside this one."""
        value = self.value
        for step in path:
            value = value[step]
        return Source(value, self.node.nearest(path) if self.node else None)

    def spelling_of(self, path: FieldPath) -> str | None:
        return self.node.nearest(path).spelling if self.node else None


def read_event(body: bytes) -> Source:
    """The one document in a change event."""
    try:
        value = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        documents = list(read_documents(body))
    else:
        _check_depth(value)
        return Source(value)
    if not documents:
        raise _refusal('the event is empty; to delete, publish {"deleted": true}')
    if len(documents) > 1:
        raise _refusal(f"the event holds {len(documents)} documents; publish each on its subject")
    return documents[0]


def read_documents(content: bytes) -> Iterator[Source]:
    """The documents in a file, without the empty ones. JSON is read as the YAML that it is."""
    try:
        events = yaml.parse(_as_yaml(_decode(content)), _Loader)
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = _Composer(events).compose(next(events), 1)
                if node.value is not None:
                    yield Source(node.plain(), node)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        where = f" (line {line})" if line else ""
        raise _refusal(f"not JSON or YAML{where}: {error.problem}", line) from None
    except yaml.YAMLError:
        raise _refusal("not JSON or YAML: it holds control characters") from None


def _decode(content: bytes) -> str:
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise _refusal("not text in UTF-8 or UTF-16; save it as UTF-8", line) from None


def _as_yaml(text: str) -> str:
    """Respells, line for line, the few things in JSON that a YAML parser refuses or misreads."""
    try:
        msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
    return _JSON_STRING.sub(_yaml_string, text).replace("\t", " ")


def _yaml_string(found: re.Match[str]) -> str:
    text = found[0]
    if "\\u" in text:  # YAML has no surrogate pairs
        text = msgspec.json.encode(msgspec.json.decode(text)).decode()
    return _SPECIAL_IN_YAML.sub(lambda special: f"\\u{ord(special[0]):04x}", text)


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
    """Builds one document from parser events. PyYAML's own composer has no limits, and follows
    YAML 1.1, in which `no` is false and `010` is eight."""

    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str | None, Node] = {}
        self._aliased = 0

    def compose(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if depth > MAX_DEPTH:
            raise _too_deep(line)
        if isinstance(event, yaml.AliasEvent):
            return self._resolve(event.anchor, line, depth)
        if event.tag not in (None, "!") and not re.search(r":(str|map|seq)$", event.tag):
            raise _refusal("YAML tags other than !!str are not supported", line)
        if isinstance(event, yaml.ScalarEvent):
            node = _scalar(event.value, line) if event.implicit[0] else Node(event.value, line)
            node.size += len(event.value) // 100  # or aliases could multiply long text freely
        elif isinstance(event, yaml.SequenceStartEvent):
            items = list(self._children(depth))
            node = _collection(items, items, line)
        else:
            entries = self._mapping(depth)
            node = _collection(entries, list(entries.values()), line)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self.compose(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        children = self._children(depth)
        for key, value in zip(children, children, strict=True):
            name = key.value if key.spelling is None else key.spelling
            if not isinstance(name, str):
                raise _refusal("a key must be text", key.line)
            if key.spelling == "<<":
                merged = _entries_to_merge(value) | merged
            elif name in own:
                message = f"the key {name[:80]!r} is already given on line {own[name].line}"
                raise _refusal(message, key.line)
            else:
                # People look for a field on the line of its key.
                size = value.size + key.size - 1
                own[name] = Node(value.value, key.line, value.spelling, size, value.depth)
        return merged | own

    def _resolve(self, anchor: str | None, line: int, depth: int) -> Node:
        if (node := self._anchors.get(anchor)) is None:
            raise _refusal("an alias names no earlier anchor; quote text that begins with *", line)
        self._aliased += node.size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _refusal(f"aliases expand to more than {MAX_ALIASED_VALUES} values", line)
        if depth + node.depth - 1 > MAX_DEPTH:
            raise _too_deep(line)
        return node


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


def _entries_to_merge(node: Node) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    for part in node.value if isinstance(node.value, list) else [node]:
        if not isinstance(part.value, dict):
            raise _refusal("<< takes a mapping or a list of mappings", node.line)
        entries = part.value | entries
    return entries


def _too_deep(line: int | None) -> InvalidError:
    return _refusal(f"nested more than {MAX_DEPTH} levels deep", line)


def _refusal(message: str, line: int | None = None) -> InvalidError:
    return InvalidError(Problem((), message, line))
