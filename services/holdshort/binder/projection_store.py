"""The projection store: tracks which binding owns which folder, and does disk I/O in a thread."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection

from holdshort.binder.core.problems import BindingError
from holdshort.binder.core.projection import Projection
from holdshort.binder.folders import FolderKey, FolderOwner, Folders
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.binding import SERVICE_BINDING
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.runtime.queues import KeyQueue
from holdshort.runtime.service import Runtime

# A replaced version stays this long, because a reader may have just resolved its link.
_GRACE_SECONDS = 1


class ProjectionStore:
    """A folder belongs to the binding that had it first. Others are requeued when it is free."""

    def __init__(
        self, runtime: Runtime, folders: Folders, enqueue: Callable[[Key], object]
    ) -> None:
        self._folders = folders
        self._enqueue = enqueue
        self._disk = asyncio.Lock()
        self._holders: dict[FolderKey, Key] = {}
        self._held: dict[Key, dict[FolderKey, FolderOwner]] = {}
        self._waiting: defaultdict[FolderKey, set[Key]] = defaultdict(set)
        self._cleanups = runtime.queue(KeyQueue("old-versions", self._remove_old_versions))

    async def scan(self) -> None:
        """Enqueues the owner of each folder on disk, so that deleted bindings' folders go."""
        async with self._disk:
            found = await asyncio.to_thread(self._folders.scan)
        for folder, owner in found.items():
            key = SERVICE_BINDING.key(folder.namespace, owner.binding)
            self._set_owner(key, folder, owner)
            self._enqueue(key)

    def held_by(self, key: Key) -> Collection[FolderKey]:
        return self._held.get(key, {})

    def is_complete(self, key: Key, revision: int) -> bool:
        """Whether this revision has written every folder that it meant to."""
        owners = self._held.get(key, {}).values()
        return set(owners) == {FolderOwner(key.name, revision, len(owners))}

    async def write(
        self, key: Key, folder: FolderKey, owner: FolderOwner, projection: Projection
    ) -> None:
        for variable in projection.env:
            if not variable.name.isidentifier():  # a shell would run the line, and print its value
                message = (
                    f"a shell cannot set the variable {variable.name}; use '_' for '-' and '.'"
                )
                raise BindingError(BinderReason.INVALID, message)
        async with self._disk:
            if (holder := self._holders.get(folder, key)) != key:
                self._waiting[folder].add(key)
                message = (
                    f"the binding {holder.name} has the folder {folder}; set another spec.name"
                )
                raise BindingError(BinderReason.CONFLICT, message)
            try:
                if await asyncio.to_thread(self._folders.write, folder, owner, projection):
                    self._cleanups.add_later(folder, _GRACE_SECONDS)
            except OSError as error:
                if await asyncio.to_thread(self._folders.owner, folder):
                    self._set_owner(key, folder, FolderOwner(key.name, 0, 0))
                raise _failure("write", folder, error) from None
            self._set_owner(key, folder, owner)

    async def retain(self, key: Key, wanted: Collection[FolderKey]) -> None:
        for folder in self._held.get(key, {}).keys() - wanted:
            async with self._disk:
                try:
                    await asyncio.to_thread(self._folders.remove, folder)
                except OSError as error:
                    raise _failure("remove", folder, error) from None
            del self._holders[folder], self._held[key][folder]
            if not self._held[key]:
                del self._held[key]
            for waiter in self._waiting.pop(folder, ()):
                self._enqueue(waiter)

    def _set_owner(self, key: Key, folder: FolderKey, owner: FolderOwner) -> None:
        self._holders[folder] = key
        self._held.setdefault(key, {})[folder] = owner

    async def _remove_old_versions(self, folder: FolderKey) -> None:
        async with self._disk:
            await asyncio.to_thread(self._folders.remove_old_versions, folder)


def _failure(verb: str, folder: FolderKey, error: OSError) -> BindingError:
    why = (
        "something that the binder did not make is in the way"
        if isinstance(error, FileExistsError | NotADirectoryError)
        else error.strerror
    )
    message = f"cannot {verb} {folder} under the bindings root: {why}"
    return BindingError(BinderReason.WRITE_FAILED, message)
