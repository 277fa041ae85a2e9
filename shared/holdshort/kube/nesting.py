"""Bounds the nesting of the API server's answers, so that one object cannot fail a whole list."""

import re

# The API server stores 10,000 levels, and Python decodes under 1,000. Intake rejects far fewer.
MAX_DEPTH = 200

_UP_TO_A_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}])')


def shallow(data: bytes) -> bytes:
    """The JSON, with null for each list or object that lies deeper than MAX_DEPTH."""
    if data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return data
    parts, depth, kept_from, at = [], 0, 0, 0
    while found := _UP_TO_A_BRACKET.match(data, at):
        at = found.end()
        if found[1] in b"[{":
            depth += 1
            if depth == MAX_DEPTH + 1:
                parts += [data[kept_from : at - 1], b"null"]
        else:
            if depth == MAX_DEPTH + 1:
                kept_from = at
            depth -= 1
    return b"".join([*parts, data[kept_from:]])
