"""Keeps one bundle up to date: polls its source, and activates what has changed."""

import asyncio
import contextlib
import logging
import math
import time
from typing import NamedTuple

from msgspec.structs import replace

from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.context import BundleContext
from holdshort.loader.core.archive import OWN_PART
from holdshort.loader.core.budget import Footprint, NoRoomError
from holdshort.loader.core.decision_errors import DecisionErrors
from holdshort.loader.core.failures import BundleError, as_bundle_error
from holdshort.loader.core.source import BundleSource, CachedBundle
from holdshort.loader.core.status import BundleStatus
from holdshort.loader.opa import OpaInstance
from holdshort.loader.polls import Poll
from holdshort.loader.supervisor import Supervisor
from holdshort.loader.update import Parts, Update
from holdshort.runtime import telemetry

log = logging.getLogger(__name__)

_STEADY_SECONDS = 60  # after this long, a time-out or a shed check is forgotten
_REPORT_AGE_SECONDS = 60  # a failure's message holds the bundle's age, and polls may be far apart
_SLOW_CONTENT_SECONDS = 300  # each try at content that timed out holds up its namespace

_refreshes = telemetry.meter.create_counter(
    "holdshort.loader.refreshes", description="Polls of a bundle's source, by outcome"
)


class _RejectedContent(NamedTuple):
    """Content that is not worth giving to OPA again."""

    content: str
    error: BundleError
    until: float


