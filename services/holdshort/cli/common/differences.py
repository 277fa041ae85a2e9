"""Where two plain values differ."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from holdshort.cli.common.snapshot import same
from holdshort.contracts.problems import FieldPath, Problem


class Difference(Struct, frozen=True):
    field: str
    before: Any
    after: Any


def differences(before: Any, after: Any, path: FieldPath = ()) -> Iterator[Difference]:
    sides = [side for side in (before, after) if side is not None]
    if any(sides) and all(isinstance(side, dict) for side in sides):
        before, after = before or {}, after or {}
        for name in before | after:
            yield from differences(before.get(name), after.get(name), (*path, name))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(*pair, (*path, index))
    elif not same(before, after):
        yield Difference(Problem(path, "").field, before, after)
