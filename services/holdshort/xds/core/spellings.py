"""Other spellings of a protected path, which Envoy tells apart and many backends do not."""

import re

from holdshort.contracts.kinds.httproute import PathMatch
from holdshort.xds.core.matching import prefix_of

_PARAMETERS = "(?:;[^/]*)?"
# Envoy has already decoded the escapes of letters, digits and `-._~`.
_PIECE = re.compile(r"%[0-9a-fA-F]{2}|[^-A-Za-z0-9._~]|\.")


def pattern(path: PathMatch) -> str | None:
    """Takes the path with any character escaped or not, and with `;parameters` on any segment."""
    if path.type == "Exact":
        value, rest = path.value, ""
    elif path.type == "PathPrefix" and prefix_of(path):
        value, rest = prefix_of(path), "(?:/.*)?"
    else:
        return None
    segments = (_PIECE.sub(_either_form, segment) for segment in value.split("/")[1:])
    return "".join(f"/{segment}{_PARAMETERS}" for segment in segments) + rest


def _either_form(piece: re.Match[str]) -> str:
    if piece[0] == ".":
        return r"\."
    code = int(piece[0][1:], 16) if len(piece[0]) == 3 else ord(piece[0])
    return rf"(?:\x{code:02x}|(?i:%{code:02x}))"
