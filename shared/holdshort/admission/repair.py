"""JSON Lines and error recovery, which files need and events do not. Line numbers are kept."""

import re

import yaml

from holdshort.admission.text import HOLDS_CONTROLS, LINE_END, respell_json, start_of_line
from holdshort.contracts.problems import Problem

# Printers of JSON indent all but the first and last line of a value.
_BETWEEN_JSON_VALUES = re.compile(r"(?<=\})([ \t\n]*+)(?<=\n)(?=\{)")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_DOCUMENT_START = re.compile(r"(?<![^\n\x85\u2028\u2029])---(?=\s|\Z)")


def separate_json_values(text: str) -> str:
    """Makes a YAML document of each value in JSON Lines, or in the output of jq."""
    parts = _BETWEEN_JSON_VALUES.split(text) if re.match(r"\s*\{", text) else [text]
    parts[::2] = map(respell_json, parts[::2])
    parts[1::2] = ("\n" * gap.count("\n") + "--- " for gap in parts[1::2])
    return "".join(parts)


def replace_controls(text: str) -> tuple[str, Problem | None]:
    """The parser reads ahead, so a control character would also hide the documents before it."""
    if (control := _CONTROL.search(text)) is None:
        return text, None
    line = 1 + len(LINE_END.findall(text, 0, control.start()))
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text), Problem((), HOLDS_CONTROLS, line)


def skip_document(text: str, error: yaml.MarkedYAMLError) -> tuple[int, str]:
    """Drops the text up to the document after the error. Returns the lines dropped and the rest."""
    column = error.problem_mark.column if error.problem_mark else 0
    found = _DOCUMENT_START.search(text, max(1, start_of_line(error, text) + column))
    start = found.start() if found else len(text)
    return len(LINE_END.findall(text, 0, start)), text[start:]
