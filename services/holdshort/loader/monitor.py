"""Measures the running OPA processes, and holds a namespace's to its share of memory and CPU."""

import asyncio
import itertools
import time
from collections.abc import Collection

from holdshort.loader import linux
from holdshort.loader.core.budget import Budget
from holdshort.loader.core.shares import greediest
from holdshort.loader.opa import OpaInstance

_EVERY_SECONDS = 0.5
_IDLE_EVERY_TICKS = 10


async def monitor(instances: Collection[OpaInstance], budget: Budget, threads: int) -> None:
    cores = linux.cores()
    half = cores[len(cores) // 2 :]
    confined: set[OpaInstance] = set()
    for tick in itertools.count():
        began = time.monotonic()
        await asyncio.sleep(_EVERY_SECONDS)
        serving = [opa for opa in instances if opa.footprint.is_serving]
        demands = []
        for opa in serving:
            # Most are idle, and then only give memory back.
            if (busy := opa.take_busy_seconds()) or tick % _IDLE_EVERY_TICKS == 0:
                opa.measure()
            demands.append((opa.namespace, threads * busy / (time.monotonic() - began)))

        overgrown = budget.to_restart()
        for opa in serving:
            if opa.footprint is overgrown:
                opa.kill("grew past --quota-policy-mib or --memory-budget-mib")

        # Priority cannot be given back without privileges, but cores can.
        namespace = greediest(demands, len(half))
        wanted = {opa for opa in serving if opa.namespace == namespace}
        for opa in (wanted ^ confined).intersection(instances):
            linux.keep_on(opa.child.pid, half if opa in wanted else cores)
        confined = wanted
