"""A bundle's own `system.log.mask` and `system.log.drop`, applied as OPA applies them."""

from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import quote, unquote

import msgspec
from msgspec import Struct


class Mask(Struct, frozen=True):
    op: Literal["remove", "upsert"]
    path: str
    value: Any = None


class _Masks(Struct):
    result: list[str | Mask] = []


class _Drop(Struct):
    result: bool = False


def read_drop(answer: bytes) -> bool:
    """Raises ValueError."""
    return msgspec.json.decode(answer, type=_Drop).result


def read_masks(answer: bytes) -> list[Mask]:
    """Raises ValueError. A mask that is not understood may be meant for anything."""
    given = msgspec.json.decode(answer, type=_Masks).result
    masks = [Mask("remove", one) if isinstance(one, str) else one for one in given]
    for mask in masks:
        if mask.path.split("/")[:2] not in (
            ["", "input"],
            ["", "result"],
            ["", "nd_builtin_cache"],
        ):
            raise ValueError("a mask's path must begin with /input or /result")
    return masks


def apply(masks: list[Mask], event: dict[str, Any]) -> Iterator[Mask]:
    """Changes the event in place, and yields each mask that found its place."""
    for mask in masks:
        steps = mask.path.split("/")[1:]
        if steps[0] in event and _apply(mask, event, steps):
            yield mask


def _apply(mask: Mask, node: Any, steps: list[str]) -> bool:
    step, *rest = steps
    key: str | int
    if isinstance(node, dict):
        key = _key(node, step)
        if key not in node and mask.op == "remove":
            return False
        node.setdefault(key, {})
    elif isinstance(node, list) and step.isascii() and step.isdigit() and int(step) < len(node):
        key = int(step)
    else:
        return False
    if rest:
        return _apply(mask, node[key], rest)
    if mask.op == "remove":
        del node[key]
    else:
        node[key] = mask.value
    return True


def _key(node: dict[str, Any], step: str) -> str:
    """OPA's manual speaks of JSON pointers, and its code escapes steps as in a URL."""
    spellings = step, step.replace("~1", "/").replace("~0", "~"), unquote(step), quote(step)
    return next((key for key in spellings if key in node), step)
