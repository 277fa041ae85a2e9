"""More events than anything was sized for."""

import asyncio
import itertools
import json
import random

import pytest

from holdshort.contracts.streams import MIB, REPORTS
from holdshort.runtime import jetstream
from holdshort.runtime.connection import connect
from holdshort.runtime.consumer import scan
from holdshort.runtime.provisioning import ensure_streams
from tests.chaos.outcome import stored
from tests.chaos.resources import Deletion, Invalid, Note, Route
from tests.chaos.trial import Trial
from tests.support.commands import holdshort
from tests.support.documents import route
from tests.support.envoy import traffic
from tests.support.waiting import PATIENCE, eventually


async def test_a_good_revision_outlives_more_invalid_ones_than_the_history_holds(tmp_path):
    async with Trial.running(tmp_path) as trial:
        site, key = trial.site, Route.key_of("guarded-0")
        good = trial.model.versions[key][-1].revision
        await site.user.update_stream(
            (await site.stream("apply"))["config"] | {"max_bytes": 8 * MIB}
        )
        await site.restart("intake-0")  # which then keeps a quarter of that
        junk = Invalid(key, json.dumps(route("guarded-0", unknown="x" * 200_000)).encode())
        await trial.flood(itertools.repeat(junk, 20), stay_in_log=False)
        await trial.converge()
        await eventually(lambda: stored(site, "APPLY", seq=good), lambda event: event is None)

        for name in itertools.chain(*site.roles.values()):
            await site.restart(name)
        await trial.converge()
        await site.user.verdict_becomes(key, state="warn", reason="Invalid", active_revision=good)
        asked = ("history", "httproute", "shop/guarded-0", "-o", "json")
        oldest, *_ = (await holdshort(*asked, bus=site.stack.nats_url)).json()["revisions"]
        assert (oldest["revision"], oldest["current"]) == (good, True)


def burst(trial, count):
    """Edits and deletions of one name for each hundred events, with other changes among them."""
    chance = random.Random(count)
    for serial in range(count):
        name = f"burst-{chance.randrange(count // 100)}"
        made = chance.choice([Route(name, serial, service="web"), Note(name, str(serial))])
        yield Deletion(made.key) if chance.random() < 0.1 else made
        if serial % 100 == 0:
            yield from trial.changes.some(1)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.long)])
async def test_a_burst_is_worked_through_though_intake_dies_in_it(tmp_path, count):
    async with Trial.running(tmp_path) as trial:
        events = burst(trial, count)
        await trial.flood(itertools.islice(events, count // 2))
        await asyncio.gather(trial.site.restart("intake-0"), trial.flood(events))
        await trial.converge(seconds=600)
        assert trial.acknowledged > count


async def test_a_reader_catches_up_with_a_stream_that_is_never_idle(stack):
    async with connect(stack.nats_url, "holdshort", "test") as connection:
        await ensure_streams(connection)

        async def overwrite():
            await jetstream.store(connection, [(f"report.a.{n}", b"{}", None) for n in range(6)])
            await asyncio.sleep(0.001)

        async with traffic(overwrite), asyncio.timeout(PATIENCE):
            for _ in range(100):
                assert len(await scan(connection, REPORTS, "report.")) == 6
