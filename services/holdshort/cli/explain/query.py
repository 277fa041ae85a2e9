"""Asks every copy of xds about a request, and joins their answers."""

from typing import ClassVar

import msgspec

from holdshort.cli.common.queries import Query
from holdshort.cli.common.replicas import ask_every
from holdshort.contracts import subjects
from holdshort.contracts.components import Component
from holdshort.contracts.explanation import Explanation, Question
from holdshort.contracts.visibility import HIDDEN
from holdshort.runtime.connection import connect
from holdshort.runtime.errors import RefusedError, StartupError, UsageError
from holdshort.runtime.settings import CommonSettings


class Explain(Query[Explanation], frozen=True):
    operation: ClassVar = "explain"
    answer: ClassVar = Explanation

    question: Question

    async def run(self, settings: CommonSettings, namespace: str | None) -> Explanation:
        answers = [msgspec.json.decode(data) for data in await self._ask(settings, namespace)]
        if error := next((answer["error"] for answer in answers if "error" in answer), None):
            raise UsageError(error)
        each = [msgspec.convert(answer, Explanation) for answer in answers]
        # The worst that a copy of xds with proxies has to say.
        found = min(each, key=lambda one: (not one.proxies, one.ready))
        found.proxies = sorted(p for one in each for p in one.proxies if p.address != HIDDEN)
        return found

    async def _ask(self, settings: CommonSettings, namespace: str | None) -> list[bytes]:
        subject = subjects.explain_for(namespace) if namespace else subjects.EXPLAIN_QUERY
        async with connect(
            settings.nats_url, settings.prefix, "command", settings.credentials
        ) as connection:
            try:
                return await ask_every(
                    connection, Component.XDS, subject, msgspec.json.encode(self.question)
                )
            except RefusedError as error:
                raise StartupError(f"xds cannot be asked: {error}; see holdshort status") from None
