"""What an export records of the sources, whose resources it leaves out. Only `restore` reads it."""

import re

import msgspec
from msgspec import Struct

from holdshort.contracts.problems import InvalidError, Problem

FIELD = "holdshort.dev/export"

_COMMENT = re.compile(rb"^# %b: (.*)$" % re.escape(FIELD).encode(), re.MULTILINE)


class Manifest(Struct, frozen=True, omit_defaults=True):
    sources: tuple[str, ...] = ()
    routes: tuple[str, ...] = ()  # the keys of all, oldest first, if a source has any

    @property
    def comment(self) -> str:
        """Its form in YAML. In JSON it is a field of the List."""
        return f"# {FIELD}: {msgspec.json.encode(self).decode()}"


class _List(Struct, rename={"manifest": FIELD}):
    manifest: Manifest = Manifest()


def manifest_in(content: bytes) -> Manifest:
    """An empty one for a file that has none. Raises InvalidError."""
    try:
        if comment := _COMMENT.search(content):
            return msgspec.json.decode(comment[1], type=Manifest)
        if content.lstrip().startswith(b"{") and f'"{FIELD}"'.encode() in content:
            return msgspec.json.decode(content, type=_List).manifest
    except (ValueError, RecursionError) as error:
        raise InvalidError(Problem((), f"its {FIELD} is damaged: {error}")) from None
    return Manifest()
