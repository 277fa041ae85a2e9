"""The bindings root on disk. Every call blocks, and one thread at a time may make them.

    <root>/<namespace>/<workload>/<binding>/<key>   -> ..data/<key>
                                  <binding>/..data  -> ..<random>/
                                  <binding>.env     -> <binding>/..data/..env

One rename of `..data` changes every file at once, as the kubelet does it. `..data/..owner` marks
a folder as ours, and nothing without it is changed or removed.
"""

import contextlib
import grp
import os
import secrets
import shlex
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from holdshort.binder.core.projection import Projection
from holdshort.runtime.errors import StartupError

_DATA, _OWNER, _ENV = "..data", "..owner", "..env"
# Beside the workloads' folders, because a library takes any folder inside one for a binding.
_STAGING = ".holdshort-staging-"


class Place(NamedTuple):
    namespace: str
    workload: str
    folder: str

    def __str__(self) -> str:
        return "/".join(self)


class Owner(msgspec.Struct, frozen=True):
    binding: str
    revision: int
    folders: int  # how many the binding was to have, which shows whether it got them all


class Folders:
    def __init__(self, root: Path, mode: int, group: str) -> None:
        self._root = root.absolute()
        self._file_mode = mode
        readers = mode & 0o044
        self._folder_mode = 0o700 | readers | readers >> 2
        self._group = _group_id(group)

    def survey(self) -> dict[Place, Owner]:
        """The folders of earlier runs. Clears away what a crash left half made."""
        for staged in (*self._root.glob(f"*/{_STAGING}*"), *self._root.glob(f"*/*/{_STAGING}*")):
            shutil.rmtree(staged, ignore_errors=True)
        found = {}
        for path in self._root.glob("*/*/*"):
            place = Place(*path.parts[-3:])
            if owner := self.owner(place):
                found[place] = owner
                self.sweep(place)
        return found

    def write(self, place: Place, owner: Owner, projection: Projection) -> bool:
        """Says whether it left an older version for `sweep`. FileExistsError: not ours to write."""
        path = self._path(place)
        files = projection.files
        contents = files | {_OWNER: msgspec.json.encode(owner)}
        if projection.env:
            contents[_ENV] = b"".join(_assignment(v.name, files[v.key]) for v in projection.env)
            if os.path.lexists(_env_link(path)) and not _has_env_link(path):
                raise FileExistsError(_env_link(path))

        replaced = False
        if self.owner(place):
            if replaced := not self._holds(path, contents):
                self._open_parents(place)
                self._fill(path, contents)
        else:
            self._open_parents(place)
            if os.path.lexists(path) and (path.is_symlink() or any(path.iterdir())):
                raise FileExistsError(path)
            with self._staging(place) as staged:
                staged.mkdir(0o700)
                self._fill(staged, contents)
                staged.rename(path)

        if projection.env and not _has_env_link(path):
            _env_link(path).symlink_to(_env_target(path))
        elif not projection.env and _has_env_link(path):
            _env_link(path).unlink()
        return replaced

    def sweep(self, place: Place) -> None:
        """Removes the versions that `..data` has left."""
        if self.owner(place):
            _sweep(self._path(place))

    def remove(self, place: Place) -> None:
        """The workload's own folder stays, because a running application may have it mounted."""
        path = self._path(place)
        if not self.owner(place):
            return
        if _has_env_link(path):
            _env_link(path).unlink()
        if all(_is_ours(entry) for entry in path.iterdir()):
            with self._staging(place) as staged:
                path.rename(staged)
            return
        for entry in filter(_is_ours, list(path.iterdir())):
            _delete(entry)

    def _path(self, place: Place) -> Path:
        if any(part in ("", ".", "..") or "/" in part for part in place):
            raise ValueError(f"{place} would leave the bindings root")
        return self._root.joinpath(*place)

    def owner(self, place: Place) -> Owner | None:
        path = self._path(place)
        try:
            if any(part.is_symlink() for part in (path, path.parent, path.parent.parent)):
                return None
            return msgspec.json.decode((path / _DATA / _OWNER).read_bytes(), type=Owner)
        except msgspec.DecodeError:
            return Owner("", 0, 0)  # ours, and cut short by a power failure
        except OSError:
            return None

    def _holds(self, path: Path, contents: dict[str, bytes]) -> bool:
        try:
            if any(_visible(path, name).read_bytes() != data for name, data in contents.items()):
                return False
            found = (path / _DATA / _OWNER).stat()
            names = {entry.name for entry in (path / _DATA).iterdir()}
        except OSError:
            return False
        rights = stat.S_IMODE(found.st_mode) == self._file_mode
        return rights and self._group in (-1, found.st_gid) and names == contents.keys()

    def _fill(self, path: Path, contents: dict[str, bytes]) -> None:
        version = path / f"..{secrets.token_hex(8)}"
        previous = _current(path)
        try:
            version.mkdir(0o700)
            for name, data in contents.items():
                self._write_file(version / name, data)
            for folder in (version, path):
                os.chown(folder, -1, self._group)
                folder.chmod(self._folder_mode)
            link = path / f"{version.name}.link"
            link.symlink_to(version.name)
            link.replace(path / _DATA)
            present = {entry.name for entry in path.iterdir() if _is_ours(entry)}
            keys = contents.keys() - {_OWNER, _ENV}
            for key in keys - present:
                (path / key).symlink_to(f"{_DATA}/{key}")
            for name in present - keys:
                if not name.startswith(".."):
                    (path / name).unlink()
        finally:
            _sweep(path, keep=previous)  # a reader may be half-way into the previous version

    def _write_file(self, path: Path, data: bytes) -> None:
        with path.open("xb") as file:  # its folder is still private
            os.fchown(file.fileno(), -1, self._group)
            os.fchmod(file.fileno(), self._file_mode)
            file.write(data)

    def _open_parents(self, place: Place) -> None:
        """Makes the folders above a binding's, and lets the files' readers pass through them."""
        namespace = self._root / place.namespace
        for path in (self._root, namespace, namespace / place.workload):
            try:
                found = path.stat(follow_symlinks=path is self._root)
            except FileNotFoundError:
                path.mkdir(0o700, parents=True)
                found = path.stat()
            if not stat.S_ISDIR(found.st_mode):
                raise FileExistsError(path)
            if found.st_uid == os.geteuid() and not found.st_mode & stat.S_IXOTH:
                if self._group not in (-1, found.st_gid):
                    os.chown(path, -1, self._group)
                if self._folder_mode & ~found.st_mode:
                    path.chmod(stat.S_IMODE(found.st_mode) | self._folder_mode)

    @contextlib.contextmanager
    def _staging(self, place: Place) -> Iterator[Path]:
        workload = self._path(place).parent
        # Nothing can be renamed into or out of a workload's own volume.
        beside = workload if workload.is_mount() else workload.parent
        path = beside / f"{_STAGING}{secrets.token_hex(8)}"
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


