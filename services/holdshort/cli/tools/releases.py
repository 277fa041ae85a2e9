"""The makers' own releases, each checked against the checksum that is published beside it."""

import hashlib
import http.client
import re
import shutil
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from holdshort.cli.tools.archives import FetchError, extract

_ARCHITECTURES = {"x86_64": "amd64", "amd64": "amd64", "aarch64": "arm64", "arm64": "arm64"}
_SILENCE_SECONDS = 30


@dataclass(frozen=True)
class Release:
    repository: str
    version: str
    assets: dict[str, str]  # by "<system>/<architecture>"; {version} is filled in
    checksums: str  # {asset} is filled in


RELEASES = {
    "nats-server": Release(
        "nats-io/nats-server",
        "2.12.6",
        {
            "linux/amd64": "nats-server-v{version}-linux-amd64.tar.gz",
            "linux/arm64": "nats-server-v{version}-linux-arm64.tar.gz",
            "darwin/amd64": "nats-server-v{version}-darwin-amd64.tar.gz",
            "darwin/arm64": "nats-server-v{version}-darwin-arm64.tar.gz",
        },
        "SHA256SUMS",
    ),
    "opa": Release(
        "open-policy-agent/opa",
        "1.17.1",
        {
            "linux/amd64": "opa_linux_amd64_static",
            "linux/arm64": "opa_linux_arm64_static",
            "darwin/amd64": "opa_darwin_amd64",
            "darwin/arm64": "opa_darwin_arm64_static",
        },
        "{asset}.sha256",
    ),
    "envoy": Release(
        "envoyproxy/envoy",
        "1.40.2",
        {
            "linux/amd64": "envoy-{version}-linux-x86_64",
            "linux/arm64": "envoy-{version}-linux-aarch_64",
        },
        "checksums.txt.asc",
    ),
}


def asset_for(name: str, system: str, machine: str) -> str:
    release = RELEASES[name]
    platform = f"{system.lower()}/{_ARCHITECTURES.get(machine.lower(), machine)}"
    if platform not in release.assets:
        raise FetchError(f"the makers publish none for {platform}")
    return release.assets[platform].format(version=release.version)


def from_release(name: str, asset: str, host: str, scratch: Path) -> Path:
    release = RELEASES[name]
    folder = f"{host.rstrip('/')}/{release.repository}/releases/download/v{release.version}"
    checksums = _download(folder, release.checksums.format(asset=asset), scratch)
    expected = _checksum_of(asset, checksums.read_text(errors="replace"))
    download = _download(folder, asset, scratch)
    with download.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != expected:
            raise FetchError(f"{asset} does not match its published checksum")
    return extract(download, f"/{name}", scratch) if asset.endswith(".tar.gz") else download


def _checksum_of(asset: str, listing: str) -> str:
    """Reads the output of sha256sum, which may sit inside a signed message and carry paths."""
    line = rf"^([0-9a-fA-F]{{64}})[ \t]+\*?(?:.*/)?{re.escape(asset)}\s*$"
    if found := re.search(line, listing, re.MULTILINE):
        return found[1].lower()
    raise FetchError(f"no checksum is published for {asset}")


def _download(folder: str, name: str, scratch: Path) -> Path:
    path = scratch / name
    try:
        with (
            urllib.request.urlopen(f"{folder}/{name}", timeout=_SILENCE_SECONDS) as response,
            path.open("wb") as file,
        ):
            shutil.copyfileobj(response, file)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise FetchError(f"cannot download {name}: {getattr(error, 'reason', error)}") from error
    return path
