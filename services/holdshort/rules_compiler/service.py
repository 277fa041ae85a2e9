"""Keeps the rule book current, publishes what xds needs of it, and answers questions about it."""

import asyncio
from typing import Any

import msgspec

from holdshort.contracts import subjects, tables
from holdshort.contracts.keys import Key
from holdshort.contracts.records import Accepted, Acknowledged, Mark
from holdshort.rules_compiler.core import queries
from holdshort.rules_compiler.core.compiler import Compiler
from holdshort.rules_compiler.core.publication import Plan
from holdshort.rules_compiler.core.resources import VIEWS
from holdshort.rules_compiler.settings import Settings
from holdshort.rules_compiler.store import Store
from holdshort.runtime import telemetry
from holdshort.runtime.connection import Message
from holdshort.runtime.feed import Change
from holdshort.runtime.service import Runtime


class RulesCompiler:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._runtime = runtime
        self._compiler = Compiler(settings.site, settings.default_gateway)
        self._store = Store(runtime)
        self._woken = asyncio.Event()
        self._trace: telemetry.Trace = None
        self._stored = Mark(0)
        for kind in VIEWS:
            runtime.follow(tables.accepted(dict[str, Any]).under(kind), self._accept)
        self._marks = runtime.view(tables.RULES_MARK, self._wake)
        runtime.answer(subjects.query("rules"), self._answer)

    async def start(self) -> None:
        await self._runtime.load()
        await self._store.recalled.wait()
        plan, mark = self._decide()
        await self._runtime.start()
        await self._store.carry_out(plan, mark)
        self._stored = mark
        self._judge()

    async def keep_current(self) -> None:
        while True:
            await self._woken.wait()
            await self._runtime.caught_up()
            with telemetry.span("compile", self._trace, "rules"):
                plan, mark = self._decide()
                await self._store.carry_out(plan, mark)
                self._stored = mark
                self._judge()

    def _decide(self) -> tuple[Plan, Mark]:
        self._woken.clear()
        self._trace = None
        plan = self._compiler.plan()
        self._judge()
        return plan, self._marks.get(tables.LATEST, Mark(0))

    def _judge(self) -> None:
        for key, readiness in self._compiler.judge([Acknowledged(self._stored.revision)]):
            if readiness is None:
                self._runtime.retract(key)
            else:
                self._runtime.vouch(key, readiness)

    def _accept(self, change: Change[Key, Accepted[dict[str, Any]]]) -> None:
        self._compiler.accept(change.key, change.value)
        self._wake()

    def _wake(self, _: object = None) -> None:
        self._trace = telemetry.current_trace() or self._trace
        self._woken.set()

    def _answer(self, request: Message) -> object:
        query = msgspec.json.decode(request.data, type=queries.Query)
        return queries.answer(self._compiler.book, query)


async def run(runtime: Runtime, settings: Settings) -> None:
    compiler = RulesCompiler(runtime, settings)
    await compiler.start()
    runtime.spawn(compiler.keep_current())
    await runtime.serve()
