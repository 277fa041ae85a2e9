"""Churn for a long time, in which nothing may grow."""

import asyncio
import collections
import itertools
import json
import os
import time

import pytest

from holdshort.contracts.streams import HISTORY_BYTES
from tests.chaos import growth
from tests.chaos.resources import (
    Binding,
    Bundle,
    Deletion,
    Endpoints,
    Note,
    Route,
    Secret,
    Service,
    Timeout,
)
from tests.chaos.trial import Trial
from tests.support.bindings import counted

ROUND_SECONDS = 6
BALLAST_BYTES = 200_000
REMEMBERED = 10_000  # the deletions and transitions that the aggregator keeps
CACHED = 5_000  # visitors, after which the bounded caches of xds and the rules-compiler are full


def visitors(number):
    """Under a name that never returns, so that whatever is kept for a name piles up."""
    name = f"visitor-{number}"
    return [
        *(Service(name), Endpoints(name, "red"), Timeout(name, 30), Bundle(name, "ada")),
        *(Secret(name, "blue", f"password-of-{number}-alone"), Binding(name, name, "front")),
        Route(name, number, service=name, bundle=name, any_host=False),
        Route(f"{name}-bound", number, binding=name),
    ]


async def fill_the_histories(site):
    for start in range(0, REMEMBERED, 100):
        notes = [Note(f"passing-{number}", "") for number in range(start, start + 100)]
        for note in notes:
            body = json.dumps(note.document(site)).encode()
            await site.user.nats.publish(f"holdshort.apply.{note.key}", body)
        for note in notes:
            await site.user.nats.publish(f"holdshort.apply.{note.key}", Deletion.body)
        await site.user.verdict_becomes(notes[-1].key, reason="Deleted")


async def fill_the_caches(site):
    """A cache that is still filling would look like a leak."""
    for start in range(0, CACHED, 50):
        crowd = [
            one
            for number in range(start, start + 50)
            for one in visitors(10**6 + number)
            if number == start or not isinstance(one, Bundle)  # each would start an OPA
        ]
        for one in crowd:
            body = json.dumps(one.document(site)).encode()
            await site.user.nats.publish(f"holdshort.apply.{one.key}", body)
        await site.user.verdict_becomes(crowd[-1].key, ready=True)
        for one in reversed(crowd):
            await site.user.nats.publish(f"holdshort.apply.{one.key}", Deletion.body)
        await site.user.verdict_becomes(crowd[0].key, reason="Deleted")


@pytest.mark.long
@pytest.mark.timeout(0)
async def test_nothing_grows_under_churn(tmp_path, layout):
    seconds = 60 * float(os.environ.get("MINUTES") or 20)
    async with Trial.running(tmp_path, layout, requests_per_second=20) as trial:
        await fill_the_caches(trial.site)
        await fill_the_histories(trial.site)
        usage, staying = growth.Usage(trial.site), collections.deque()
        began, ballast = time.monotonic(), 0
        for number in itertools.count():
            await asyncio.sleep(began + number * ROUND_SECONDS - time.monotonic())
            if (progress := (time.monotonic() - began) / seconds) >= 1:
                break
            staying.append(visitors(number))
            leaving = staying.popleft() if len(staying) > 2 else ()
            await trial.publish(*staying[-1], *(Deletion(one.key) for one in leaving))
            await trial.publish(*trial.changes.some(20), pause=0.1)
            # The log is full after a quarter of the run, and has to be trimmed from then on.
            while ballast * BALLAST_BYTES < 4 * progress * HISTORY_BYTES:
                ballast += 1
                await trial.publish(Note("ballast", str(ballast).ljust(BALLAST_BYTES, "x")))
            await trial.converge()
            await usage.sample()
        trends = usage.trends()
        print(f"\n{number} rounds in {seconds / 60:g} minutes\n{growth.table(trends)}")
    assert [trend for trend in trends if not trend.is_flat] == []


def test_a_slow_leak_is_not_flat_and_a_warm_up_or_a_saw_tooth_is():
    def is_flat(measure, value):
        return growth.Trend.of("it", measure, [value(n) for n in range(200)]).is_flat

    assert is_flat(growth.MEMORY, lambda n: 50_000 + 500 * min(n, 60))
    assert is_flat(growth.STORED, lambda n: 114_000 + 2_300 * (n % 8))
    assert not is_flat(growth.MEMORY, lambda n: 50_000 + 40 * n)
    assert not is_flat(growth.TASKS, lambda n: 30 + n // 20)


async def test_a_service_tells_its_tasks_and_blocks(stack):
    await stack.start("intake")
    assert 1 < await counted(stack, "holdshort_tasks", "intake") < 100
    assert await counted(stack, "holdshort_memory_blocks", "intake") > 10_000
