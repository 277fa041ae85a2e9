import signal
import subprocess
import sys

import pytest

from holdshort.runtime.errors import StartupError
from holdshort.runtime.processes import ProcessGroup
from holdshort.runtime.programs import Program
from tests.support.waiting import eventually

PARENT = """
import asyncio, pathlib, sys
from holdshort.runtime.processes import ProcessGroup

async def main():
    family = ProcessGroup([pathlib.Path(sys.argv[1])])
    await family.start(["sh", "-c", "sleep 600 & echo started; wait"]).wait()

asyncio.run(main())
"""


def test_a_killed_parent_takes_its_descendants_and_leftovers_with_it(tmp_path):
    leftover = tmp_path / "left $over"
    leftover.touch()
    with subprocess.Popen([sys.executable, "-c", PARENT, leftover], stdout=subprocess.PIPE) as p:
        assert p.stdout.readline() == b"started\n"
        p.kill()
        p.communicate(timeout=30)  # the pipe closes only when the last of them has ended
    assert not leftover.exists()


async def test_closing_kills_the_children():
    with ProcessGroup() as family:
        child = family.start(["sleep", "600"])
    assert await child.wait() == -signal.SIGKILL


async def test_a_frozen_child_is_still_asked_to_stop():
    with ProcessGroup() as family:
        child = family.start(["sleep", "600"])
        child.process.send_signal(signal.SIGSTOP)
        await child.stop(grace_seconds=30)
        assert await child.wait() == -signal.SIGTERM


async def test_a_child_that_will_not_stop_is_killed(tmp_path):
    with ProcessGroup() as family:
        child = family.start(["sh", "-c", "trap '' TERM; touch deaf; sleep 600"], cwd=tmp_path)
        await eventually((tmp_path / "deaf").exists)
        await child.stop(grace_seconds=0.05)
        assert await child.wait() == -signal.SIGKILL


async def test_a_program_that_cannot_run_is_named(tmp_path):
    with ProcessGroup() as family, pytest.raises(StartupError, match=r"cannot run .*absent"):
        family.start([tmp_path / "absent"])


@pytest.mark.parametrize(
    ("on_path", "found_in"),
    [("echo tool v1.10.0", "path"), ("echo tool v1.8.9", "cache"), ("exit 1", "cache")],
)
def test_path_comes_before_the_cache_if_it_is_new_enough(tmp_path, monkeypatch, on_path, found_in):
    for folder, script in (("path", on_path), ("cache", "echo tool v2.0.0")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "tool").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / folder / "tool").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("HOLDSHORT_TOOLS_DIR", str(tmp_path / "cache"))
    assert Program("tool", (1, 9)).require() == tmp_path / found_in / "tool"
