"""Finds the outside programs that Holdshort runs: on PATH if new enough, else in its cache."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from holdshort.runtime.errors import StartupError

Version = tuple[int, ...]


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def cache_folder() -> Path:
    """Where `holdshort tools install` puts programs."""
    if chosen := os.environ.get("HOLDSHORT_TOOLS_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "holdshort" / "bin"


@dataclass(frozen=True)
class Program:
    name: str
    oldest: Version
    version_argument: str = "--version"

    @property
    def requirement(self) -> str:
        return f"{self.name} {dotted(self.oldest)} or later"

    def version_of(self, path: Path) -> Version | None:
        """None if it does not run."""
        try:
            printed = subprocess.run(
                [path, self.version_argument], capture_output=True, timeout=30, check=True
            ).stdout
        except (OSError, subprocess.SubprocessError):
            return None
        found = re.search(rb"[ /v](\d+)\.(\d+)\.(\d+)", printed)
        return tuple(map(int, found.groups())) if found else None

    def find(self) -> Path | None:
        for candidate in (shutil.which(self.name), cache_folder() / self.name):
            if candidate and (self.version_of(Path(candidate)) or ()) >= self.oldest:
                return Path(candidate).absolute()
        return None

    def require(self) -> Path:
        if path := self.find():
            return path
        raise StartupError(f"{self.requirement} is not on PATH; run `holdshort tools install`")


NATS = Program("nats-server", (2, 9, 10))
OPA = Program("opa", (1, 0), "version")
ENVOY = Program("envoy", (1, 36))
