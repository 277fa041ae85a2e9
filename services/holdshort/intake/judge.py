"""Decides what one change event comes to, and has the store keep that."""

import logging
import time
from collections.abc import Callable

from holdshort.admission.batches import Due
from holdshort.admission.events import is_plain_deletion, require_condition
from holdshort.admission.ownership import USER, Author, author_of, owned_by
from holdshort.contracts.health import Readiness
from holdshort.contracts.keys import Key
from holdshort.contracts.problems import InvalidError
from holdshort.contracts.reasons.intake import IntakeReason
from holdshort.contracts.records import Cause, Origin
from holdshort.intake.core.changes import Change
from holdshort.intake.core.ledger import Refusal
from holdshort.intake.core.reading import Deletion, Document, Invalid
from holdshort.intake.store import Store
from holdshort.runtime import telemetry

log = logging.getLogger(__name__)

_MAX_MESSAGE_LENGTH = 2000
_LINES_A_SECOND = 20

outcomes = telemetry.meter.create_counter(
    "holdshort.intake.events", description="Change events, by what they came to"
)


class Judge:
    """A verdict is the resource's readiness, or None where there is no room for one."""

    def __init__(self, store: Store, discard: Callable[[int], None]) -> None:
        """`discard` takes an event out of the log."""
        self._discard = discard
        self._store = store
        self._ledger = store.ledger
        # When each rejection that expires was made, the longest ago first.
        expiring = filter(self._ledger.expires, self._ledger.rejections)
        self._expiring = dict.fromkeys(expiring, time.time())
        self._logged = 0, 0  # a second, and how many rejections were logged in it

    async def judge(self, due: Due[Change], committed_at: int = 0) -> Readiness | None:
        """The event's content must have been read."""
        (key, change, refusal, abandoned), author = due, USER
        if refusal:
            self._store.note_refusal(key, change.sequence, Cause.BATCH)
            return self.refuse_unread(change, Refusal(refusal, expires=abandoned))
        content = change.content
        try:
            author = author_of(change.headers)
            if self._ledger.is_stranger(key, author):
                return self._refuse_stranger(change, author)
            if isinstance(content, Invalid):
                return self._reject(change, Refusal(content.message, change), author)
            require_condition(
                change.headers, self._ledger.active(key), isinstance(content, Deletion)
            )
        except InvalidError as error:
            return self._reject(change, Refusal(str(error), change), author)
        if isinstance(content, Deletion):
            return await self._delete(change, committed_at)
        assert isinstance(content, Document)
        if no_room := self._store.usage.refusal(key, content.use):
            standing = self._ledger.rejections.get(key)
            is_same = standing and standing.origin == author.origin
            if is_same and author.origin and author.origin.version:
                self._discard(change.sequence)  # a source's retries would crowd out the history
            else:
                self._store.note_refusal(key, change.sequence, Cause.QUOTA)
            return self._reject(
                change,
                Refusal(f"{no_room}, and apply it again", change, IntakeReason.QUOTA_EXCEEDED),
                author,
            )
        outcomes.add(1, {"outcome": "accepted"})
        await self._store.accept(key, content, change.sequence, committed_at, author)
        return self._ledger.readiness(key)

    def refuse_unread(self, change: Change, refusal: Refusal) -> Readiness | None:
        """Its content was not judged, so no version is kept, and a source publishes it again."""
        try:
            source = author_of(change.headers).source
        except InvalidError:
            source = None
        return self._reject(change, refusal, Author(Origin(source)) if source else USER)

    def expire(self, made_before: float) -> dict[Key, Readiness]:
        """Ends the rejections that time alone ends."""
        verdicts = {}
        while self._expiring:
            key, made_at = next(iter(self._expiring.items()))
            if made_at > made_before:
                break
            del self._expiring[key]
            if self._ledger.expires(key):
                verdicts[key] = self._store.expire_rejection(key)
        return verdicts

    async def _delete(self, change: Change, committed_at: int) -> Readiness | None:
        key, store, ledger = change.key, self._store, self._ledger
        outcomes.add(1, {"outcome": "deleted"})
        if not (ledger.newest(key) or store.usage.takes_tombstone(key)):
            return None
        tombstone = await store.delete(key, change.sequence, committed_at)
        return ledger.readiness(key) if key in ledger.rejections else tombstone

    def _refuse_stranger(self, change: Change, author: Author) -> Readiness | None:
        """A source's deletion is of its own copy, and so only ends the rejection of that."""
        key, ledger = change.key, self._ledger
        if author.source and is_plain_deletion(change.data, change.headers):
            if key in ledger.rejections and ledger.rejections[key].source == author.source:
                self._expiring.pop(key, None)
                return self._store.expire_rejection(key)
            return ledger.readiness(key)
        message = f"{author.source or 'a user'} may not write it: {owned_by(ledger.owner(key))}"
        refusal = Refusal(message, change, IntakeReason.OWNED_ELSEWHERE)
        return self._reject(change, refusal, author)

    def _reject(self, change: Change, refusal: Refusal, author: Author) -> Readiness | None:
        key, revision = change.key, change.sequence
        refusal = refusal._replace(message=refusal.message[:_MAX_MESSAGE_LENGTH])
        try:
            is_kept = self._store.reject(key, revision, refusal, author)
        except Exception:  # or one event would stop intake for good
            log.exception("could not read what revision %d of %s names", revision, key)
            is_kept = self._store.reject(key, revision, refusal._replace(change=None), author)
        outcomes.add(1, {"outcome": "rejected" if is_kept else "unreported"})
        self._log(f"rejected revision {revision} of {key}: {refusal.message}")
        if not is_kept:
            return None
        self._expiring.pop(key, None)
        if self._ledger.expires(key):
            self._expiring[key] = time.time()
        return self._ledger.readiness(key)

    def _log(self, line: str) -> None:
        """A flood must not push all else out of the logs."""
        second, (last, count) = int(time.monotonic()), self._logged
        self._logged = second, count + 1 if second == last else 1
        if self._logged[1] <= _LINES_A_SECOND:
            log.info("%s", line)
