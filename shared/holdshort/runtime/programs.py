"""Finds the outside programs that Holdshort runs: on PATH if supported, else in its cache."""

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
    faulty: tuple[Version, Version] | None = None  # the first and last release that is refused

    @property
    def requirement(self) -> str:
        but = f", but not {' to '.join(map(dotted, self.faulty))}" if self.faulty else ""
        return f"{self.name} {dotted(self.oldest)} or later{but}"

    def accepts(self, version: Version | None) -> bool:
        if version is None or version < self.oldest:
            return False
        return not (self.faulty and self.faulty[0] <= version <= self.faulty[1])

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
            if candidate and self.accepts(self.version_of(Path(candidate))):
                return Path(candidate).absolute()
        return None

    def require(self) -> Path:
        if path := self.find():
            return path
        raise StartupError(f"PATH has no {self.requirement}; run `holdshort tools install`")


# Older servers can lose acknowledged writes in a power cut, and let several writers win one
# compare-and-set. The faulty ones lose keys of a compacted stream when they restart.
NATS = Program("nats-server", (2, 10, 23), faulty=((2, 12, 7), (2, 12, 9)))
OPA = Program("opa", (1, 0), "version")
# An older Envoy joins a repeated header before it matches, so a protected match can be passed by.
ENVOY = Program("envoy", (1, 39))
