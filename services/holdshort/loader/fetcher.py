"""Fetches a bundle from its source: a URL, a local path or inline files.

Each namespace has its own share of threads, descriptors, disk and time for this.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import BinaryIO

from holdshort.contracts.sharing import TokenBuckets
from holdshort.loader import local
from holdshort.loader.core import archive
from holdshort.loader.core.source import BundleSource, Fetched
from holdshort.loader.download import Downloader, MakeRoom
from holdshort.loader.settings import Settings
from holdshort.loader.slots import FairSlots
from holdshort.loader.threads import Threads

# Writes a gzipped tarball to the file, unless the ETag still holds.
Fetch = Callable[[BundleSource, str | None, BinaryIO], Awaitable[Fetched]]

_INLINE = "inline"  # other files would be another recipe, so one ETag is enough
_LARGE_BYTES = 2 * 1024 * 1024
# What the event loop spends, roughly.
_SECONDS_PER_POLL = 1e-3
_SECONDS_PER_CHUNK = 30e-6
_SECONDS_PER_BYTE = 2e-9


class Fetcher:
    def __init__(self, settings: Settings, private_folder: Path) -> None:
        self.threads = Threads(each=2)
        self._settings = settings
        self._downloader = Downloader(settings, private_folder, self.threads)
        self._loop_time = TokenBuckets(share=0.2, burst_seconds=0.2)
        self._first_fetches = FairSlots(each=128)
        self._large_files = FairSlots(each=4)

    @contextlib.asynccontextmanager
    async def turn(self, namespace: str, *, is_serving: bool) -> AsyncIterator[Fetch]:
        """Hold it as long as the fetched file. The quota bounds how many bundles serve."""
        async with contextlib.AsyncExitStack() as held:
            if not is_serving:
                await held.enter_async_context(self._first_fetches.slot(namespace))
            await self._spend(namespace, _SECONDS_PER_POLL)
            is_large = False

            async def make_room(written: int, more: int) -> None:
                nonlocal is_large
                if written + more > _LARGE_BYTES and not is_large:
                    is_large = True
                    # Updates have slots of their own, so no new bundle's server can delay them.
                    await held.enter_async_context(self._large_files.slot((namespace, is_serving)))
                await self._spend(namespace, _SECONDS_PER_CHUNK + more * _SECONDS_PER_BYTE)

            yield functools.partial(self._fetch, namespace, make_room)

    async def _fetch(
        self,
        namespace: str,
        make_room: MakeRoom,
        source: BundleSource,
        etag: str | None,
        target: BinaryIO,
    ) -> Fetched:
        spec = source.spec
        if spec.url is not None:
            return await self._downloader.fetch(
                namespace, spec.url, source, etag, target, make_room
            )
        if spec.path is not None:
            arguments = spec.path, self._settings, etag, target
            fetched = await self.threads.run(namespace, local.fetch, *arguments)
            await make_room(target.tell(), 0)
            return fetched
        if etag != _INLINE:
            files = sorted((name, text.encode()) for name, text in (spec.files or {}).items())
            await self.threads.run(namespace, archive.pack, files, target)
        return Fetched(etag != _INLINE, _INLINE)

    async def _spend(self, namespace: str, seconds: float) -> None:
        self._loop_time.charge(namespace, seconds, now := time.monotonic())
        if delay := self._loop_time.delay(namespace, now):
            await asyncio.sleep(delay)
