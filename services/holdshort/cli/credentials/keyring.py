"""The folder of an installation's credentials: the authority, and a folder for each holder."""

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from holdshort.cli.credentials.installation import (
    ACCOUNTS,
    ADMIN,
    AGGREGATOR,
    AUTHORITY_KEY,
    EVERY_SERVICE,
    STORE_KEY,
    TOKEN,
    Installation,
    new_store_key,
    new_token,
    proxy_of,
)
from holdshort.contracts.identities import Identity
from holdshort.contracts.keys import Key
from holdshort.runtime.authority import BUS, Authority, new_key
from holdshort.runtime.credentials import AUTHORITY, CERTIFICATE, KEY, Credentials
from holdshort.runtime.errors import StartupError


def create(path: Path, installation: Installation, gateway: Key, days: int) -> None:
    """Makes all of it or nothing."""
    path = path.absolute()
    with _reporting(path):
        if path.exists() and any(path.iterdir()):
            raise StartupError(f"{path} is not empty; nothing was changed")
        path.parent.mkdir(parents=True, exist_ok=True)
        with _drafted(path, 0o700) as draft:
            authority = Authority.create()
            (draft / "authority").mkdir(0o700)
            _write(draft / "authority" / AUTHORITY, authority.certificate, 0o600)
            _write(draft / "authority" / AUTHORITY_KEY, authority.key, 0o600)
            _write(draft / "installation.json", msgspec.json.encode(installation), 0o600)
            _write(draft / ".gitignore", b"*\n", 0o600)
            _write(draft / "compose.env", _variables(path, draft.stat().st_gid), 0o600)

            keyring = Keyring(draft)
            for identity in (BUS, *EVERY_SERVICE, ADMIN, proxy_of(gateway)):
                keyring.add(identity, days)
            _write(keyring.folder(BUS) / STORE_KEY, new_store_key())
            _write(keyring.folder(AGGREGATOR) / TOKEN, new_token())


@contextlib.contextmanager
def opened(path: Path) -> Iterator["Keyring"]:
    """Locked, so that two changes cannot lose a user between them."""
    if not (path / "installation.json").exists():
        raise StartupError(f"{path} holds no credentials; run `holdshort credentials init`")
    with _reporting(path), (path / "installation.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield Keyring(path)


class Keyring:
    def __init__(self, path: Path) -> None:
        self._path = path
        recorded = (path / "installation.json").read_bytes()
        self._installation = msgspec.json.decode(recorded, type=Installation)
        parts = (path / "authority" / name for name in (AUTHORITY, AUTHORITY_KEY))
        self._authority = Authority(*(part.read_bytes() for part in parts))

    def folder(self, identity: Identity) -> Path:
        return self._path / identity.label

    def holders(self) -> dict[Identity, Path]:
        folders = (file.parent for file in sorted(self._path.glob(f"[!.]*/{CERTIFICATE}")))
        return {Credentials.read(folder).identity: folder for folder in folders}

    def add(self, identity: Identity, days: int) -> None:
        if (folder := self.folder(identity)).exists():
            raise StartupError(f"{folder} exists; nothing was changed")
        with _drafted(folder, 0o750) as draft:
            _write(draft / AUTHORITY, self._authority.certificate)
            _write(draft / KEY, new_key())
            self._certify(identity, draft, days)
        self._write_accounts()

    def remove(self, identity: Identity) -> None:
        if (folder := self.holders().get(identity)) is None:
            raise StartupError(f"{self._path} has no {identity.label}")
        shutil.rmtree(folder)
        self._write_accounts()

    def renew(self, days: int) -> list[Identity]:
        """Also adds, and returns, the services that are newer than the folder."""
        holders = self.holders()
        for identity, folder in holders.items():
            self._certify(identity, folder, days)
        self._write_accounts()
        lacking = [service for service in EVERY_SERVICE if service not in holders]
        for service in lacking:
            self.add(service, days)
        return lacking

    def _certify(self, identity: Identity, folder: Path, days: int) -> None:
        key, hosts = (folder / KEY).read_bytes(), self._installation.hosts(identity)
        _write(folder / CERTIFICATE, self._authority.certify(identity, key, days, hosts))

    def _write_accounts(self) -> None:
        _write(self.folder(BUS) / ACCOUNTS, self._installation.accounts(self.holders()))


def _variables(path: Path, group: int) -> bytes:
    quoted = json.dumps(str(path), ensure_ascii=False).replace("$", r"\$")
    return os.fsencode(f"HOLDSHORT_KEYRING={quoted}\nHOLDSHORT_KEYRING_GID={group}\n")


def _write(path: Path, content: bytes, mode: int = 0o640) -> None:
    """The group may read by default, as that is how a container reads the folder it is given."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
        draft.write(content)
        draft.flush()
        os.fchmod(draft.fileno(), mode)
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)


@contextlib.contextmanager
def _drafted(folder: Path, mode: int) -> Iterator[Path]:
    draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix="."))
    try:
        yield draft
        draft.chmod(mode)
        draft.rename(folder)  # it fails where the folder holds anything
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextlib.contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StartupError(f"cannot use {error.filename or path}: {error.strerror}") from error
    except ValueError as error:
        raise StartupError(f"a file in {path} is damaged: {error}") from error
