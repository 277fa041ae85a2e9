"""What the webhook adds to the creation of a Pod, against a namespace that has no bindings."""

import asyncio
import contextlib
import itertools
import statistics
import time

from tests.support.bindings import POD, binding, pod, selecting
from tests.support.documents import document, secret
from tests.support.kubernetes import Cluster
from tests.support.ports import free_port
from tests.support.waiting import eventually

ROUNDS, CROWD, FLOOD = 100, 1_000, 16
USES = {"uses": "db"}

_serial = itertools.count()


async def create(admin):
    """A dry run, which leaves nothing for the reconciler. Returns its seconds and its result."""
    made = document("v1", "Pod", f"p{next(_serial)}", labels=USES, spec=pod())
    started = time.perf_counter()
    status, answer, _ = await admin.create(made, "?dryRun=All")
    result = "refused" if status != 201 else "bound" if "volumes" in answer["spec"] else "unbound"
    return time.perf_counter() - started, result


async def compared(title, bound, plain):
    pairs = [(await create(bound), await create(plain)) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(pair[side][0] for pair in pairs) for side in (0, 1))
    count = sum(pair[0][1] == "bound" for pair in pairs)
    title = f"Webhook: creating a Pod, {title} ({count} of {ROUNDS} bound)"
    return title, f"{ours * 1000:.1f} ms", f"{theirs * 1000:.1f} ms", f"{ours / theirs:.1f}", "none"


async def flood(admin):
    while True:
        await create(admin)


async def measure(stack):
    async with contextlib.AsyncExitStack() as held:
        cluster = held.enter_context(contextlib.closing(Cluster(stack.folder)))
        await cluster.start()
        small, crowded, plain = [
            await held.enter_async_context(cluster.admin(name))
            for name in ("small", "crowded", "plain")
        ]
        address = f"127.0.0.1:{free_port()}"
        webhook = {"webhook": address, "webhook_url": f"https://{address}"}
        await stack.start("binder", kubeconfig=cluster.kubeconfig(), **webhook)
        others = [binding(f"other-{number}", workload="absent") for number in range(CROWD - 1)]
        await crowded.apply_many(others)
        for admin in (small, crowded):
            await admin.apply(secret("db", type="sql"), binding(workload=selecting(POD, **USES)))
            await admin.settles(binding(), "NoWorkloads")
            await eventually(lambda admin=admin: create(admin), lambda made: made[1] == "bound")
        await crowded.settles(others[-1], "WorkloadNotFound")

        yield await compared("with one binding in its namespace", small, plain)
        yield await compared(f"with {CROWD:,}", crowded, plain)
        floods = [asyncio.create_task(flood(crowded)) for _ in range(FLOOD)]
        yield await compared("with one, while the namespace of 1,000 floods", small, plain)
        for task in floods:
            task.cancel()
