"""Resolves service bindings and projects them, watching only what a binding names."""

from collections.abc import Iterable

import msgspec

from holdshort.binder.bus import BusBinder
from holdshort.binder.core.rules import Rules
from holdshort.binder.folders import Folders
from holdshort.binder.results import Results
from holdshort.binder.settings import Settings
from holdshort.contracts import subjects
from holdshort.contracts.records import OpenWatch, WatchPage
from holdshort.runtime.service import Runtime

_PAGE_BYTES = 256 * 1024


async def run(runtime: Runtime, settings: Settings) -> None:
    rules = Rules(settings.namespaces, settings.kinds, settings.follow)
    folders = Folders(settings.bindings_root, int(settings.file_mode, 8), settings.file_group)
    results = Results(runtime)
    bus = BusBinder(runtime, rules, folders, results)
    runtime.answer(subjects.query("watches"), lambda asked: _page(bus.open_watches(), asked.data))
    await bus.shelves.survey()
    await runtime.serve()


def _page(watches: Iterable[OpenWatch], request: bytes) -> WatchPage:
    start = max(int(request or 0), 0)
    rest = sorted(watches, key=msgspec.structs.astuple)[start:]
    size = 0
    for count, watch in enumerate(rest):
        if size > _PAGE_BYTES:
            return WatchPage(tuple(rest[:count]), start + count)
        size += len(msgspec.json.encode(watch))
    return WatchPage(tuple(rest), None)
