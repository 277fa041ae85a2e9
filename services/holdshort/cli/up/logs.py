"""The children's log files, and their rotation.

Each child appends to its file itself, so nothing that `up` does can hold it up. Envoy cannot reopen
its standard output, so a full file is copied and then truncated.
"""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

MAX_BYTES = 10 * 1024 * 1024
MAX_LEFT_BEHIND = 4  # of the processes that no longer run, the newest keep their logs

_CHECK_SECONDS = 0.25
_PREVIOUS = ".previous"


class Logs:
    def __init__(self, path: Path) -> None:
        self.path = path

    def of(self, name: str) -> Path:
        return self.path / f"{name}.log"

    def begin(self, name: str) -> None:
        if self.of(name).exists():
            self.of(name).replace(self.of(name + _PREVIOUS))

    def last_words(self, name: str) -> str:
        lines = self.of(name).read_text(errors="replace").strip().splitlines() or ["no output"]
        return lines[-1].removeprefix("holdshort: ")[:300]

    async def keep_bounded(self, running: Callable[[], Collection[str]]) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            for name in self._full():
                await asyncio.to_thread(self.rotate, name)
            self.remove_left_behind(running())

    def rotate(self, name: str) -> None:
        """A log that cannot be copied, as on a full disk, is truncated all the same."""
        path = self.of(name)
        with contextlib.suppress(OSError), path.open("rb") as full:
            if (surplus := os.fstat(full.fileno()).st_size - 2 * MAX_BYTES) > 0:
                full.seek(surplus)
                full.readline()
            with self.of(name + _PREVIOUS).open("wb") as previous:
                shutil.copyfileobj(full, previous)
                os.truncate(path, 0)  # at once, as a line that comes in between is lost
                return
        with contextlib.suppress(OSError):
            os.truncate(path, 0)

    def remove_left_behind(self, running: Collection[str]) -> None:
        with contextlib.suppress(OSError):
            ended = [name for name in self._names() if name not in running]
            ended.sort(key=lambda name: self.of(name).stat().st_mtime)
            for name in ended[:-MAX_LEFT_BEHIND]:
                self.of(name + _PREVIOUS).unlink(missing_ok=True)
                self.of(name).unlink()

    def _names(self) -> list[str]:
        # A Gateway may be called `previous`, so a name is a copy's only beside its original.
        stems = {one.stem for one in self.path.glob("*.log")}
        return list(stems - {stem + _PREVIOUS for stem in stems})

    def _full(self) -> list[str]:
        with contextlib.suppress(OSError):
            return [name for name in self._names() if self.of(name).stat().st_size >= MAX_BYTES]
        return []
