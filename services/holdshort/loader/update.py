"""One update of a bundle: the parts that it fetches, in scratch files until OPA has taken them."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from holdshort.contracts.keys import Key
from holdshort.loader.cache import CacheEntry, digest_of
from holdshort.loader.core import composition
from holdshort.loader.core.archive import OWN_PART
from holdshort.loader.core.failures import BundleError, download_too_large
from holdshort.loader.core.source import BundleSource, Fetched, Location, Part, fingerprint
from holdshort.loader.fetcher import Fetch, Fetcher
from holdshort.loader.launcher import OpaLauncher, Signed

Parts = Mapping[str, Part]  # by name


class _Arrival(NamedTuple):
    location: Location
    fetched: Fetched
    file: Path
    size: int
    digest: str | None  # None if the source says that it is unchanged


class Update(contextlib.ExitStack):
    """`known` is always the parts of the serving copy that the update builds on."""

    def __init__(self, key: Key, source: BundleSource, entry: CacheEntry, fetcher: Fetcher) -> None:
        super().__init__()
        self.arrivals: dict[str, _Arrival] = {}
        self.files: dict[str, Path] = {}  # of the parts that are new, once they are prepared
        self.signed: list[Signed] = []
        self._key, self._source, self._entry, self._fetcher = key, source, entry, fetcher

    async def fetch(self, fetch: Fetch, etags: Mapping[Location, str | None]) -> None:
        """In turn, so that a bundle counts as one download."""
        for location, etag in etags.items():
            await self._fetch(fetch, location, etag)

    def drop_overtaken(self, then: Parts, now: Parts) -> None:
        """Those that their own poll has updated meanwhile, perhaps to newer content."""
        for name in then.keys() & now.keys():
            if then[name].fetched != now[name].fetched:
                self.arrivals.pop(name, None)

    def changes(self, known: Parts) -> list[_Arrival]:
        return [
            arrival
            for name, arrival in self.arrivals.items()
            if arrival.digest and not (name in known and known[name].fetched == arrival.digest)
        ]

    def content(self, known: Parts) -> str:
        """A fingerprint of all the parts that it would put into effect."""
        digests = {name: part.fetched for name, part in known.items()}
        return fingerprint(digests | {one.location.name: one.digest for one in self.changes(known)})

    def with_etags(self, known: Parts) -> tuple[Part, ...]:
        return tuple(
            replace(part, etag=self.arrivals[part.name].fetched.etag)
            if part.name in self.arrivals
            else part
            for part in known.values()
        )

    async def prepare(self, known: Parts, launcher: OpaLauncher) -> tuple[Part, ...]:
        """All the parts of the new copy. Raises BundleError if OPA must not have them."""
        new = {one.location.name: await self._prepare(one, launcher) for one in self.changes(known)}
        parts = self.with_etags({**known, **new})
        composition.check_roots(parts)
        if len(parts) > 1 and sum(part.size for part in parts) > self._fetcher.max_bytes:
            raise download_too_large(self._fetcher.max_bytes)
        return parts

    async def _fetch(self, fetch: Fetch, location: Location, etag: str | None) -> None:
        with _blaming(location):
            self._source.signing_key(location)  # fails before the download if the key is missing
            path, file = self.enter_context(self._entry.scratch())
            fetched = await fetch(self._source, location, etag, file)
        size = file.tell()
        file.close()
        threads, namespace = self._fetcher.threads, self._key.namespace
        digest = await threads.run(namespace, digest_of, path) if fetched.changed else None
        self.arrivals[location.name] = _Arrival(location, fetched, path, size, digest)

    async def _prepare(self, arrival: _Arrival, launcher: OpaLauncher) -> Part:
        location, fetched, file, size, digest = arrival
        assert digest is not None
        is_alone = len(self._source.locations) == 1
        repacked = None if is_alone else self._empty_file()
        with _blaming(location):
            found = await launcher.prepare(self._key, file, repacked, location.data_path)
        self.files[location.name] = repacked if repacked and found.repacked else file
        if location.verification and (key := self._source.signing_key(location)):
            if found.repacked:
                await launcher.copy_as_read(file, as_read := self._empty_file())
                file = as_read
            self.signed.append(Signed(location.name, file, location.verification, key))
        digests, recipe = (found.repacked or digest, digest), self._source.recipe_of(location)
        return Part(location.name, *digests, fetched.etag, found.memory, size, found.roots, recipe)

    def _empty_file(self) -> Path:
        path, file = self.enter_context(self._entry.scratch())
        file.close()
        return path


@contextlib.contextmanager
def _blaming(location: Location) -> Iterator[None]:
    try:
        yield
    except BundleError as error:
        if location.name == OWN_PART:
            raise
        raise error.about(location.name) from None
