"""The main job against `holdshort up`: from the checkout, and installed away from it."""

import shutil
import sys

import pytest

from tests.e2e.main_job import MainJob
from tests.e2e.stacks import ROOT, Up, run

PIP = [sys.executable, "-m", "pip"]


@pytest.mark.slow
async def test_the_demo_plays_it_from_the_checkout():
    commentary = await run(sys.executable, "-m", "tests.e2e.demo", cwd=ROOT)
    assert "/catalog/slow -> 504" in commentary
    assert "Every step was checked" in commentary


@pytest.mark.skipif(
    not (shutil.which("git") and (ROOT / ".git").exists()), reason="no git checkout"
)
@pytest.mark.timeout(600)
@pytest.mark.installation
async def test_installed_from_a_wheel_that_is_built_from_git(tmp_path):
    await run(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{ROOT.as_uri()}")
    (wheel,) = tmp_path.glob("holdshort-*.whl")
    venv, lock = tmp_path / "venv", ROOT / "requirements.lock"
    await run(sys.executable, "-m", "venv", "--without-pip", venv)
    await run(*PIP, "--python", venv, "install", "--constraint", lock, wheel, cwd=tmp_path)
    where = "import holdshort.cli as c; print(c.__file__)"
    assert (await run(venv / "bin/python", "-c", where, cwd=tmp_path)).startswith(str(venv))
    async with Up(tmp_path, holdshort=[venv / "bin/holdshort"]) as stack:
        await MainJob(stack).play()
