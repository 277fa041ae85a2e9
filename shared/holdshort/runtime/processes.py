"""Child processes that cannot outlive their parent."""

import asyncio
import signal
import subprocess
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

from holdshort.runtime.errors import StartupError

# Blocks until its input closes, as it does however the parent ends, then kills its own group.
_REAPER = 'trap "" HUP INT TERM; read _; [ $# = 0 ] || /bin/rm -rf -- "$@"; kill -s KILL 0'


class Child:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self._ended: Future[int] = Future()
        self._ended.set_running_or_notify_cancel()  # so that a waiter's cancellation leaves it be
        reaper = threading.Thread(
            target=lambda: self._ended.set_result(process.wait()), daemon=True
        )
        reaper.start()

    @property
    def pid(self) -> int:
        return self.process.pid

    async def wait(self) -> int:
        return await asyncio.wrap_future(self._ended)

    async def stop(self, grace_seconds: float = 5) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)  # a frozen process cannot act on SIGTERM
        try:
            async with asyncio.timeout(grace_seconds):
                await self.wait()
        except TimeoutError:
            self.process.kill()
            await self.wait()


class ProcessGroup:
    """A process group that is killed when this object closes or this process dies, even by SIGKILL.

    The `leftovers` are removed at the same moment.
    """

    def __init__(self, leftovers: Sequence[Path] = ()) -> None:
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "holdshort-guardian", *leftovers],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reaper.communicate()

    def start(self, command: Sequence[str | Path], **options: Any) -> Child:
        """`options` are those of `subprocess.Popen`."""
        options.setdefault("stdin", subprocess.DEVNULL)
        try:
            return Child(subprocess.Popen(command, process_group=self._reaper.pid, **options))
        except OSError as error:
            raise StartupError(f"cannot run {command[0]}: {error.strerror}") from error
