"""Runs the tutorial's commands as they are written, with free ports in place of the usual ones."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from holdshort.runtime.processes import ProcessGroup
from tests.e2e.stacks import EXAMPLES, ROOT
from tests.support.ports import accepts, free_port
from tests.support.waiting import eventually

STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def pattern_of(shown):
    """The lines in order, with others between them and however wide the columns are."""
    lines = (re.escape(" ".join(line.split())) for line in shown.splitlines())
    assert shown
    return re.compile(
        "(?ms)" + ".*?".join(f"^{line}$".replace(r"\.\.\.", r"[^\n]*") for line in lines)
    )


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is absent")
async def test_the_tutorial_prints_what_it_shows(tmp_path):
    ports = {usual: str(free_port()) for usual in ("4222", "8080", "9001", "9002")}

    def moved(text):
        return re.sub("|".join(ports), lambda usual: ports[usual[0]], text)

    for path in EXAMPLES.glob("*/*.*"):
        copy = tmp_path / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(moved(path.read_text()))
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "NATS_URL": f"nats://127.0.0.1:{ports['4222']}",
        "HOLDSHORT_NATS_PORT": ports["4222"],
        "HOLDSHORT_GATEWAY_PORT": ports["8080"],
        "HOLDSHORT_FREE_PORTS": "true",
        "no_proxy": "*",
    }
    options = {"cwd": tmp_path, "env": os.environ | variables, "stderr": subprocess.STDOUT}
    (up, _), (shop, _), *steps = STEP.findall(moved((ROOT / "docs/tutorial.md").read_text()))
    assert len(steps) > 5

    async def run(commands):
        done = await asyncio.to_thread(
            subprocess.run, ["sh", "-c", commands], stdout=subprocess.PIPE, text=True, **options
        )
        return "\n".join(" ".join(line.split()) for line in done.stdout.splitlines())

    with ProcessGroup() as family, (tmp_path / "terminals.log").open("wb") as log:
        # The download lasts until the step that looks at it is over, however slow the machine is.
        servers = [
            family.start(["sh", "-c", f"exec {command}"], stdout=log, **options)
            for command in (up, f"{shop.strip()} --delay 3600")
        ]
        await eventually((tmp_path / ".holdshort" / "run.json").exists)
        await eventually(lambda: accepts(int(ports["9002"])))
        for commands, shown in steps:
            if "Downloading" in shown:
                await eventually(partial(run, commands), pattern_of(shown).search)
                await run(f"curl -s -X POST 127.0.0.1:{ports['9002']}/hurry")
            else:
                printed = await run(commands)
                assert pattern_of(shown).search(printed), f"{commands}\n{printed}"
        await asyncio.gather(*(server.stop() for server in servers))
