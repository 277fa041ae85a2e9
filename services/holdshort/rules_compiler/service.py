"""Wires the rules-compiler: keeps the policy index current, publishes rules, answers queries."""

import asyncio
import contextlib
import time
from typing import Any

from holdshort.contracts import subjects, tables
from holdshort.contracts.components import Component
from holdshort.contracts.health import Report
from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.contracts.records import Accepted, Acknowledged, Connected, Watermark
from holdshort.rules_compiler.core import queries
from holdshort.rules_compiler.core.compiler import Compiler
from holdshort.rules_compiler.core.proxies import ConnectedProxies
from holdshort.rules_compiler.core.publication import WriteBatch
from holdshort.rules_compiler.core.resources import VIEWS
from holdshort.rules_compiler.settings import Settings
from holdshort.rules_compiler.store import RulesStore
from holdshort.runtime import telemetry
from holdshort.runtime.feed import Change
from holdshort.runtime.service import Runtime

_LONGEST_SLEEP_SECONDS = 60
_UNTRACED = contextlib.nullcontext()


class RulesCompiler:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._runtime = runtime
        self._compiler = Compiler(
            settings.admission, settings.default_gateway, settings.quota_rule_cost
        )
        self._proxies = ConnectedProxies()
        self._store = RulesStore(runtime)
        self._watermark = Watermark(0)
        self._woken = asyncio.Event()
        self._trace: telemetry.Trace = None
        for kind in VIEWS:
            runtime.follow(tables.accepted(dict[str, Any]).under(kind), self._on_document)
        runtime.follow(tables.RULES_MARK, self._on_watermark)
        runtime.follow(tables.CONNECTED, self._on_connection)
        runtime.follow(tables.ACKNOWLEDGED, self._on_acknowledgement)
        runtime.follow(tables.OWN_REPORTS.under(Component.XDS), self._on_report)
        runtime.answer_quotas(self._compiler.quota.uses)
        runtime.answer(
            subjects.RULES_QUERY,
            lambda request: queries.respond(self._compiler.index, request.data),
        )

    async def start(self) -> None:
        await self._runtime.load()
        await self._store.loaded.wait()
        plan, watermark = self._reconcile(), self._watermark
        await self._runtime.start()
        await self._store.write(plan, watermark)

    async def keep_current(self) -> None:
        while True:
            due = min(self._proxies.next_deadline, self._compiler.throttle.next_release)
            timeout_seconds = min(due - time.monotonic(), _LONGEST_SLEEP_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    await self._woken.wait()
            await self._runtime.caught_up()
            with telemetry.span("compile", self._trace, "rules") if self._trace else _UNTRACED:
                await self._store.write(self._reconcile(), self._watermark)

    def _reconcile(self) -> WriteBatch:
        self._woken.clear()
        self._trace = None
        self._proxies.expire(time.monotonic())
        for dataplane, is_connected in self._proxies.take_connections().items():
            self._compiler.set_connected(dataplane, is_connected)
        plan = self._compiler.plan(time.monotonic())
        for key, readiness in self._compiler.readiness(self._proxies.acknowledged()):
            if readiness is None:
                self._runtime.clear_readiness(key)
            else:
                self._runtime.set_readiness(key, readiness)
        return plan

    def _on_document(self, change: Change[Key, Accepted[dict[str, Any]]]) -> None:
        if change.value is not None:
            self._compiler.accept(change.key, change.value)
        else:
            # A tombstone's own mark is still to come. An absence shows only after a whole replay.
            is_tombstone = change.stored_at > 0
            self._compiler.delete(change.key, self._watermark.revision + is_tombstone)
        self._trace = telemetry.current_trace() or self._trace
        self._woken.set()

    def _on_watermark(self, change: Change[str, Watermark]) -> None:
        self._watermark = change.value or Watermark(0)
        self._woken.set()

    def _on_connection(self, change: Change[ReportKey, Connected]) -> None:
        self._proxies.set_connected(change.key, change.value is not None)
        self._woken.set()

    def _on_acknowledgement(self, change: Change[ReportKey, Acknowledged]) -> None:
        self._proxies.set_acknowledged(change.key.instance, change.value)
        self._woken.set()

    def _on_report(self, change: Change[Instance, Report]) -> None:
        if change.value and self._proxies.on_heartbeat(change.key, change.value, time.monotonic()):
            self._woken.set()


async def run(runtime: Runtime, settings: Settings) -> None:
    runtime.use_lease()
    compiler = RulesCompiler(runtime, settings)
    await compiler.start()
    runtime.spawn(compiler.keep_current())
    await runtime.serve()
