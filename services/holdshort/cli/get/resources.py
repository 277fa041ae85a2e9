"""`holdshort get`"""

import asyncio

from holdshort.cli.common import stored
from holdshort.cli.common.options import DocumentFormat
from holdshort.cli.common.selection import Selection
from holdshort.cli.common.snapshot import Document
from holdshort.cli.common.terminal import complain, say_columns, say_json
from holdshort.cli.common.yaml_output import say_yaml
from holdshort.contracts import tables
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.records import Accepted, Rejection
from holdshort.runtime.settings import CommonSettings

# It is not base64, so applying the output by mistake is refused and overwrites no Secret.
HIDDEN = "<hidden>"


def get(
    settings: CommonSettings, selection: Selection, output: DocumentFormat, show_secrets: bool
) -> int:
    accepted, rejections = asyncio.run(_read(settings, selection))
    missing = [key for key in selection.keys if key not in accepted]
    for key in missing:
        rejection = rejections.get(key)
        what = f"was rejected: {rejection.message}" if rejection else "does not exist"
        complain(f"{display_name(key.kind)} {key.path} {what}")

    for key in selection.keys:
        if key in accepted and (source := accepted[key].source):
            complain(f"{display_name(key.kind)} {key.path} comes from {source}")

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


def _list(accepted: dict[Key, Accepted[Document]], rejections: dict[Key, Rejection]) -> None:
    rows: list[tuple[object, ...]] = []
    for key in sorted(accepted.keys() | rejections.keys()):
        record, rejection = accepted.get(key), rejections.get(key)
        known = record or rejections[key]
        revisions = record and record.revision, rejection and rejection.revision
        rows.append((known.kind, key.path, *revisions, known.source))
    if rows:
        say_columns(("KIND", "NAME", "ACCEPTED", "REJECTED", "SOURCE"), rows, optional="SOURCE")
    else:
        complain("no resources")
