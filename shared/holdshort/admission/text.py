"""Makes YAML text of a file as people save it, line for line, and words the parser's errors."""

import codecs
import contextlib
import itertools
import re
from collections.abc import Iterator

import msgspec
import yaml

from holdshort.contracts.problems import InvalidError, Problem

_JSON_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')
_SPECIAL_IN_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# Printers of JSON indent all but the first and last line of a value.
_BETWEEN_JSON_VALUES = re.compile(r"(?<=\})([ \t\n]*+)(?<=\n)(?=\{)")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_LINE_END = re.compile(r"[\n\x85\u2028\u2029]")  # as the parser counts them
_SLASH_COMMENT = re.compile(r"^ *+//", re.MULTILINE)
_COMMA_AFTER_JSON_LINE = re.compile(r"^\{.*\},$", re.MULTILINE)
_VALUE_MARKS = (",", "[", "{", "- ", ":", ":")  # a colon brings a key and a value
_NEXT_DOCUMENT = re.compile(r"\n---\s")  # far quicker to search for than the next
_DOCUMENT_START = re.compile(r"(?<![^\n\x85\u2028\u2029])---(?=\s|\Z)")


def decode(content: bytes) -> str:
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        problem = Problem((), "not text in UTF-8 or UTF-16; save it as UTF-8", line)
        raise InvalidError(problem) from None
    # Files that were joined each bring their own byte-order mark.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def as_yaml(text: str) -> str:
    """Respells the few things in JSON and JSON Lines that a YAML parser refuses or misreads."""
    if _is_json(text):
        return _respelt(text)
    if text.lstrip().startswith("{") and _is_json(f"[{_BETWEEN_JSON_VALUES.sub(',', text)}]"):
        return _BETWEEN_JSON_VALUES.sub(r"\1--- ", _respelt(text))
    return text


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def _respelt(text: str) -> str:
    if "\\u" in text or _SPECIAL_IN_YAML.search(text):
        text = _JSON_STRING.sub(_yaml_string, text)
    return text.replace("\t", " ")


def _yaml_string(found: re.Match[str]) -> str:
    text = found[0]
    if "\\u" in text:  # YAML has no surrogate pairs, and refuses half of one by itself
        with contextlib.suppress(ValueError):
            text = msgspec.json.encode(msgspec.json.decode(text)).decode()
    return _SPECIAL_IN_YAML.sub(lambda special: f"\\u{ord(special[0]):04x}", text)


def dense_documents(text: str, most_values: int) -> Iterator[tuple[int, str]]:
    """The line and text of each document that has the punctuation for more values than that."""
    ends = (found.start() + 1 for found in _NEXT_DOCUMENT.finditer(text))
    for start, end in itertools.pairwise(itertools.chain([0], ends, [len(text)])):
        marks = (text.count(mark, start, end) for mark in _VALUE_MARKS)
        if end - start > most_values and sum(marks) > most_values:
            yield text.count("\n", 0, start) + 1, text[start:end]


def without_controls(text: str) -> tuple[str, Problem | None]:
    """The parser reads ahead, and would give up on the documents before one of them."""
    if (control := _CONTROL.search(text)) is None:
        return text, None
    line = 1 + len(_LINE_END.findall(text, 0, control.start()))
    message = "not JSON or YAML: it holds control characters; save it as UTF-8 text"
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text), Problem((), message, line)


def syntax_error(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """Its line, and what to do. It quotes nothing of the text, which may be a secret."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if re.match(r"[ -]*\t", text[_start_of(line, text) :]):
        return line, "it is indented with a tab; use spaces"
    if text.startswith("```", _start_of(line, text)):
        return line, "it is a Markdown fence; remove it"
    if _SLASH_COMMENT.search(text):
        return line, f"{error.problem}; neither has // comments, so remove them"
    if _COMMA_AFTER_JSON_LINE.search(text):
        return line, f"{error.problem}; JSON Lines has no comma at the end of a line"
    if "\N{NO-BREAK SPACE}" in text:
        return line, f"{error.problem}; if it was pasted, replace its no-break spaces"
    return line, str(error.problem)


def from_next_document(text: str, line: int) -> tuple[int, str]:
    """Drops the document with an error on that line. Returns how many lines went, and the rest."""
    found = _DOCUMENT_START.search(text, max(1, _start_of(line, text)))
    start = found.start() if found else len(text)
    return len(_LINE_END.findall(text, 0, start)), text[start:]


def _start_of(line: int, text: str) -> int:
    if line == 1:
        return 0
    end = next(itertools.islice(_LINE_END.finditer(text), line - 2, None), None)
    return end.end() if end else len(text)
