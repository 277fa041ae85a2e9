"""`python -m tests.bench.observation [PART...]`; with no part, all of them."""

import asyncio
import contextlib
import random
import resource
import sys
import time
from statistics import median

import psutil
import uvloop

from holdshort.contracts.components import Component
from tests.bench.xds.site import Client, host_of, one_route, routes, running_site, static_envoy
from tests.support.documents import endpoints, route, rule, service
from tests.support.envoy import traffic
from tests.support.ports import accepts, free_port
from tests.support.waiting import eventually, has

WEB = route("web", hostnames=["web.example"])
ANSWER = one_route(direct_response={"status": 200, "body": {"inline_string": "ok"}})
SERVICES = 1000


def row(measure, found, target):
    print(f"| {measure} | {found} | {target} |", flush=True)


def spread(seconds):
    return f"median {median(seconds):.1f} s, at most {max(seconds):.1f} s, of {len(seconds)}"


async def replicated(site, count):
    """Backends that are processes of their own, behind `WEB`. Returns each one's port by name."""
    ports = {f"web{n}": await static_envoy(site.stack, f"web{n}", ANSWER) for n in range(count)}
    slices = [endpoints("web", port) for port in ports.values()]
    for name, part in zip(ports, slices, strict=True):
        part["metadata"]["name"] = name
    await site.apply([service("web"), *slices, WEB])
    return ports


def load(site, clients, pause=0):
    """Gives when each request began, and its status."""
    idle = [Client(site.stack.gateway_port) for _ in range(clients)]

    async def send():
        client, began = idle.pop(), time.perf_counter()
        status = await client.status("web.example", "/")
        ended = time.perf_counter()
        await asyncio.sleep(pause)
        idle.append(client)
        return began, ended, status

    return traffic(send, clients)


async def seconds_until(site, state):
    began = time.perf_counter()
    while (await site.user.verdict(WEB))["state"] != state:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return time.perf_counter() - began


async def revive(site, name, port):
    site.stack.respawn(name)
    await eventually(lambda: accepts(port))


async def verdicts():
    chance = random.Random(0)
    async with running_site() as site:
        await site.fill(1000)
        ((name, port),) = (await replicated(site, 1)).items()
        recoveries = []
        for what, target in (("no traffic", "10 s"), ("50 requests a second", "3 s")):
            deaths = []
            async with contextlib.nullcontext() if what == "no traffic" else load(site, 1, 0.02):
                for _ in range(8):
                    # Once it is no longer a suspect, and at any point between two probes.
                    await asyncio.sleep(10 + chance.uniform(0, 5))
                    await site.stack.kill(name)
                    deaths.append(await seconds_until(site, "not_ready"))
                    await revive(site, name, port)
                    recoveries.append(await seconds_until(site, "ok"))
            row(f"From a backend's death to `not_ready`, with {what}", spread(deaths), target)
        row("From its return to `ok`", spread(recoveries), "10 s")


async def failover():
    async with running_site() as site:
        ports = await replicated(site, 3)
        kills = []

        async def kill(name):
            began = time.perf_counter()
            await site.stack.kill(name)
            kills.append((began, time.perf_counter()))

        async def kill_one():
            await kill("web0")
            await asyncio.sleep(12)
            await revive(site, "web0", ports["web0"])

        async def restart_in_turn():
            for name, port in list(ports.items()) * 5:
                await kill(name)
                await revive(site, name, port)
                await asyncio.sleep(1)

        for what, fault in (
            ("one of three is killed", kill_one),
            ("all three are restarted in turn, five times", restart_in_turn),
        ):
            async with load(site, 8) as results:
                await asyncio.sleep(1)
                await fault()
            failed = [(began, ended) for began, ended, status in results if status != 200]
            new = [f for f in failed if not any(f[0] < dead and f[1] > at for at, dead in kills)]
            found = f"{len(new)} of {len(results):,}; {len(failed) - len(new)} in flight at a kill"
            row(f"Failed new requests when {what}", found, "0")


@contextlib.asynccontextmanager
async def many_services(site):
    """Each with three endpoints that no other has, which accept connections and no more."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    port = free_port()
    hosts = [[f"127.{k}.{n // 250}.{n % 250 + 1}" for k in (1, 2, 3)] for n in range(SERVICES)]
    every = [host for three in hosts for host in three]
    async with await asyncio.get_running_loop().create_server(asyncio.Protocol, every, port):
        for n, three in enumerate(hosts):
            await site.user.apply(service(f"s{n}"), endpoints(f"s{n}", port, addresses=three))
        site.count += 2 * SERVICES
        yield


async def changes():
    """Observation is on and off by turns, so that a drift of the machine counts for both."""
    seconds = {True: [], False: []}
    hosts = [host_of(number, 10) for number in range(0, 10_000, 10)]
    for observes in (True, False, False, True):
        async with running_site(observes) as site, many_services(site):
            await site.apply([service("web"), endpoints("web", site.backend_port), WEB])
            await site.apply(routes(10_000))
            seconds[observes] += await site.latencies(hosts, 300, "web")
    on, off = (median(seconds[observes]) * 1000 for observes in (True, False))
    found = f"{on:.1f} ms against {off:.1f} ms: {on / off:.2f}x"
    row("Event to first request at 10,000 routes, p50, against observation off", found, "1.15x")


async def cost_at_rest(observes, seconds=30):
    async with running_site(observes) as site, many_services(site):
        each = [
            route(f"r{n}", rule(backend=f"s{n}"), hostnames=[host_of(n, 1)])
            for n in range(SERVICES)
        ]
        await site.apply(each)
        await asyncio.sleep(10)
        names = ["envoy", "nats", *Component]
        processes = [psutil.Process(site.stack.processes[name].pid) for name in names]
        subjects = ("readiness.>", "health.resource.>", "output.>")
        heard = [await site.user.record(f"holdshort.{subject}") for subject in subjects]
        before = [sum(one.cpu_times()[:2]) for one in processes]
        await asyncio.sleep(seconds)
        used = [sum(one.cpu_times()[:2]) - b for one, b in zip(processes, before, strict=True)]
        await eventually(site.user.overall, has(state="ok"))
        return used[0] / seconds, sum(used[1:]) / seconds, sum(map(len, heard))


async def rest():
    (envoy, ours, published), (envoy_off, ours_off, _) = [
        await cost_at_rest(on) for on in (True, False)
    ]
    added = envoy + ours - envoy_off - ours_off
    found = f"{added:.1%}: Envoy {envoy:.1%} against {envoy_off:.1%}"
    found += f", the rest {ours:.1%} against {ours_off:.1%}"
    row("Share of a core that observing 1,000 Services of three endpoints adds", found, "10%")
    row("Messages about resources in 30 s at rest", published, "0")


PARTS = [verdicts, failover, changes, rest]

if __name__ == "__main__":
    print("| Measure | Found | Target |\n|---|---|---|")
    by_name = {part.__name__: part for part in PARTS}
    for name in sys.argv[1:] or by_name:
        uvloop.run(by_name[name]())
