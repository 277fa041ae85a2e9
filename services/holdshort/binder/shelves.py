"""Which binding owns which folder, with the disk's work kept off the event loop."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection

from holdshort.binder.core.outcome import BindingError
from holdshort.binder.core.projection import Projection
from holdshort.binder.folders import Folders, Owner, Place
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.binding import SERVICE_BINDING
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.runtime.queues import KeyQueue
from holdshort.runtime.service import Runtime

# How long a replaced version stays, for a reader that was on its way into it.
_GRACE_SECONDS = 1


class Shelves:
    """A folder belongs to the binding that had it first. Others are woken when it is free."""

    def __init__(self, runtime: Runtime, folders: Folders, wake: Callable[[Key], object]) -> None:
        self._folders = folders
        self._wake = wake
        self._disk = asyncio.Lock()
        self._holders: dict[Place, Key] = {}
        self._held: dict[Key, dict[Place, Owner]] = {}
        self._waiting: defaultdict[Place, set[Key]] = defaultdict(set)
        self._sweeps = runtime.queue(KeyQueue("old-versions", self._sweep))

    async def survey(self) -> None:
        """Wakes the owner of each folder on disk, so that those of deleted bindings go."""
        async with self._disk:
            found = await asyncio.to_thread(self._folders.survey)
        for place, owner in found.items():
            key = SERVICE_BINDING.key(place.namespace, owner.binding)
            self._note(key, place, owner)
            self._wake(key)

    def held_by(self, key: Key) -> Collection[Place]:
        return self._held.get(key, {})

    def is_complete(self, key: Key, revision: int) -> bool:
        """Whether this revision has written every folder that it meant to."""
        owners = self._held.get(key, {}).values()
        return set(owners) == {Owner(key.name, revision, len(owners))}

    async def write(self, key: Key, place: Place, owner: Owner, projection: Projection) -> None:
        for variable in projection.env:
            if not variable.name.isidentifier():  # a shell would run the line, and print its value
                message = (
                    f"a shell cannot set the variable {variable.name}; use '_' for '-' and '.'"
                )
                raise BindingError(BinderReason.INVALID, message)
        async with self._disk:
            if (holder := self._holders.get(place, key)) != key:
                self._waiting[place].add(key)
                message = f"the binding {holder.name} has the folder {place}; set another spec.name"
                raise BindingError(BinderReason.CONFLICT, message)
            try:
                if await asyncio.to_thread(self._folders.write, place, owner, projection):
                    self._sweeps.add_later(place, _GRACE_SECONDS)
            except OSError as error:
                if await asyncio.to_thread(self._folders.owner, place):
                    self._note(key, place, Owner(key.name, 0, 0))
                raise _failure("write", place, error) from None
            self._note(key, place, owner)

    async def keep_only(self, key: Key, places: Collection[Place]) -> None:
        for place in self._held.get(key, {}).keys() - places:
            async with self._disk:
                try:
                    await asyncio.to_thread(self._folders.remove, place)
                except OSError as error:
                    raise _failure("remove", place, error) from None
            del self._holders[place], self._held[key][place]
            if not self._held[key]:
                del self._held[key]
            for waiter in self._waiting.pop(place, ()):
                self._wake(waiter)

    def _note(self, key: Key, place: Place, owner: Owner) -> None:
        self._holders[place] = key
        self._held.setdefault(key, {})[place] = owner

    async def _sweep(self, place: Place) -> None:
        async with self._disk:
            await asyncio.to_thread(self._folders.sweep, place)


def _failure(verb: str, place: Place, error: OSError) -> BindingError:
    why = (
        "something that the binder did not make is in the way"
        if isinstance(error, FileExistsError | NotADirectoryError)
        else error.strerror
    )
    message = f"cannot {verb} {place} under the bindings root: {why}"
    return BindingError(BinderReason.WRITE_FAILED, message)
