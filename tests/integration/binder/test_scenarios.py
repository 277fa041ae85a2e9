"""The conformance scenarios, judged by the stored workloads. tests/pods runs them on pods."""

import asyncio

import pytest

from tests.support.binding_scenarios import SCENARIOS
from tests.support.cases import CASES, needs_cases

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_with_our_definitions(shared_binder, admin, scenario):
    await scenario(admin)


@needs_cases
async def test_with_the_specifications_own_definitions(new_cluster, stack):
    async def play(scenario):
        async with cluster.admin(scenario.__name__.replace("_", "-")) as admin:
            await scenario(admin)

    with new_cluster() as cluster:
        await cluster.start(sorted(CASES.glob("servicebinding/*.yaml")))
        await stack.start("binder", kubeconfig=cluster.kubeconfig())
        await asyncio.gather(*map(play, SCENARIOS))
