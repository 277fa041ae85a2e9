"""One bundle that is in use: its last good copy, the OPA process that runs it, and its updates."""

import asyncio
import contextlib
import logging
import math
import os
import random
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.cache import Cache, digest_of
from holdshort.loader.core import archive
from holdshort.loader.core.failures import MIB, BundleError
from holdshort.loader.core.source import Copy, Source
from holdshort.loader.core.status import Standing
from holdshort.loader.opa import Engine, Engines
from holdshort.loader.settings import Settings
from holdshort.loader.sources import Sources
from holdshort.runtime import telemetry
from holdshort.runtime.queues import back_off

log = logging.getLogger(__name__)

_SHORTEST_LONG_POLL_SECONDS = 1  # keeps a server that does not wait from being hammered
_STEADY_SECONDS = 60  # after this long, a crash or a timed-out decision is forgotten
_AGE_RETOLD_SECONDS = 60  # a failure's message holds the bundle's age, and polls may be far apart
_SLOW_CONTENT_SECONDS = 300  # each try at content that timed out holds up all other activations

_refreshes = telemetry.meter.create_counter(
    "holdshort.loader.refreshes", description="Looks at a bundle's source, by what they came to"
)


@dataclass(frozen=True)
class Workshop:
    """What all bundles share."""

    settings: Settings
    sources: Sources
    cache: Cache
    engines: Engines
    spawn: Callable[[Coroutine[Any, Any, object]], asyncio.Task[object]]
    changed: Callable[[Key], None]


class _Refusal(NamedTuple):
    """Content that is not worth giving to OPA again."""

    digest: str
    error: BundleError
    until: float


