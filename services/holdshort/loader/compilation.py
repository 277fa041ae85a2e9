"""Compiles a bundle's inline or local Rego without a loader, for `check` and `plan`."""

import re
import subprocess
import tempfile
from pathlib import Path

import msgspec
from msgspec import Struct

from holdshort.contracts.kinds.bundle import PolicyBundleSpec
from holdshort.contracts.problems import Problem
from holdshort.loader import local
from holdshort.loader.capabilities import capabilities
from holdshort.loader.core import archive, diagnosis
from holdshort.loader.core.diagnosis import OWN_FILE
from holdshort.loader.core.failures import MIB, BundleError
from holdshort.loader.settings import Settings

_SYNTAX_ERROR = re.compile(r"(?:\n|occurred: )(.+\.rego):(\d+): rego_parse_error: (.*)")


class _Place(Struct):
    file: str = ""
    row: int = 0


class _Error(Struct):
    message: str
    location: _Place | None = None


class _Report(Struct):
    errors: list[_Error]


def compile_rego(spec: PolicyBundleSpec, opa: Path, bundle_root: Path | None) -> list[Problem]:
    """For a spec with `files` or `path`. What a loader's flags may allow is not a problem."""
    field, settings = ("spec", "path" if spec.path else "files"), Settings(bundle_root=bundle_root)
    command: list[str | Path] = [opa, "check", "--format=json", "--bundle", OWN_FILE]
    command += ["--capabilities=capabilities.json"]
    command += ["--v0-compatible"] if spec.rego_version == 0 else []
    with tempfile.TemporaryDirectory(prefix="holdshort-") as folder:
        try:
            _pack(spec, settings, Path(folder, OWN_FILE))
            allowed = capabilities(opa, network_builtins=True, hosts=False)
            Path(folder, "capabilities.json").write_bytes(allowed)
            done = subprocess.run(
                command, cwd=folder, capture_output=True, timeout=settings.activation_seconds
            )
        except BundleError as error:
            return [Problem(field, error.message)]
        except subprocess.TimeoutExpired as error:
            return [Problem(field, f"OPA took over {error.timeout:g} s to compile it")]
    if done.returncode == 0:
        return []
    output = done.stderr or done.stdout
    try:
        errors = msgspec.json.decode(output, type=_Report).errors
    except msgspec.DecodeError:
        failure = diagnosis.failure(done.returncode, output.decode(errors="replace"))
        return [Problem(field, failure.message)]
    # An include may define it.
    excused = ("undefined function data.",) if spec.include else ()
    errors = [each for error in errors for each in _unfolded(error)]
    return [_problem(one, spec, field) for one in errors if not one.message.startswith(excused)]


def _pack(spec: PolicyBundleSpec, settings: Settings, path: Path) -> None:
    with path.open("w+b") as file:
        if spec.path:
            local.fetch(spec.path, settings, None, file)
        else:
            archive.pack_inline(spec.files or {}, file)
        file.seek(0)
        archive.memory_needed(file, settings.max_unpacked_mib * MIB, needs_rego=not spec.include)


def _unfolded(error: _Error) -> list[_Error]:
    """OPA gives a tarball's syntax errors as one text."""
    found = _SYNTAX_ERROR.findall(error.message)
    return [_Error(text, _Place(file, int(row))) for file, row, text in found] or [error]


def _problem(error: _Error, spec: PolicyBundleSpec, field: tuple[str, ...]) -> Problem:
    message = diagnosis.with_advice(error.message)
    if not (place := error.location) or not place.file:
        return Problem(field, message.removeprefix(f"bundle {OWN_FILE}: "))
    name = place.file.removeprefix(OWN_FILE).lstrip("/")
    if name in (spec.files or ()):
        return Problem((*field, name), f"line {place.row}: {message}")
    return Problem(field, f"{name}:{place.row}: {message}")
