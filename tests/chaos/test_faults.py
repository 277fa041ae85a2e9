"""Random changes under traffic, while every process is killed and frozen."""

import os
import random

import pytest

from tests.chaos import faults
from tests.chaos.trial import Trial


@pytest.mark.timeout(400)
async def test_each_process_is_killed_and_frozen(tmp_path):
    async with Trial.running(tmp_path, seed=1) as trial:
        await faults.withstand(trial, 1, len(faults.DECK))


@pytest.mark.long
@pytest.mark.timeout(0)
async def test_many_faults(tmp_path, layout):
    seed = int(os.environ.get("SEED") or random.randrange(1_000_000))
    async with Trial.running(tmp_path, layout, seed) as trial:
        await faults.withstand(trial, seed, int(os.environ.get("FAULTS") or 200))