class Bundle:
    """No public method waits, as each poll is a task."""

    def __init__(self, key: Key, source: BundleSource, context: BundleContext) -> None:
        self.key = key
        self.source = source
        self._context = context
        self._cache_entry = context.cache.entry(key)
        self.copy: CachedBundle | None = None
        # When each part's source last confirmed it, by the wall clock, and the earliest of those.
        self._confirmed: dict[str, float] = {}
        self._confirmed_at = 0.0
        self._max_staleness = source.max_staleness
        self._recipe = source.recipe

        self._polls = [Poll(location) for location in source.locations]
        self._updating = asyncio.Lock()
        self._activating = False
        self._rejected: dict[frozenset[str], _RejectedContent] = {}  # by the parts that were tried

        self._supervisor = Supervisor(self, self._cache_entry, context)
        self._timed_out_at = self._shed_at = -math.inf
        self._decisions = DecisionErrors()

        if (cached := self._cache_entry.read()) and cached[0].may_serve(source):
            copy, confirmed_at = cached
            self._confirm(copy, {part.name: confirmed_at for part in copy.parts})
            if copy.admitted:
                context.launcher.budget.reserve(key, copy.admitted)
            self._adopt_revision()
            self._supervisor.start()

    @property
    def opa(self) -> OpaInstance | None:
        """The instance that may decide now. None while there is none, or it is too stale."""
        is_fresh = time.time() - self._confirmed_at <= self._max_staleness
        return self._supervisor.opa if is_fresh else None

    @property
    def revision(self) -> int | None:
        """The revision that OPA runs."""
        return self.copy.revision if self.copy and self._supervisor.opa else None

    @property
    def _failure(self) -> BundleError | None:
        """An unusable Secret comes first, so that the verdict has it as its cause."""
        failures = (poll.failure for poll in self._polls if poll.failure)
        return min(failures, key=lambda one: one.reason is not Reason.SECRET_UNUSABLE, default=None)

    def status(self) -> BundleStatus:
        restoring = self.copy is not None and self._supervisor.opa is None
        return BundleStatus(
            source=self.source,
            running=self.revision,
            age=time.time() - self._confirmed_at,
            too_stale=self.opa is not self._supervisor.opa,
            activating=self._activating or restoring,
            failure=self._supervisor.outage if restoring else self._failure,
            timing_out=time.monotonic() - self._timed_out_at < _STEADY_SECONDS,
            overloaded=time.monotonic() - self._shed_at < _STEADY_SECONDS,
            decision_error=self._decisions.error,
        )

    def follow(self, source: BundleSource) -> None:
        if source == self.source:
            return
        # Applying the same document again must not restart a long download.
        is_the_same = replace(source, revision=self.source.revision) == self.source
        self.source, self._recipe, self._max_staleness = source, source.recipe, source.max_staleness
        if not is_the_same:
            self._cancel_polls()
        for poll in self._polls:
            poll.start_over()
        self._rejected.clear()
        self._adopt_revision()

    def reconcile(self) -> float:
        """Starts the polls that are due. Returns the seconds until the next reconcile."""
        now = time.monotonic()
        if now >= self._decisions.forgotten_at:
            self._decisions = DecisionErrors()
        for poll in (polls := self._polls_to_run()):
            if poll.task is None and now >= poll.due:
                poll.task = self._context.spawn(self._refresh(poll))
        waits = (
            self._confirmed_at + self._max_staleness - time.time(),
            self._timed_out_at + _STEADY_SECONDS - now,
            self._shed_at + _STEADY_SECONDS - now,
            self._decisions.forgotten_at - now,
            _REPORT_AGE_SECONDS if self._failure else math.inf,
            *(poll.due - now for poll in polls if poll.task is None),
        )
        return min(wait for wait in (*waits, math.inf) if wait > 0)

    def note_decision(self, error: str | None) -> None:
        now = time.monotonic()
        if self._decisions.note(error, now):
            self._context.changed(self.key)
        if error and self._decisions.is_worth_logging(now):
            log.warning("%s: a request was refused, as %s", self.key.path, error)

    def note_overload(self, why: str) -> None:
        self.note_decision(why)
        if time.monotonic() - self._shed_at >= _STEADY_SECONDS:
            self._context.changed(self.key)
        self._shed_at = time.monotonic()

    def note_timeout(self) -> None:
        if time.monotonic() - self._timed_out_at >= _STEADY_SECONDS:
            self._context.changed(self.key)
        self._timed_out_at = time.monotonic()

    def note_size(self, size: int) -> None:
        """A copy from an older cache has no size to reserve by until it has run."""
        if self.copy and not self.copy.admitted:
            self.copy = replace(self.copy, admitted=size)
            self._context.launcher.budget.reserve(self.key, size)

    def drop_copy(self) -> None:
        self._cancel_polls()
        self.copy = None
        self._context.launcher.budget.release(self.key)

    def close(self) -> None:
        self._cancel_polls()
        self._supervisor.replace(None)
        self._context.launcher.budget.release(self.key)
        self._cache_entry.clear()

    def _polls_to_run(self) -> list[Poll]:
        """The first poll also fetches the parts of which there is no copy."""
        first, *others = self._polls
        known = self._known_parts() if others else {}
        return [first, *(poll for poll in others if poll.location.name in known)]

    def _cancel_polls(self) -> None:
        for poll in self._polls:
            poll.cancel()
        self._polls = [Poll(location) for location in self.source.locations]
        self._activating = False

    async def _refresh(self, poll: Poll) -> None:
        began = time.monotonic()
        try:
            outcome = await self._update_part(poll)
        except Exception as error:
            failure = as_bundle_error(self.key, error)
            if not poll.repeats(failure):
                log.warning("%s: %s: %s", self.key.path, failure.reason, failure.message)
            poll.failed(failure, self.source.poll_seconds)
            outcome = failure.reason
        else:
            self._schedule(poll, began)
        _refreshes.add(1, {"outcome": outcome})
        poll.task = None
        self._context.changed(self.key)

    async def _update_part(self, poll: Poll) -> str:
        """A part is updated by itself, so that no other's source or mistake holds it up."""
        running = self._polls_to_run()
        is_first = poll is running[0]
        new = [other for other in self._polls if is_first and other not in running]
        try:
            return await self._update(poll, *new)
        except BundleError as error:
            # The new content of several parts may work only together.
            refused = [other for other in running if other is not poll and other.is_refused]
            if error.is_content_error and refused and (is_first or self._current_copy()):
                with contextlib.suppress(BundleError):
                    return await self._update(poll, *new, *refused)
            raise

    async def _update(self, own: Poll, *others: Poll) -> str:
        fetcher, source, known = self._context.fetcher, self.source, self._known_parts()
        # Only an unconditional request is sure to be answered at once, as recovery should be.
        is_urgent = source.long_poll_seconds and (own.failure or others)
        etags = {poll.location: None if is_urgent else self._etag(poll) for poll in (own, *others)}
        async with fetcher.turn(self.key.namespace, is_serving=bool(self.copy)) as fetch:
            with Update(self.key, source, self._cache_entry, fetcher) as update:
                await update.fetch(fetch, etags)
                for poll in own, *others:
                    poll.note(update.arrivals[poll.location.name].fetched)
                async with self._updating:
                    update.drop_overtaken(known, self._known_parts())
                    outcome = await self._put_into_effect(update)
                    for poll in others:
                        poll.cancel()
                        self._schedule(poll, began=0)
                    return outcome

    def _schedule(self, poll: Poll, began: float) -> None:
        is_held_open = poll.long_polls and self.source.long_poll_seconds and self._etag(poll)
        poll.succeeded(self.source.poll_seconds, began if is_held_open else None)

    async def _put_into_effect(self, update: Update) -> str:
        # While a revision cannot activate, the parts that it shares go on into the serving one.
        base = self._current_copy() if OWN_PART in update.arrivals else self.copy
        known = {part.name: part for part in base.parts} if base else self._known_parts()
        if base and not update.changes(known):
            copy = replace(base, parts=update.with_etags(known))
            self._confirm(copy, self._confirmed_by(update, known))
            self._cache_entry.write_record(copy, self._confirmed_at)
            return "Unchanged"
        names, content = frozenset(update.arrivals), update.content(known)
        if (rejected := self._rejected.get(names)) and rejected.content == content:
            if isinstance(rejected.error, NoRoomError):
                self._context.launcher.budget.admit(Footprint(self.key, rejected.error.size))
            elif time.monotonic() < rejected.until:
                raise rejected.error.detached()
        self._activating = True
        self._context.changed(self.key)
        try:
            await self._activate(update, base, known)
        except BundleError as error:
            slow = _SLOW_CONTENT_SECONDS if error.reason is Reason.ACTIVATION_TIMED_OUT else 0
            until = math.inf if error.is_content_error else time.monotonic() + slow
            self._rejected[names] = _RejectedContent(content, error.detached(), until)
            raise
        finally:
            self._activating = False
        self._rejected.clear()
        log.info("%s: activated %s", self.key.path, content[:12])
        return "Activated"

    async def _activate(self, update: Update, base: CachedBundle | None, known: Parts) -> None:
        launcher, entry = self._context.launcher, self._cache_entry
        async with launcher.activations.slot(self.key.namespace, urgent=bool(self.copy)):
            parts = await update.prepare(known, launcher)
            copy = replace(base, parts=parts) if base else CachedBundle.of(self.source, parts)
            files = entry.files(copy) | update.files
            opa = await launcher.start(self.key, files, copy, launcher.budget.admit, update.signed)
            admitted = launcher.budget.admit(opa.footprint)
            revision = self.source.revision if copy.recipe == self._recipe else copy.revision
            copy = replace(copy, revision=revision, admitted=admitted)
            confirmed = self._confirmed_by(update, known)
            try:
                entry.keep(update.files, copy, min(confirmed.values()))
            except OSError:
                opa.close()
                raise
            self._confirm(copy, confirmed)
            self._timed_out_at, self._decisions = -math.inf, DecisionErrors()
            launcher.budget.reserve(self.key, admitted)
            self._supervisor.replace(opa)

    def _confirmed_by(self, update: Update, known: Parts) -> dict[str, float]:
        earlier = {name: self._confirmed[name] for name in known}
        return earlier | dict.fromkeys(update.arrivals, time.time())

    def _confirm(self, copy: CachedBundle, confirmed: dict[str, float]) -> None:
        self.copy, self._confirmed, self._confirmed_at = copy, confirmed, min(confirmed.values())

    def _current_copy(self) -> CachedBundle | None:
        return self.copy if self.copy and self.copy.recipe == self._recipe else None

    def _known_parts(self) -> Parts:
        """Those of the serving copy that are of this source too."""
        parts = self.copy.parts if self.copy else ()
        if not self._current_copy():
            shared = set(map(self.source.recipe_of, self.source.locations[1:]))
            parts = tuple(part for part in parts if part.recipe in shared)
        return {part.name: part for part in parts}

    def _etag(self, poll: Poll) -> str | None:
        part = self._known_parts().get(poll.location.name)
        return part.etag if part else None

    def _adopt_revision(self) -> None:
        """A revision that changes nothing about the copy is in effect at once."""
        if copy := self._current_copy():
            self.copy = replace(copy, revision=self.source.revision, created=self.source.created)
            with contextlib.suppress(OSError):  # the next refresh writes it too, and reports
                self._cache_entry.write_record(self.copy, self._confirmed_at)
