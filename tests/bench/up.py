"""How long `holdshort up` takes to be ready, and what it uses at rest."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from tests.e2e.stacks import Up

STARTS = 5
REST_SECONDS = 20
READY_TARGET_SECONDS = 5


def cpu_seconds(processes):
    return {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}


async def measure(folder):
    async with Up(folder) as up:
        starts = []
        for number in range(STARTS):
            await up.stop()
            up.state.rename(folder / str(number))
            began = time.time()
            await up.start()
            starts.append((up.state / "run.json").stat().st_mtime - began)

        pids = up.run_file["pids"] | {"up": up.child.pid}
        processes = {name: psutil.Process(pid) for name, pid in pids.items()}
        await asyncio.sleep(2)
        before = cpu_seconds(processes)
        await asyncio.sleep(REST_SECONDS)
        after = cpu_seconds(processes)
        shares = {name: (after[name] - before[name]) / REST_SECONDS for name in processes}
        memory = {name: process.memory_info().rss / 2**20 for name, process in processes.items()}

    median = statistics.median(starts)
    print("| Measure | Measured | Target | Ratio |\n|---|---|---|---|")
    print(
        f"| Start to ready, median of {STARTS} | {median:.2f} s (longest {max(starts):.2f} s) "
        f"| {READY_TARGET_SECONDS} s | {median / READY_TARGET_SECONDS:.2f} |"
    )
    print("\n| At rest | Share of one core | Resident memory |\n|---|---|---|")
    for name in processes:
        print(f"| {name} | {shares[name]:.2%} | {memory[name]:.0f} MiB |")
    print(f"| all | {sum(shares.values()):.2%} | {sum(memory.values()):.0f} MiB |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(Path(scratch)))