def _group_id(group: str) -> int:
    if not group:
        return -1
    try:
        number = int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise StartupError(f"--file-group: there is no group {group}") from None
    if os.geteuid() != 0 and number not in (os.getegid(), *os.getgroups()):
        raise StartupError(f"--file-group: the binder's user is not a member of the group {group}")
    return number


def _assignment(name: str, value: bytes) -> bytes:
    quoted = shlex.quote(value.decode(errors="surrogateescape"))
    return f"{name}={quoted}\n".encode(errors="surrogateescape")


def _visible(path: Path, name: str) -> Path:
    return path / _DATA / name if name.startswith("..") else path / name


def _env_link(path: Path) -> Path:
    return path.with_name(f"{path.name}.env")


def _env_target(path: Path) -> str:
    return f"{path.name}/{_DATA}/{_ENV}"


def _has_env_link(path: Path) -> bool:
    return _target(_env_link(path)) == _env_target(path)


def _target(link: Path) -> str | None:
    try:
        return str(link.readlink())
    except OSError:
        return None


def _current(path: Path) -> str | None:
    return _target(path / _DATA)


def _is_ours(entry: Path) -> bool:
    return entry.name.startswith("..") or _target(entry) == f"{_DATA}/{entry.name}"


def _sweep(path: Path, keep: str | None = None) -> None:
    kept = (_DATA, _current(path), keep)
    for entry in list(path.iterdir()):
        if entry.name.startswith("..") and entry.name not in kept:
            _delete(entry)


def _delete(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    else:
        entry.unlink()
