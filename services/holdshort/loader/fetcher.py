"""Fetches a bundle from its source: a URL, a local path or inline files."""

import asyncio
from pathlib import Path
from typing import BinaryIO

from holdshort.loader import local
from holdshort.loader.core import archive
from holdshort.loader.core.source import BundleSource, Fetched
from holdshort.loader.download import Downloader
from holdshort.loader.settings import Settings

_INLINE = "inline"  # other files would be another recipe, so one ETag is enough


class Fetcher:
    def __init__(self, settings: Settings, private_folder: Path) -> None:
        self._settings = settings
        self._downloader = Downloader(settings, private_folder)

    async def fetch(self, source: BundleSource, etag: str | None, target: BinaryIO) -> Fetched:
        """Writes a gzipped tarball to the target, unless the ETag still holds."""
        spec = source.spec
        if spec.url is not None:
            return await self._downloader.fetch(spec.url, source, etag, target)
        if spec.path is not None:
            return await asyncio.to_thread(local.fetch, spec.path, self._settings, etag, target)
        if etag != _INLINE:
            files = sorted((name, text.encode()) for name, text in (spec.files or {}).items())
            await asyncio.to_thread(archive.pack, files, target)
        return Fetched(etag != _INLINE, _INLINE)
