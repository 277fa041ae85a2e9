"""Events, memory, connections and requests. These are counts, so a busy machine does no harm."""

import asyncio
import contextlib
import functools
import itertools
import sys

import psutil

from tests.bench.binder import baselines
from tests.support.bindings import binding, counted, deployment, open_watches, selecting
from tests.support.documents import secret
from tests.support.kubernetes import Cluster
from tests.support.user import User
from tests.support.waiting import eventually, has

UNRELATED, UPDATES, MANY, REST_SECONDS = 10_000, 1_000, 1_000, 60
EVENTS, REQUESTS = "holdshort_watch_events", "holdshort_binder_api_requests"

_serial = itertools.count()
patiently = functools.partial(eventually, seconds=600)


def bound_set(number, namespace="shop"):
    name = f"app-{number}"
    login = secret(name, namespace, type="sql", host="db.test", port="5432", password="x" * 32)
    return [login, deployment(name, namespace), binding(name, namespace, name, name)]


def unrelated(number):
    return secret(f"other-{number}", data=str(next(_serial)).ljust(2048, "x"))


def updates():
    """Half are to Secrets and half to Deployments, in the bindings' own namespace."""
    secrets = [unrelated(number) for number in range(UPDATES // 2)]
    labels = ({"serial": str(next(_serial))} for _ in secrets)
    return secrets + [deployment(f"other-{n}", labels=each) for n, each in enumerate(labels)]


def megabytes(stack, name):
    return psutil.Process(stack.processes[name].pid).memory_info().rss / 1e6


class Scene:
    """A binder and an informer, side by side, and a way to apply documents where they look."""

    def __init__(self, stack, user, apply, where):
        self.stack, self.user, self.apply, self.where = stack, user, apply, where

    async def informer(self):
        return await eventually(lambda: self.user.request("bench.informer"))

    async def bind(self, documents):
        bindings = [one for one in documents if one["kind"] == "ServiceBinding"]
        await self.apply([one for one in documents if one["kind"] != "ServiceBinding"])
        await self.apply(bindings)
        for one in bindings:
            await patiently(functools.partial(self.user.readiness, "binder", one), has(state="ok"))
        await asyncio.sleep(1)

    async def events(self, case, target):
        """The events that each side receives for the unrelated updates."""
        ours, theirs = await counted(self.stack, EVENTS), (await self.informer())["events"]
        await self.apply(updates())
        await patiently(self.informer, lambda found: found["events"] >= theirs + UPDATES)
        await asyncio.sleep(1)
        ours = await counted(self.stack, EVENTS) - ours
        theirs = (await self.informer())["events"] - theirs
        title = f"{self.where}: events from {UPDATES:,} unrelated updates, {case}"
        return title, f"{ours:.0f}", theirs, f"{ours / theirs:.2f}", target

    async def memory(self, restart):
        """The growth of each side. The binder's is the larger of running on and starting anew."""
        ours, theirs = megabytes(self.stack, "binder"), megabytes(self.stack, "informer")
        await self.apply([unrelated(number) for number in range(UNRELATED)])
        await patiently(self.informer, lambda found: found["objects"] >= UNRELATED)
        running = megabytes(self.stack, "binder")
        await self.stack.stop("binder")
        await restart()
        await self.bind(TEN)
        ours = max(running, megabytes(self.stack, "binder")) - ours
        theirs = megabytes(self.stack, "informer") - theirs
        title = f"{self.where}: memory added by {UNRELATED:,} unrelated 2 KB Secrets"
        return title, f"{ours:.1f} MB", f"{theirs:.1f} MB", f"{ours / theirs:.2f}", "within 2 MB"


TEN = [document for number in range(10) for document in bound_set(number)]
SELECTING = [binding("selecting", service="app-0", workload=selecting(uses="db"))]


def start_informer(stack, role, *arguments):
    stack.spawn("informer", [sys.executable, baselines.__file__, role, stack.nats_url, *arguments])


async def on_the_bus(stack):
    async def apply(documents):
        for start in range(0, len(documents), 50):
            await asyncio.gather(*map(user.apply, documents[start : start + 50]))

    user = await User.connect(stack.nats_url)
    scene = Scene(stack, user, apply, "Bus")
    start_informer(stack, "bus-informer")
    await stack.start("intake", "binder")
    await scene.informer()
    await scene.bind(TEN)
    yield await scene.memory(lambda: stack.start("binder"))
    yield await scene.events("10 bindings by name", 0)
    await scene.bind(SELECTING)
    yield await scene.events("with a selector", "none")
    await scene.bind([document for number in range(10, MANY) for document in bound_set(number)])
    size = f"{megabytes(stack, 'binder'):.0f} MB"
    yield f"Bus: memory with {MANY:,} bindings", size, "", "", "under 120 MB"
    await user.close()


@contextlib.asynccontextmanager
async def cluster_scene(stack):
    with contextlib.closing(Cluster(stack.folder)) as cluster:
        await cluster.start()
        user = await User.connect(stack.nats_url)
        async with cluster.admin("shop") as admin:
            scene = Scene(stack, user, admin.apply_many, "Cluster")
            start_informer(
                stack, "cluster-informer", cluster.url, cluster.authority, cluster.admin_token
            )
            start = functools.partial(stack.start, "binder", kubeconfig=cluster.kubeconfig())
            await start()
            await scene.informer()
            yield scene, cluster, admin, start
        await user.close()


async def in_a_cluster(stack):
    async with cluster_scene(stack) as (scene, _, _, start):
        await scene.bind(TEN)
        yield await scene.memory(start)
        yield await scene.events("10 bindings by name", 0)
        await scene.bind(SELECTING)
        yield await scene.events("with a selector", "none")
        before = megabytes(stack, "binder")
        await scene.bind([document for number in range(10, 20) for document in bound_set(number)])
        added = f"{megabytes(stack, 'binder') - before:.1f} MB"
        yield "Cluster: memory added by coalescing over those Secrets", added, "", "", "none"
        yield await scene.events("20 bindings, coalesced", "none")


async def at_scale(stack):
    async def other_requests():
        return await counted(stack, REQUESTS) - await counted(stack, REQUESTS, verb="watch")

    async with cluster_scene(stack) as (scene, cluster, admin, _):
        namespaces = [f"team-{number}" for number in range(100)]
        await asyncio.gather(*map(admin.add_namespace, namespaces))
        await scene.bind([d for n in range(MANY) for d in bound_set(n, namespaces[n % 100])])

        before = await other_requests()
        await asyncio.sleep(REST_SECONDS)
        asked = f"{await other_requests() - before:.0f}"
        yield "Cluster: requests in a minute at rest, beyond renewing watches", asked, "", "", 0

        title = f"Cluster: {MANY:,} bindings in {len(namespaces)} namespaces"
        ours, theirs = megabytes(stack, "binder"), megabytes(stack, "informer")
        sizes = f"{ours:.0f} MB", f"{theirs:.0f} MB", f"{ours / theirs:.2f}"
        yield f"{title}, memory", *sizes, "under 120 MB"
        held = sum(bool(watch["bindings"]) for watch in await open_watches(scene.user))
        sockets = psutil.Process(stack.processes["binder"].pid).net_connections()
        count = sum(bool(one.raddr) and one.raddr.port == cluster.port for one in sockets)
        yield f"{title}, watches", f"{held} ({count} connections in all)", 2, "", "at most 256"
