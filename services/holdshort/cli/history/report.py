"""Prints a resource's past revisions, or the document of one."""

import asyncio
from collections.abc import Iterator

from holdshort.cli.common import queries
from holdshort.cli.common.differences import differences
from holdshort.cli.common.options import Format
from holdshort.cli.common.revisions import (
    RETENTION,
    History,
    Revision,
    document_of,
    is_put_into_effect,
)
from holdshort.cli.common.snapshot import Document
from holdshort.cli.common.terminal import complain, resource_name, say_columns, say_json, some_of
from holdshort.cli.common.yaml_output import say_yaml
from holdshort.contracts.keys import Key
from holdshort.runtime.settings import CommonSettings


def history(settings: CommonSettings, key: Key, number: int | None, output: Format) -> int:
    revisions = asyncio.run(queries.ask(settings, History(key)))
    if not revisions:
        complain(f"{resource_name(key)} has no history; {RETENTION}")
        return 1
    if number is not None:
        if (document := document_of(key, revisions, number)) is None:
            return 1
        if output is Format.JSON:
            say_json(document)
        else:
            say_yaml([document])
    elif output is Format.JSON:
        say_json({"revisions": revisions})
    else:
        heading = "REVISION", "AT", "OUTCOME", "WORKED", "SOURCE", "WHAT"
        say_columns(heading, list(_rows(revisions, is_put_into_effect(key))), optional="SOURCE")
    return 0


def _rows(revisions: list[Revision], can_work: bool) -> Iterator[tuple[object, ...]]:
    before: Document | None = None
    for one in revisions:
        what = one.message or ""
        if one.document and before:
            what = some_of([d.field for d in differences(before, one.document)]) or "no change"
        if one.outcome != "rejected":
            before = one.document
        worked = ("yes" if one.worked else "no") if can_work and one.document else None
        outcome = "current" if one.current else one.outcome
        yield one.revision, one.at, outcome, worked, one.source, what
