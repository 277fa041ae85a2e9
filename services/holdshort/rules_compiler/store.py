"""Stores the compiler's outputs in an order that is safe to read at any moment."""

import asyncio
from typing import Any

from holdshort.contracts import tables
from holdshort.contracts.records import Watermark
from holdshort.rules_compiler.core.publication import WriteBatch
from holdshort.runtime.connection import Connection
from holdshort.runtime.consumer import read
from holdshort.runtime.outputs import Outputs
from holdshort.runtime.service import Runtime


class RulesStore:
    def __init__(self, runtime: Runtime) -> None:
        self.loaded = asyncio.Event()
        self._runtime = runtime
        self._rules = runtime.outputs(tables.RULES)
        self._classes = runtime.outputs(tables.PROXY_CLASSES)
        self._watermark = runtime.outputs(tables.RULES_WATERMARK)
        self._inherited = WriteBatch()
        runtime.on_connection(self._load_previous)

    async def _load_previous(self, connection: Connection) -> None:
        """An earlier run's outputs stand until the first plan replaces them, in its own order."""
        if not self.loaded.is_set():
            await self._runtime.leading()
            rules = await _adopt(connection, self._rules)
            classes = await _adopt(connection, self._classes)
            await _adopt(connection, self._watermark)
            self._inherited = WriteBatch(classes=dict.fromkeys(classes), obsolete=rules)
            self.loaded.set()

    async def write(self, plan: WriteBatch, watermark: Watermark) -> None:
        inherited, self._inherited = self._inherited, WriteBatch()
        for key, rules in plan.rules.items():
            self._rules.put(key, rules)
        await self._rules.flush()
        for proxy, proxy_class in (inherited.classes | plan.classes).items():
            if proxy_class is None:
                self._classes.delete(proxy)
            else:
                self._classes.put(proxy, proxy_class)
        await self._classes.flush()
        for key in plan.obsolete | (inherited.obsolete - plan.rules.keys()):
            self._rules.delete(key)
        await self._rules.flush()
        self._watermark.put(tables.LATEST, watermark)
        await self._watermark.flush()


async def _adopt(connection: Connection, outputs: Outputs[Any, Any]) -> set[Any]:
    stored = await read(connection, outputs.table)
    for key, value in stored.items():
        outputs.put(key, value)
    return set(stored)
