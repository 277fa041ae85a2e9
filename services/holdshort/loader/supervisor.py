"""Keeps one bundle's OPA process running, from the bundle's cached copy."""

import asyncio
import logging
import time
from typing import Protocol

from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.cache import CacheEntry
from holdshort.loader.context import BundleContext
from holdshort.loader.core.budget import Footprint
from holdshort.loader.core.failures import BundleError, as_bundle_error
from holdshort.loader.core.source import CachedBundle
from holdshort.loader.opa import OpaInstance
from holdshort.runtime.queues import back_off

log = logging.getLogger(__name__)

_STEADY_SECONDS = 60  # after this long, a crash is forgotten


class Supervised(Protocol):
    """The bundle, which owns the copy."""

    key: Key
    copy: CachedBundle | None  # the one to run; None ends the supervision

    def note_size(self, size: int) -> None:
        """Takes what a process of the copy has measured."""

    def drop_copy(self) -> None:
        """For a copy that can no longer be loaded."""


class Supervisor:
    """It has a task of its own, so no source can delay a restart."""

    def __init__(self, bundle: Supervised, entry: CacheEntry, context: BundleContext) -> None:
        self.opa: OpaInstance | None = None
        self.outage: BundleError | None = None  # why there is none
        self._bundle, self._key = bundle, bundle.key
        self._entry = entry
        self._context = context
        self._task: asyncio.Task[object] | None = None
        self._has_run = False

    def start(self) -> None:
        self._task = self._context.spawn(self._supervise())

    def replace(self, opa: OpaInstance | None) -> None:
        """The old process finishes its decisions, and a restart that is under way is cancelled."""
        if self._task:
            self._task.cancel()
        if self.opa:
            self.opa.footprint.is_serving = False
            self._context.spawn(self.opa.drain())
        self.opa, self.outage, self._task = None, None, None
        if opa:
            self._serve_with(opa)
            self.start()

    def _serve_with(self, opa: OpaInstance) -> None:
        self.opa, self.outage, self._has_run = opa, None, True
        opa.footprint.is_serving = True

    async def _supervise(self) -> None:
        crashes = 0
        while self._bundle.copy:
            if opa := self.opa:
                began = time.monotonic()
                message = f"OPA {await opa.until_broken()}, and is being restarted"
                log.warning("%s: %s", self._key.path, message)
                self.opa, self.outage = None, BundleError(Reason.ENGINE_FAILED, message)
                opa.close()
                crashes = 1 if time.monotonic() - began > _STEADY_SECONDS else crashes + 1
            else:
                await asyncio.sleep(back_off(crashes, longest=10) if crashes else 0)
                await self._restore(self._bundle.copy)
                crashes += self.opa is None
            self._context.changed(self._key)

    async def _restore(self, copy: CachedBundle) -> None:
        launcher, key, entry = self._context.launcher, self._key, self._entry
        try:
            async with launcher.restarts.slot(key.namespace):
                if not await launcher.threads.run(key.namespace, entry.is_intact, copy):
                    raise BundleError(Reason.BUNDLE_MALFORMED, "its file is missing or damaged")
                opa = await launcher.start(key, entry.files(copy), copy, self._readmit)
                self._serve_with(opa)
                self._bundle.note_size(opa.footprint.size)
        except Exception as error:
            self.outage = as_bundle_error(key, error)
            if self.outage.is_content_error:
                log.warning("%s: dropped the cached copy: %s", key.path, self.outage.message)
                self.outage = None
                self._bundle.drop_copy()

    def _readmit(self, footprint: Footprint) -> None:
        """Once it has run, its room is reserved."""
        if not self._has_run:
            self._context.launcher.budget.readmit(footprint)