class Bundle:
    """No method waits. Slow work runs in two tasks, so a hanging source cannot delay a restart."""

    def __init__(self, key: Key, source: Source, workshop: Workshop) -> None:
        self.key = key
        self.source = source
        self._shop = workshop
        self._shelf = workshop.cache.shelf(key)
        self._copy: Copy | None = None
        self._confirmed_at = 0.0  # by the wall clock, as it outlives the process
        self._max_staleness = source.max_staleness
        self._engine: Engine | None = None
        self._swapping = asyncio.Lock()

        self._refresher: asyncio.Task[object] | None = None
        self._refresh_at = 0.0
        self._activating = False
        self._long_polls = False
        self._failure: BundleError | None = None
        self._failures = 0
        self._refused: _Refusal | None = None

        self._keeper: asyncio.Task[object] | None = None
        self._outage: BundleError | None = None
        self._timed_out_at = -math.inf

        if (cached := self._shelf.read()) and cached[0].may_serve(source):
            self._copy, self._confirmed_at = cached
            self._adopt_revision()
            self._keeper = workshop.spawn(self._keep_running())

    @property
    def engine(self) -> Engine | None:
        """Who answers now, if anyone may."""
        return self._engine if time.time() - self._confirmed_at <= self._max_staleness else None

    @property
    def revision(self) -> int | None:
        """The revision that OPA runs."""
        return self._copy.revision if self._copy and self._engine else None

    def standing(self) -> Standing:
        restoring = self._copy is not None and self._engine is None
        return Standing(
            source=self.source,
            running=self.revision,
            age=time.time() - self._confirmed_at,
            too_stale=self.engine is not self._engine,
            activating=self._activating or restoring,
            failure=self._outage if restoring else self._failure,
            timing_out=time.monotonic() - self._timed_out_at < _STEADY_SECONDS,
        )

    def follow(self, source: Source) -> None:
        if source == self.source:
            return
        # Applying the same document again must not restart a long download.
        if replace(source, revision=self.source.revision) != self.source:
            self._cancel_refresh()
            self._failure, self._long_polls = None, False
        self.source, self._max_staleness = source, source.max_staleness
        self._refresh_at, self._failures, self._refused = 0, 0, None
        self._adopt_revision()

    def tend(self) -> float:
        """Starts a refresh if one is due. Returns the seconds until it needs tending again."""
        now = time.monotonic()
        if self._refresher is None and now >= self._refresh_at:
            self._refresher = self._shop.spawn(self._refresh())
        waits = (
            self._confirmed_at + self._max_staleness - time.time(),
            self._timed_out_at + _STEADY_SECONDS - now,
            _AGE_RETOLD_SECONDS if self._failure else math.inf,
            math.inf if self._refresher else self._refresh_at - now,
        )
        return min(wait for wait in (*waits, math.inf) if wait > 0)

    def note_timeout(self) -> None:
        if time.monotonic() - self._timed_out_at >= _STEADY_SECONDS:
            self._shop.changed(self.key)
        self._timed_out_at = time.monotonic()

    def close(self) -> None:
        self._cancel_refresh()
        self._replace_engine(None)
        self._shelf.clear()

    # Updating

    def _cancel_refresh(self) -> None:
        if self._refresher:
            self._refresher.cancel()
        self._refresher, self._activating = None, False

    async def _refresh(self) -> None:
        began, poll = time.monotonic(), self.source.poll_seconds
        try:
            outcome = await self._update()
        except Exception as error:
            failure = _explain(self.key, error)
            if self._failure is None or failure.message != self._failure.message:
                log.warning("%s: %s: %s", self.key.path, failure.reason, failure.message)
            self._failure, outcome = failure, failure.reason
            self._failures += 1
            may_pass = failure.transient or failure.reason is Reason.OVER_BUDGET
            pause = back_off(self._failures, 0.25, min(poll, 30)) if may_pass else _jittered(poll)
        else:
            self._failure, self._failures, pause = None, 0, _jittered(poll)
            if self._long_polls and self.source.long_poll_seconds and self._etag():
                pause = began + _SHORTEST_LONG_POLL_SECONDS - time.monotonic()
        _refreshes.add(1, {"outcome": outcome})
        self._refresher, self._activating = None, False
        self._refresh_at = time.monotonic() + pause
        self._shop.changed(self.key)

    async def _update(self) -> str:
        self.source.signing_key()  # fails before the download if the key is missing
        with self._shelf.scratch() as (path, file):
            # Only an unconditional request is sure to be answered at once, as recovery should be.
            etag = None if self._failure and self.source.long_poll_seconds else self._etag()
            fetched = await self._shop.sources.fetch(self.source, etag, file)
            file.flush()
            self._long_polls = fetched.long_polls or (self._long_polls and not fetched.changed)
            digest = await asyncio.to_thread(digest_of, path) if fetched.changed else None
            if (copy := self._current_copy()) and digest in (None, copy.digest):
                self._copy, self._confirmed_at = replace(copy, etag=fetched.etag), time.time()
                self._shelf.note(self._copy, self._confirmed_at)
                return "Unchanged"
            assert digest is not None  # an ETag was sent only for a current copy
            refused = self._refused
            if refused and refused.digest == digest and time.monotonic() < refused.until:
                raise refused.error.detached()
            try:
                await self._activate(path, digest, fetched.etag)
            except BundleError as error:
                slow = _SLOW_CONTENT_SECONDS if error.reason is Reason.ACTIVATION_TIMED_OUT else 0
                until = math.inf if error.in_the_content else time.monotonic() + slow
                self._refused = _Refusal(digest, error.detached(), until)
                raise
            return "Activated"

    async def _activate(self, path: Path, digest: str, etag: str | None) -> None:
        self._activating = True
        self._shop.changed(self.key)
        source, spec, engines = self.source, self.source.spec, self._shop.engines
        key = source.signing_key()
        signed = (spec.verification, key) if spec.verification and key else None
        async with self._swapping, engines.turn:
            limit = self._shop.settings.max_unpacked_mib * MIB
            memory = await asyncio.to_thread(_measure_and_sync, path, limit)
            copy = Copy.of(source, digest, etag, memory)
            engine = await engines.start(path, copy, signed)
            copy = replace(copy, revision=self.source.revision)
            try:
                self._shelf.keep(path, copy, time.time())
            except OSError:
                engine.close()
                raise
            self._copy, self._confirmed_at, self._timed_out_at = copy, time.time(), -math.inf
            self._replace_engine(engine)
        log.info("%s: activated %s", self.key.path, digest[:12])

    def _current_copy(self) -> Copy | None:
        return self._copy if self._copy and self._copy.recipe == self.source.recipe else None

    def _etag(self) -> str | None:
        copy = self._current_copy()
        return copy.etag if copy else None

    def _adopt_revision(self) -> None:
        """A revision that changes nothing about the copy is in effect at once."""
        if copy := self._current_copy():
            self._copy = replace(copy, revision=self.source.revision, created=self.source.created)
            with contextlib.suppress(OSError):  # the next refresh writes it too, and reports
                self._shelf.note(self._copy, self._confirmed_at)

    # Running

    def _replace_engine(self, engine: Engine | None) -> None:
        if self._keeper:
            self._keeper.cancel()
        if self._engine:
            self._shop.spawn(self._engine.drain())
        self._engine, self._outage = engine, None
        self._keeper = self._shop.spawn(self._keep_running()) if engine else None

    async def _keep_running(self) -> None:
        """Starts OPA from the cached copy whenever none runs."""
        crashes = 0
        while self._copy:
            if engine := self._engine:
                began = time.monotonic()
                message = f"OPA {await engine.until_broken()}, and is being restarted"
                log.warning("%s: %s", self.key.path, message)
                self._engine, self._outage = None, BundleError(Reason.ENGINE_FAILED, message)
                engine.close()
                crashes = 1 if time.monotonic() - began > _STEADY_SECONDS else crashes + 1
            else:
                await asyncio.sleep(back_off(crashes, longest=10) if crashes else 0)
                await self._restore(self._copy)
                crashes += self._engine is None
            self._shop.changed(self.key)

    async def _restore(self, copy: Copy) -> None:
        try:
            async with self._swapping, self._shop.engines.turn:
                if not await asyncio.to_thread(self._shelf.is_intact, copy):
                    raise BundleError(Reason.BUNDLE_MALFORMED, "its file is missing or damaged")
                self._engine = await self._shop.engines.start(self._shelf.file(copy), copy)
                self._outage = None
        except Exception as error:
            self._outage = _explain(self.key, error)
            if self._outage.in_the_content:
                log.warning("%s: dropped the cached copy: %s", self.key.path, self._outage.message)
                self._cancel_refresh()
                self._copy, self._outage, self._refresh_at = None, None, 0


def _jittered(seconds: float) -> float:
    return seconds * random.uniform(0.8, 1)


def _measure_and_sync(path: Path, max_unpacked: int) -> int:
    with path.open("rb") as file:
        memory = archive.memory_needed(file, max_unpacked)
        os.fsync(file.fileno())
    return memory


def _explain(key: Key, error: Exception) -> BundleError:
    if isinstance(error, BundleError):
        return error.detached()
    if isinstance(error, OSError):
        return BundleError(Reason.CACHE_FAILED, f"cannot write to --cache-dir: {error.strerror}")
    log.error("%s: unexpected failure", key.path, exc_info=error)
    return BundleError(Reason.ENGINE_FAILED, "the loader failed on this bundle; see its log")
