"""`make demo`: the main job against `holdshort up`, with its commentary."""

import asyncio
import functools
import shutil
import sys
import tempfile
from pathlib import Path

from tests.e2e.main_job import MainJob
from tests.e2e.stacks import Up

say = functools.partial(print, flush=True)


async def play(folder):
    say("\nStarting NATS, six services and Envoy with `holdshort up`, and the example shop.")
    async with Up(folder) as stack:
        await MainJob(stack, say).play()
        await stack.stop()


def main():
    folder = Path(tempfile.mkdtemp(prefix="holdshort-demo-"))
    try:
        asyncio.run(play(folder))
    except AssertionError as failure:
        sys.exit(f"\nThis step failed: {failure}\nThe logs are in {folder}")
    except KeyboardInterrupt:
        sys.exit(130)
    shutil.rmtree(folder)
    say("\nEvery step was checked, and everything is stopped. Next: docs/running.md")


if __name__ == "__main__":
    main()
