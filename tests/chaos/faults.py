"""Kills and freezes, dealt from a shuffled deck so that each process gets both."""

import asyncio
import contextlib
import itertools
import time
from collections import defaultdict
from random import Random
from typing import NamedTuple

import psutil

from holdshort.contracts.components import Component
from tests.support.waiting import eventually

ROLES = (*(component.value for component in Component), "opa", "envoy", "nats")
DECK = tuple(itertools.product(("kill", "freeze"), ROLES))
FAULTS_IN_A_ROUND = 5
CHANGES_FOR_A_FAULT = 6

# A blink; longer than a lease; longer than a report lives or a request on the bus waits.
_FREEZE_SECONDS = {(0.2, 2): 7, (3.5, 5): 2, (7, 11): 1}
_DEAD_SECONDS = {(0, 1): 4, (3.5, 7): 1}


class Fault(NamedTuple):
    action: str
    role: str
    copy: int  # which of the role's processes, counting round
    after: float  # the seconds since the one before
    seconds: float

    def __str__(self):
        return f"{self.action} {self.role} {self.seconds:.1f} s"


def deal(random):
    while True:
        for action, role in random.sample(DECK, len(DECK)):
            spans = _DEAD_SECONDS if action == "kill" else _FREEZE_SECONDS
            (span,) = random.choices(list(spans), list(spans.values()))
            yield Fault(
                action, role, random.randrange(6), random.uniform(0, 2), random.uniform(*span)
            )


async def withstand(trial, seed, count):
    """Rounds of faults among random changes, each of which has to converge."""
    deck = itertools.islice(deal(Random(f"faults {seed}")), count)
    print(f"\nSEED={seed} FAULTS={count} LAYOUT={trial.site.layout}")
    while some := list(itertools.islice(deck, FAULTS_IN_A_ROUND)):
        print(time.strftime("%H:%M:%S", time.gmtime()), ", ".join(map(str, some)), flush=True)
        events = trial.changes.some(len(some) * CHANGES_FOR_A_FAULT)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(inflict(trial.site, some))
            tasks.create_task(trial.publish(*events, pause=0.2))
        await trial.converge()


async def inflict(site, faults):
    """Faults overlap, except on one process. Returns once all are over."""
    turns = defaultdict(asyncio.Lock)

    async def one(fault):
        if fault.role == "opa":
            async with turns[fault.role]:
                await _on_an_engine(site, fault)
        else:
            names = site.roles[fault.role]
            async with turns[name := names[fault.copy % len(names)]]:
                await _on_a_process(site, fault, name)

    async with asyncio.TaskGroup() as tasks:
        for fault in faults:
            await asyncio.sleep(fault.after)
            tasks.create_task(one(fault))


@contextlib.contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):  # the loader kills an OPA that hangs
            process.resume()


async def _on_a_process(site, fault, name):
    if fault.action == "kill":
        await site.kill(name)
        await asyncio.sleep(fault.seconds)
        site.stack.respawn(name)
    else:
        site.check_alive(name)
        with frozen(site.process(name)):
            await asyncio.sleep(fault.seconds)


async def _on_an_engine(site, fault):
    """The loader starts OPA again, so that is left to it."""
    while True:
        engines = await eventually(site.engines)
        engine = engines[fault.copy % len(engines)]
        with contextlib.suppress(psutil.NoSuchProcess):
            if fault.action == "kill":
                return engine.kill()
            with frozen(engine):
                return await asyncio.sleep(fault.seconds)
