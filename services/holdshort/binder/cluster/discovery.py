"""Finds the path of a kind, and remembers it."""

import asyncio
import time
from collections import defaultdict

import msgspec

from holdshort.binder.cluster.api import Api
from holdshort.binder.core.scopes import Resource, api_path

# The server lists a kind a little after its definition has changed.
_SETTLE_SECONDS = 3
_FRESH_SECONDS = 0.25


class _Listed(msgspec.Struct):
    name: str
    kind: str
    namespaced: bool


class _Listing(msgspec.Struct):
    resources: list[_Listed] = []


class Discovery:
    def __init__(self, client: Api) -> None:
        self._client = client
        self._kinds: dict[str, dict[str, Resource]] = {}
        self._asked_at: dict[str, float] = {}
        self._asking: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._definitions: dict[str, tuple[object, float]] = {}

    def known(self, api_version: str, kind: str) -> Resource | None:
        return self._kinds.get(api_version, {}).get(kind)

    def has_asked(self, api_version: str) -> bool:
        return api_version in self._kinds

    async def find(self, api_version: str, kind: str) -> Resource | None:
        """Asks the server about a kind that is not known. Callers that come together ask once."""
        if found := self.known(api_version, kind):
            return found
        async with self._asking[api_version]:
            asked_at = self._asked_at.get(api_version)
            if asked_at is None or time.monotonic() > asked_at + _FRESH_SECONDS:
                answer = await self._client.find(api_path(api_version))
                self._kinds[api_version] = {
                    listed.kind: Resource(api_version, listed.kind, listed.name, listed.namespaced)
                    for listed in msgspec.json.decode(answer or b"{}", type=_Listing).resources
                    if "/" not in listed.name  # not a subresource
                }
                self._asked_at[api_version] = time.monotonic()
        return self.known(api_version, kind)

    def is_settling(self, api_version: str, definitions: object) -> bool:
        """Whether the group's definitions changed so lately that asking again may help."""
        before, until = self._definitions.get(api_version, (None, 0))
        if definitions != before:
            until = time.monotonic() + _SETTLE_SECONDS
            self._definitions[api_version] = definitions, until
        return self._asked_at.get(api_version, 0) < until

    def forget(self, api_version: str) -> None:
        self._kinds.pop(api_version, None)
        self._asked_at.pop(api_version, None)
