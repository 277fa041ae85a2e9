"""Trims the log behind intake, so that it keeps recent history, room, and no Secret."""

import re

from holdshort.admission.parsing import read_event
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.streams import HISTORY_BYTES, LOG, MIB
from holdshort.runtime import jetstream
from holdshort.runtime.connection import Connection
from holdshort.runtime.jetstream import Entry

_LOOK_EVERY_BYTES = 4 * MIB
_BYTES_AROUND_AN_EVENT = 128
_NAMES_THE_KIND = re.compile(rb"kind\W{1,32}Secret\b")


class LogTrimmer:
    def __init__(self, connection: Connection, history_bytes: int = HISTORY_BYTES) -> None:
        self._connection = connection
        self._history_bytes = history_bytes
        self._secrets: list[int] = []
        self._bytes_since_look = _LOOK_EVERY_BYTES

    def note(self, event: Entry, key: Key | None) -> None:
        headers = sum(len(name) + len(value) for name, value in event.headers.items())
        size = len(event.subject) + len(event.data) + headers
        self._bytes_since_look += size + _BYTES_AROUND_AN_EVENT
        if _holds_a_secret(event, key):
            self._secrets.append(event.sequence)

    async def trim(self, up_to: int) -> None:
        """Call it once each noted Secret's outcome is stored. It keeps the log from `up_to` on."""
        await jetstream.remove(self._connection, LOG, self._secrets, erase=True)
        self._secrets.clear()
        if self._bytes_since_look >= _LOOK_EVERY_BYTES:
            self._bytes_since_look = 0
            await self._drop_oldest(up_to)

    async def _drop_oldest(self, up_to: int) -> None:
        while True:
            size, oldest = await jetstream.usage(self._connection, LOG)
            if size <= self._history_bytes or oldest >= up_to:
                return
            await jetstream.purge(self._connection, LOG, oldest + 1 + (up_to - oldest) // 8)


def _holds_a_secret(event: Entry, key: Key | None) -> bool:
    """One on a wrong subject counts too: it is rejected, but would stay in the history."""
    if key and key.kind.lower() == SECRET.token:
        return True
    if not _NAMES_THE_KIND.search(event.data):
        return False
    try:
        return bool(read_event(event.data).value["kind"] == SECRET.name)  # or it refers to one
    except Exception:  # what cannot be read may be one
        return True
