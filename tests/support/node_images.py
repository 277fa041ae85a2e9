"""Stand-ins for the images of Holdshort, NATS and Envoy, for a node that can pull none.

Importing whole images takes a minute. So these hold only their originals' shell and entry point,
and every container has the programs, Python and a copy of this tree mounted read-only.
"""

import compileall
import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from holdshort.runtime.programs import ENVOY, NATS, OPA

ROOT = Path(__file__).parents[2]
TAG = "stand-in"

_INTERPRETER = Path(sys.executable).resolve().relative_to(Path(sys.base_prefix).resolve())
_PYTHON = {
    "python3": f'PYTHONHOME=/opt/python exec /opt/python/{_INTERPRETER} "$@"',
    "holdshort": 'exec python3 -m holdshort.cli "$@"',
}
_PYTHON_ENV = [
    "PYTHONPATH=/opt/tree/services:/opt/tree/shared:/opt/tree:/opt/packages",
    "LD_LIBRARY_PATH=/opt/python/lib",
]
# What Debian's and Ubuntu's smallest images have, of all that a manifest might use. No wget or nc.
_TOOLS = ["cat", "env", "grep", "kill", "ls", "mkdir", "rm", "sh", "sleep", "tar", "tee", "test"]


def runtime_spec(tree):
    """containerd's spec for a container, with the mounts. `tree` is where `copy_tree` copies to."""
    spec = json.loads(subprocess.check_output(["ctr", "oci", "spec"]))
    del spec["process"]["rlimits"]  # 1,024 files, which containerd's CRI plugin drops too
    mounts = {
        "/usr/lib": "/usr/lib",
        "/lib64": "/lib64" if Path("/lib64").exists() else "/usr/lib",
        "/opt/python": sys.base_prefix,
        "/opt/packages": sysconfig.get_path("purelib"),
        "/opt/tree": tree,
        "/opt/bin/bash": shutil.which("bash"),
        **{f"/opt/bin/{program.name}": program.require() for program in (ENVOY, NATS, OPA)},
    }
    spec["mounts"] += [
        {"destination": inside, "type": "bind", "source": str(source), "options": ["bind", "ro"]}
        for inside, source in mounts.items()
    ]
    return json.dumps(spec)


def copy_tree(target):
    """A copy, so that an edit reaches no pod unasked. It is compiled, as pods cannot write it."""
    for name in ("services", "shared", "tests"):
        unwanted = shutil.ignore_patterns("__pycache__", "golden")
        shutil.copytree(ROOT / name, target / name, ignore=unwanted, dirs_exist_ok=True)
    for name in ("services", "shared"):
        compileall.compile_dir(target / name, quiet=1)


def images(folder):
    """Yields each image's name, its files and its OCI configuration."""
    path = "PATH=/bin"
    python = _files(folder / "python", ["opa"], _PYTHON)
    yield "python", python, {"Env": [path, *_PYTHON_ENV], "Cmd": ["python3"]}
    as_built = {"User": "10001:10001", "Entrypoint": ["holdshort"]}
    yield "holdshort", python, {"Env": [path, *_PYTHON_ENV], **as_built}
    for name, program, others, tools in (
        ("nats", "nats-server", [], ["wget"]),  # its original is Alpine
        ("envoy", "envoy", ["bash"], []),
    ):
        entry_point = {"entrypoint": f'case $1 in -*) exec {program} "$@";; esac\nexec "$@"'}
        files = _files(folder / name, [program, *others], entry_point, tools)
        yield name, files, {"Env": [path], "Entrypoint": ["entrypoint"]}


def _files(root, programs, scripts, tools=()):
    (root / "bin").mkdir(parents=True)
    (root / "lib").symlink_to("usr/lib")
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for tool in (*_TOOLS, *tools):
        (root / "bin" / tool).symlink_to("busybox")
    for program in programs:
        (root / "bin" / program).symlink_to(f"/opt/bin/{program}")
    for name, text in scripts.items():
        (root / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (root / "bin" / name).chmod(0o755)
    return root
