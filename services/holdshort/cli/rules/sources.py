"""Who answers: the running rules-compiler, or the same code over files."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import msgspec
import typer

from holdshort.admission.parsing import Parsed
from holdshort.admission.validation import validate
from holdshort.cli.common import files, stored
from holdshort.contracts import subjects
from holdshort.contracts.keys import CLUSTER_SCOPE, Key
from holdshort.contracts.kinds.kuma import KumaDocument
from holdshort.contracts.problems import InvalidError, Problem
from holdshort.rules_compiler.core import queries
from holdshort.rules_compiler.core.policy_index import PolicyIndex, implied_documents
from holdshort.rules_compiler.core.resources import VIEWS
from holdshort.runtime.errors import RefusedError
from holdshort.runtime.settings import CommonSettings

# From a query in JSON to its answer, or to `{"error": ...}`.
Ask = Callable[[bytes], Awaitable[dict[str, Any]]]
Answerer = contextlib.AbstractAsyncContextManager[Ask]


@contextlib.asynccontextmanager
async def live(settings: CommonSettings) -> AsyncIterator[Ask]:
    async def ask(query: bytes) -> dict[str, Any]:
        try:
            answer = await connection.request(subjects.RULES_QUERY, query)
        except RefusedError as refusal:
            return {"error": f"{refusal}; is the rules-compiler running?"}
        return msgspec.json.decode(answer, type=dict[str, Any])

    async with stored.connected(settings) as connection:
        yield ask


def from_files(paths: list[str], settings: CommonSettings, as_stored: bool) -> Answerer:
    book = read_book(paths, settings, as_stored)

    async def ask(query: bytes) -> dict[str, Any]:
        try:
            answer: dict[str, Any] = msgspec.to_builtins(queries.respond(book, query))
        except (ValueError, RecursionError) as error:
            return {"error": str(error)}
        return answer

    return contextlib.nullcontext(ask)


def read_book(paths: list[str], settings: CommonSettings, as_stored: bool) -> PolicyIndex:
    reading: files.Reading[Any]
    if as_stored:
        book, reading = PolicyIndex(None), files.read(paths, _as_stored)
        documents = [found for found in reading.found if found]
    else:
        book = PolicyIndex(settings.site, implied_documents(settings.default_gateway))
        reading = files.admit_all(paths, settings.site)
        relevant = (one for one in reading.found if one.key.kind in VIEWS)
        documents = [(one.key, msgspec.json.decode(one.document)) for one in relevant]
    if reading.mistakes:
        reading.complain()
        raise typer.Exit(1)
    for key, document in documents:
        book.put(key, document)
    return book


def _as_stored(source: Parsed, _: str) -> tuple[Key, Any] | None:
    """None for a kind that has no bearing on rules."""
    source.require_sound()
    head = validate(source, KumaDocument)
    kind = (head.kind or head.type).lower()
    if not kind:
        raise InvalidError(Problem((), "needs a type, or a kind"))
    if kind not in VIEWS:
        return None
    match source.value:
        case {"networking": dict() as network} | {"spec": {"networking": dict() as network}}:
            network.pop("outbound", None)  # no answer depends on them, and Kuma allows more there
    validate(source, VIEWS[kind])
    name = head.name if head.is_universal else head.metadata.name
    scope = CLUSTER_SCOPE if kind == "mesh" else head.namespace or head.mesh_name
    return Key(kind, scope, name), source.value
