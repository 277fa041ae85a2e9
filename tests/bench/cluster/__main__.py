import asyncio
import contextlib
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import uvloop

from tests.bench.loader.__main__ import row
from tests.bench.loader.load import http, load, tcp
from tests.support.bindings import binding
from tests.support.bundles import ALLOW
from tests.support.cluster import NODES, Cluster
from tests.support.documents import bundle, endpoints, route, rule, service
from tests.support.envoy import Envoy, echo_backend
from tests.support.kuma import MESH, timeout
from tests.support.user import User, key_of
from tests.support.waiting import PATIENCE, eventually, has

ONE_NODE = NODES[:1]
ROLLS = 3
KILLS = 2
CHANGES = 100

# A change that each writer must act on.
WORK = {
    "intake": lambda name: service(name),
    "binder": lambda name: binding(name),
    "rules-compiler": lambda name: timeout(name, "shop", MESH, "5s"),
    "health-aggregator": lambda name: service(name),
}
_numbers = itertools.count()


@contextlib.asynccontextmanager
async def running(nodes):
    """The same nats-server, syncing each write, whether alone or in a cluster."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Cluster(Path(folder), nodes)) as stack,
    ):
        await stack.start_nats()
        user = await User.connect(stack.nats_url)
        yield stack, user
        await user.close()


@contextlib.asynccontextmanager
async def gateway(nodes):
    async with running(nodes) as (stack, user), echo_backend() as backend:
        await stack.start("intake", "xds", "health-aggregator")
        await Envoy.start(stack)
        first = route("first", rule("/first"))
        await user.apply(service("web"), endpoints("web", backend.port), first)
        await user.verdict_becomes(first, state="ok")
        yield stack, user


async def roll():
    async with gateway(ONE_NODE) as (stack, user):
        orders = route("orders", rule("/orders", bundle="orders"))
        await user.apply(bundle("orders", files={"policy.rego": ALLOW}), orders)
        for name in "ab":
            await stack.start("loader", name=name)
        await user.verdict_becomes(orders, state="ok")
        request = http("GET /orders", {"host": "shop.test"})
        for signal, end in ("SIGTERM", stack.stop), ("SIGKILL", stack.kill):
            async with load(tcp(stack.gateway_port), request, 8) as statuses:
                for name in "ab" * ROLLS:
                    await end(name)
                    await stack.start("loader", name=name)
            failed = statuses.total() - statuses[200]
            measure = f"Failed protected requests, two loaders restarted {ROLLS} times by {signal}"
            row(measure, failed, f"{statuses.total():,} sent", "", 0, failed == 0)


async def takeover(stack, user, component):
    """Kills the holder as it renews, which is the worst moment. Gives the seconds and the TTL."""
    for name in (f"{component}-a", f"{component}-b"):
        if name not in stack.processes or stack.processes[name].process.returncode is not None:
            await stack.start(component, name=name)
    document = WORK[component](f"change-{next(_numbers)}")
    speaker = "health.resource" if component == "health-aggregator" else f"readiness.{component}.*"
    words = await user.nats.subscribe(f"holdshort.{speaker}.{key_of(document)}")
    tenure = await eventually(lambda: user.stored(f"lease.{component}"), has(ready=True))
    renewals = await user.nats.subscribe(f"holdshort.lease.{component}", max_msgs=1)
    await renewals.next_msg(PATIENCE)
    began = time.perf_counter()
    await stack.kill(tenure["instance"])
    await user.apply(document)
    await words.next_msg(PATIENCE)
    return time.perf_counter() - began, tenure["ttl"]


def takeover_row(what, seconds, ttl):
    sides = f"{seconds:.2f} s", f"a TTL of {ttl:g} s", f"{seconds / ttl:.2f}"
    row(f"Changes flow after {what}", *sides, "at most 1.5", seconds <= 1.5 * ttl)


async def failover():
    async with running(ONE_NODE) as (stack, user):
        for component in WORK:
            longest = max([await takeover(stack, user, component) for _ in range(KILLS)])
            takeover_row(f"{component} is killed, longest of {KILLS}", *longest)
    async with running(NODES) as (stack, user):
        takeover_row("intake is killed, on three nodes", *await takeover(stack, user, "intake"))


async def first_request(stack, user, session):
    name = f"route-{next(_numbers)}"
    added = route(name, rule(f"/{name}"))
    began = time.perf_counter()
    await user.apply(added)
    async with asyncio.timeout(PATIENCE):
        while True:
            async with session.get(f"http://127.0.0.1:{stack.gateway_port}/{name}") as response:
                if response.status == 200:
                    break
            await asyncio.sleep(0.001)
    took = time.perf_counter() - began
    await user.verdict_becomes(added, state="ok")
    return took * 1000


async def propagation():
    async with (
        gateway(NODES) as three,
        gateway(ONE_NODE) as one,
        aiohttp.ClientSession() as session,
    ):
        turns = [
            [await first_request(*side, session) for side in (three, one)] for _ in range(CHANGES)
        ]
    clustered, alone = map(statistics.median, zip(*turns, strict=True))
    sides = f"{clustered:.1f} ms", f"{alone:.1f} ms on one", f"{clustered / alone:.2f}"
    measure = f"Event to first request on three nodes, median of {CHANGES}"
    row(measure, *sides, "at most 3", clustered <= 3 * alone)


if __name__ == "__main__":
    measures = {each.__name__: each for each in (roll, failover, propagation)}
    print("| Measure | Measured | Against | Ratio | Target | |\n|---|---|---|---|---|---|")
    for chosen in sys.argv[1:] or measures:
        uvloop.run(measures[chosen]())
