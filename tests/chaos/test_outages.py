"""The bus is away, and meanwhile the services that proxies depend on start again."""

import asyncio
import contextlib

import pytest

from tests.chaos.changes import NAMES
from tests.chaos.faults import frozen
from tests.chaos.model import USERS
from tests.chaos.resources import Route
from tests.chaos.trial import Trial
from tests.support.waiting import eventually


@contextlib.asynccontextmanager
async def killed_bus(site):
    await site.kill("nats")
    yield
    site.stack.respawn("nats")


@contextlib.asynccontextmanager
async def frozen_bus(site):
    with frozen(site.process("nats")):
        yield


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("outage", "seconds"),
    [(killed_bus, 7), (frozen_bus, 7), pytest.param(killed_bus, 130, marks=pytest.mark.long)],
)
async def test_proxies_serve_through_an_outage_of_the_bus(tmp_path, outage, seconds):
    async with Trial.running(tmp_path) as trial:
        site = trial.site

        async def answers():
            return [await trial.traffic.send(name, user) for name in NAMES[Route] for user in USERS]

        before = await answers()
        assert {reply.status for reply in before} == {200, 403}

        async with outage(site):
            await asyncio.sleep(seconds)
            for (name,) in site.services.values():
                await site.says(name, state="not_ready", reason="BusUnreachable")
                assert (await site.stack.probe(name, "/livez"))[0] == 200
            status, text = await site.stack.probe("health-aggregator-0", "/health")
            assert status == 503
            assert "BusUnreachable" in text
            assert await answers() == before

            # An xds that knows nothing must say nothing, and OPA comes back without the bus.
            await site.restart("xds-0")
            site.engines()[0].kill()
            await site.says("xds-0", state="not_ready", reason="BusUnreachable")
            await eventually(answers, lambda now: now == before)

        await trial.publish(*trial.changes.some(30))
