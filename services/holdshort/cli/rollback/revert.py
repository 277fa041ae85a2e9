"""Picks a past revision, and publishes its document again."""

import asyncio

from holdshort.admission.composer import Parsed
from holdshort.admission.documents import admit
from holdshort.cli.common import ownership, queries, writes
from holdshort.cli.common.revisions import (
    RETENTION,
    History,
    Revision,
    document_of,
    is_put_into_effect,
)
from holdshort.cli.common.snapshot import same
from holdshort.cli.common.terminal import complain, resource_name
from holdshort.contracts.keys import Key
from holdshort.contracts.problems import InvalidError
from holdshort.runtime.errors import UsageError
from holdshort.runtime.settings import CommonSettings


def rollback(
    settings: CommonSettings, key: Key, to: int | None, last_working: bool, options: writes.Options
) -> int:
    if to and last_working:
        raise UsageError("give --to or --last-working, not both")
    if last_working and not is_put_into_effect(key):
        raise UsageError(f"{resource_name(key)} only takes effect through routes; use --to")
    revisions = asyncio.run(queries.ask(settings, History(key)))
    if owner := next((one.source for one in revisions if one.current), None):
        ownership.refuse({key: owner})
        return 1
    own = [one for one in revisions if not one.source]
    if (to := to or _previous(own, last_working)) is None:
        which = " that worked" if last_working else ""
        complain(f"{resource_name(key)} has no earlier revision{which}; {RETENTION}")
        return 1
    if (document := document_of(key, revisions, to)) is None:
        return 1
    try:
        admitted = admit(Parsed(document), settings.admission, key)
    except InvalidError as error:
        complain(f"revision {to} is no longer valid: {error}")
        return 1
    complain(f"going back to revision {to}")
    return asyncio.run(writes.write(settings, [admitted], options))


def _previous(revisions: list[Revision], working: bool) -> int | None:
    """Undoes the newest event, be it an edit, a deletion or a rejected one."""
    earlier = (
        one.revision
        for one in reversed(revisions)
        if one.document
        and (one.worked or not working)
        and not same(one.document, revisions[-1].document)
    )
    return next(earlier, None)
