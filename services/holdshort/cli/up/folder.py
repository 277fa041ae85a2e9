"""The folder of one run: its lock, its logs and run.json."""

import fcntl
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from holdshort.cli.up.logs import Logs
from holdshort.runtime.errors import StartupError


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.run_file = self.path / "run.json"
        self.logs = Logs(self.path / "logs")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Locks the folder, as two NATS servers on one store would corrupt it."""
        try:
            self._make()
            with (self.path / "lock").open("w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise StartupError(f"another `holdshort up` is using {self.path}") from None
                self.run_file.unlink(missing_ok=True)
                yield
        except OSError as error:
            raise StartupError(
                f"cannot use {error.filename or self.path}: {error.strerror}"
            ) from error

    def _make(self) -> None:
        if not self.path.exists():
            # It will hold Secrets, which neither other users nor a repository should get.
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.path / ".gitignore").write_text("*\n")
        self.logs.path.mkdir(exist_ok=True)

    def write_run_file(self, content: Mapping[str, object]) -> None:
        draft = self.path / "run.json.new"
        draft.write_text(json.dumps(content, indent=2) + "\n")
        draft.replace(self.run_file)
