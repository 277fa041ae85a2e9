"""Under seeded faults in backends, names, certificates and policies, verdicts match requests."""

import asyncio
import contextlib
import os
import random
import time
from collections import Counter

import aiohttp
import pytest

from tests.chaos.site import Site
from tests.chaos.subjects import Backends, Certificate, Name, Policy
from tests.support import documents as make
from tests.support.waiting import PATIENCE

# What docs/health.md promises: the seconds until a verdict has followed.
FOLLOWS_SECONDS = 10
DEATH_UNDER_TRAFFIC_SECONDS = 3
SAMPLES_OF_A_FAULT = 50
PAUSE_SECONDS = 0.05


class Sampler:
    def __init__(self, site, is_timed):
        self.counts = Counter()
        self.untrue = []
        self._site = site
        self._is_timed = is_timed

    async def go_through(self, subject, chance, rounds):
        last = "none"
        for _ in range(rounds):
            fault = last = chance.choice([one for one in subject.FAULTS if one != last])
            await subject.inflict(fault)
            has_traffic = chance.random() < 0.5 or subject.FAULTS[fault].needs_traffic
            await self._let_it_follow(subject, fault, has_traffic)
            for _ in range(SAMPLES_OF_A_FAULT):
                await self._sample(subject, fault)
                await asyncio.sleep(PAUSE_SECONDS)

    async def _let_it_follow(self, subject, fault, has_traffic):
        """For the promised time or, where the machine may be busy, until it has."""
        is_quick = has_traffic and fault in ("all dead", "dead")
        seconds = DEATH_UNDER_TRAFFIC_SECONDS if is_quick else FOLLOWS_SECONDS
        deadline = time.monotonic() + (seconds if self._is_timed else PATIENCE)
        since = time.monotonic()
        while time.monotonic() < deadline:
            if has_traffic:
                await subject.works()
            if (await self._site.user.verdict(subject.route))["state"] != subject.FAULTS[
                fault
            ].state:
                since = time.monotonic()
            # The last fault may have had the same state, so it must have lasted.
            elif not self._is_timed and time.monotonic() - since > FOLLOWS_SECONDS / 2:
                return
            await asyncio.sleep(PAUSE_SECONDS)

    async def _sample(self, subject, fault):
        verdict = await self._site.user.verdict(subject.route)
        works = await subject.works()
        outcome = f"{verdict['state']}, and it {'works' if works else 'fails'}"
        self.counts[outcome] += 1
        if (verdict["state"] == "ok" and not works) or (works and not verdict["ready"]):
            self.untrue.append(f"{subject.name}, {fault}: {outcome} ({verdict['reason']})")


async def sample(folder, layout, seed, each, rounds, is_timed):
    async with (
        Site.running(folder, layout) as site,
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(30)) as session,
        contextlib.AsyncExitStack() as held,
    ):
        kinds = (Backends, Name, Certificate, Policy)
        subjects = [
            kind(f"{kind.__name__.lower()}{n}", site, session)
            for kind in kinds
            for n in range(each)
        ]
        http = make.listener(site.stack.gateway_port, allowedRoutes={"namespaces": {"from": "All"}})
        https = [one.listener for one in subjects if isinstance(one, Certificate)]
        await site.user.apply(make.gateway("gateway", http, *https, namespace="default"))
        for subject in subjects:
            await subject.start(held)
        for subject in subjects:
            await site.user.verdict_becomes(subject.route, state="ok")
        sampler = Sampler(site, is_timed)
        async with asyncio.TaskGroup() as tasks:
            for subject in subjects:
                chance = random.Random(f"{subject.name} {seed}")
                tasks.create_task(sampler.go_through(subject, chance, rounds))
    print(f"\nSEED={seed} LAYOUT={layout}, {len(subjects) * rounds} faults")
    for outcome, count in sorted(sampler.counts.items()):
        print(f"{outcome:<32}{count:>8,}")
    assert Counter(sampler.untrue) == {}
    return sampler.counts


@pytest.mark.timeout(400)
async def test_verdicts_come_to_match_requests(tmp_path):
    counts = await sample(tmp_path, "single", seed=1, each=1, rounds=3, is_timed=False)
    assert {"ok, and it works", "not_ready, and it fails", "warn, and it fails"} <= counts.keys()


@pytest.mark.long
@pytest.mark.timeout(0)
async def test_verdicts_match_requests_within_the_promised_times(tmp_path, layout):
    seed = int(os.environ.get("SEED") or random.randrange(1_000_000))
    counts = await sample(tmp_path, layout, seed, each=4, rounds=13, is_timed=True)
    assert counts.total() >= 10_000
