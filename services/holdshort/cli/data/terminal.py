"""Printing. Whatever users wrote is shown as text, and never reaches a terminal as a command."""

import re
import sys
from collections.abc import Iterable, Sequence

import msgspec
import typer

from holdshort.contracts.health import Cause, ResourceVerdict, State
from holdshort.contracts.keys import CLUSTER_SCOPE

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_COLOURS = {State.OK: "green", State.WARN: "yellow", State.NOT_READY: "magenta", State.ERROR: "red"}


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def complain(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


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


def _coloured(value: object, text: str) -> str:
    return typer.style(text, fg=_COLOURS.get(value)) if isinstance(value, State) else text


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def title(subject: Cause | ResourceVerdict) -> str:
    """`HTTPRoute shop/orders`"""
    scope = "" if subject.namespace in (None, CLUSTER_SCOPE) else f"{subject.namespace}/"
    return f"{subject.kind} {scope}{subject.name}"


def explanation(reason: str | None, message: str | None) -> str:
    return ": ".join(part for part in (reason, message) if part)


def why(verdict: ResourceVerdict) -> str:
    """A resource's reason, and the root cause if that lies elsewhere."""
    if (cause := verdict.cause) is None:
        return explanation(verdict.reason, verdict.message)
    return (
        f"{verdict.reason}, because of {title(cause)}: {explanation(cause.reason, cause.message)}"
    )
