"""Random changes under traffic, while every process is killed and frozen."""

import asyncio
import itertools
import os
import random
import time

import pytest

from tests.chaos import faults
from tests.chaos.trial import Trial

FAULTS_IN_A_ROUND = 5
CHANGES_FOR_A_FAULT = 6


async def withstand(trial, seed, count):
    deck = itertools.islice(faults.deal(random.Random(f"faults {seed}")), count)
    print(f"\nSEED={seed} FAULTS={count} LAYOUT={trial.site.layout}")
    while some := list(itertools.islice(deck, FAULTS_IN_A_ROUND)):
        print(time.strftime("%H:%M:%S", time.gmtime()), ", ".join(map(str, some)), flush=True)
        events = trial.changes.some(len(some) * CHANGES_FOR_A_FAULT)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(faults.inflict(trial.site, some))
            tasks.create_task(trial.publish(*events, pause=0.2))
        await trial.converge()


@pytest.mark.timeout(400)
async def test_each_process_is_killed_and_frozen(tmp_path):
    async with Trial.running(tmp_path, seed=1) as trial:
        await withstand(trial, 1, len(faults.DECK))


@pytest.mark.long
@pytest.mark.timeout(0)
async def test_many_faults(tmp_path, layout):
    seed = int(os.environ.get("SEED") or random.randrange(1_000_000))
    async with Trial.running(tmp_path, layout, seed) as trial:
        await withstand(trial, seed, int(os.environ.get("FAULTS") or 200))
