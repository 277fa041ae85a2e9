"""`python -m tests.bench.binder [bus] [latency] [cluster] [scale] [webhook]`, by default all."""

import asyncio
import contextlib
import sys
import tempfile
from pathlib import Path

from tests.bench.binder import costs, latency, webhook
from tests.support.kubernetes import missing_programs
from tests.support.stack import Stack

PARTS = {
    "bus": costs.on_the_bus,
    "latency": latency.measure,
    "cluster": costs.in_a_cluster,
    "scale": costs.at_scale,
    "webhook": webhook.measure,
}


async def main(names):
    print("| Measure | Binder | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    for name in names:
        if name in ("cluster", "scale", "webhook") and (missing := missing_programs()):
            print(f"| {name}: skipped, as PATH lacks {missing} | | | | |")
            continue
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(Stack(Path(folder))) as stack,
        ):
            await stack.start_nats()
            async for row in PARTS[name](stack):
                print(f"| {' | '.join(map(str, row))} |", flush=True)


if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"no such part: {', '.join(unknown)}; there are {', '.join(PARTS)}")
asyncio.run(main(sys.argv[1:] or PARTS))
