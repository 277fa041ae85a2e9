"""`holdshort get`"""

import asyncio
import re
import sys
from collections.abc import Iterable
from typing import Any

import yaml

from holdshort.cli.data import stored
from holdshort.cli.data.commands import DocumentFormat
from holdshort.cli.data.selection import Selection
from holdshort.cli.data.terminal import complain, say_json, say_table
from holdshort.contracts import tables
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.records import Accepted, Rejection
from holdshort.runtime.settings import CommonSettings

Document = dict[str, Any]

# It is not base64, so applying the output by mistake is refused and overwrites no Secret.
HIDDEN = "<hidden>"


class _Dumper(yaml.SafeDumper):
    """Also quotes text that only YAML 1.2, which `apply` reads, takes for something else."""

    def analyze_scalar(self, scalar: str) -> yaml.emitter.ScalarAnalysis:
        analysis = super().analyze_scalar(scalar)
        if re.search(r"[\x85\u2028\u2029]", scalar):  # only an escape keeps these line ends
            analysis.allow_single_quoted = False
        return analysis


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"(?i)(-?[0-9.]+e[-+]?[0-9]+|true|false|null)$"), None
)


def get(
    settings: CommonSettings, selection: Selection, output: DocumentFormat, show_secrets: bool
) -> int:
    accepted, rejections = asyncio.run(_read(settings, selection))
    missing = [key for key in selection.keys if key not in accepted]
    for key in missing:
        rejection = rejections.get(key)
        what = f"was rejected: {rejection.message}" if rejection else "does not exist"
        complain(f"{display_name(key.kind)} {key.path} {what}")

    documents = [
        record.document if show_secrets else without_secrets(key, record.document)
        for key, record in sorted(accepted.items(), key=lambda item: item[0])
    ]
    if output is DocumentFormat.TEXT and not selection.keys:
        _list(accepted, rejections)
    elif output is not DocumentFormat.JSON:
        say_yaml(documents)
    elif len(selection.keys) != 1:
        say_json({"apiVersion": "v1", "kind": "List", "items": documents})
    elif documents:
        say_json(documents[0])
    return 1 if missing else 0


async def _read(
    settings: CommonSettings, selection: Selection
) -> tuple[dict[Key, Accepted[Document]], dict[Key, Rejection]]:
    async with stored.connected(settings) as connection:
        return (
            await stored.read(
                connection, tables.accepted(Document), selection.keys, selection.kind
            ),
            await stored.read(connection, tables.REJECTIONS, selection.keys, selection.kind),
        )


def without_secrets(key: Key, document: Document) -> Document:
    """Keeps a Secret's identity and the names of its values. A misspelt field may hold one too."""
    if key.kind != SECRET.token:
        return document
    names = [*(document.get("data") or ()), *(document.get("stringData") or ())]
    shown = ("apiVersion", "kind", "metadata", "type", "immutable")
    kept = {name: value for name, value in document.items() if name in shown}
    return kept | {"data": dict.fromkeys(names, HIDDEN)}


def say_yaml(documents: Iterable[Document]) -> None:
    yaml.dump_all(
        documents, sys.stdout.buffer, _Dumper, sort_keys=False, allow_unicode=True, encoding="utf-8"
    )


def _list(accepted: dict[Key, Accepted[Document]], rejections: dict[Key, Rejection]) -> None:
    rows: list[tuple[object, ...]] = [("KIND", "NAME", "ACCEPTED", "REJECTED")]
    for key in sorted(accepted.keys() | rejections.keys()):
        record, rejection = accepted.get(key), rejections.get(key)
        kind = (record or rejections[key]).kind
        rows.append((kind, key.path, record and record.revision, rejection and rejection.revision))
    if len(rows) > 1:
        say_table(rows)
    else:
        complain("no resources")
