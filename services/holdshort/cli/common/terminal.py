"""Printing. Whatever users wrote is shown as text, and never reaches a terminal as a command."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec
import typer

from holdshort.contracts.health import Cause, ResourceVerdict, State
from holdshort.contracts.keys import CLUSTER_SCOPE, Key
from holdshort.contracts.kinds.catalog import display_name

T = TypeVar("T")

_STARTED = time.monotonic()
_QUIET_SECONDS = 1
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_COLOURS = {State.OK: "green", State.WARN: "yellow", State.NOT_READY: "magenta", State.ERROR: "red"}


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def complain(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def counting(items: Iterable[T], what: str, done: int = 0) -> Iterator[T]:
    """Shows a running count on a terminal, once the command has taken a while."""
    is_terminal, shown = sys.stderr.isatty(), False
    try:
        for count, item in enumerate(items, done + 1):
            if is_terminal and count % 100 == 0 and time.monotonic() - _STARTED > _QUIET_SECONDS:
                print(f"\r{count} {what}", end="", file=sys.stderr, flush=True)
                shown = True
            yield item
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def say_json(value: object, indent: int = 2) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value), indent=indent) + b"\n")
    sys.stdout.buffer.flush()


def say_table(rows: Iterable[Sequence[object]]) -> None:
    """Aligns the columns, and colours each state where there is a terminal."""
    rows = list(rows)
    texts = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row, cells in zip(rows, texts, strict=True):
        padded = (
            _coloured(value, text) + " " * (width - len(text))
            for value, text, width in zip(row, cells, widths, strict=True)
        )
        typer.echo("  ".join(padded).rstrip())


def say_columns(headings: Sequence[str], rows: Sequence[Sequence[object]], optional: str) -> None:
    """A table whose `optional` column is left out while it is empty."""
    index, table = headings.index(optional), [headings, *rows]
    is_used = any(row[index] for row in rows)
    say_table(table if is_used else ((*row[:index], *row[index + 1 :]) for row in table))


def _coloured(value: object, text: str) -> str:
    if not isinstance(value, State) or os.environ.get("NO_COLOR"):
        return text
    return typer.style(text, fg=_COLOURS.get(value))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    """`a, b, c and 2 more`"""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def resource_name(key: Key, kind_name: str | None = None) -> str:
    return f"{display_name(key.kind, kind_name)} {key.path}"


def title(subject: Cause | ResourceVerdict) -> str:
    """`HTTPRoute shop/orders`"""
    scope = "" if subject.namespace in (None, CLUSTER_SCOPE) else f"{subject.namespace}/"
    kind = f"{subject.kind}.{subject.group}" if subject.group else display_name(subject.kind)
    return f"{kind} {scope}{subject.name}"


def explanation(reason: str | None, message: str | None) -> str:
    return ": ".join(part for part in (reason, message) if part)


def why(verdict: ResourceVerdict) -> str:
    """A resource's reason, and the root cause if that lies elsewhere."""
    if (cause := verdict.cause) is None:
        return explanation(verdict.reason, verdict.message)
    return (
        f"{verdict.reason}, because of {title(cause)}: {explanation(cause.reason, cause.message)}"
    )


def route_name(kind: str | None, path: str) -> str:
    """Routes of two kinds may share a name, so all but the usual kind are spelt out."""
    return path if kind in (None, "HTTPRoute") else f"{kind} {path}"
