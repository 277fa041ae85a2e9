"""Takes one program out of an archive. Nothing is written under a name that the archive chose."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO


class FetchError(Exception):
    """One source could not supply a program. The next may."""


def extract(archive: Path, ending: str, folder: Path) -> Path:
    """Writes the member whose path has this ending into `folder`."""

    def save(member: IO[bytes]) -> Path:
        path = folder / "extracted"
        with member, path.open("wb") as file:
            shutil.copyfileobj(member, file)
        return path

    try:
        if archive.suffix == ".whl":
            with zipfile.ZipFile(archive) as wheel:
                for name in wheel.namelist():
                    if name.endswith(ending):
                        return save(wheel.open(name))
        else:
            with tarfile.open(archive) as tar:
                for entry in tar:
                    wanted = entry.isfile() and entry.name.endswith(ending)
                    if wanted and (member := tar.extractfile(entry)):
                        return save(member)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise FetchError(f"{archive.name} is damaged") from error
    raise FetchError(f"{archive.name} holds no {ending.lstrip('/')}")
