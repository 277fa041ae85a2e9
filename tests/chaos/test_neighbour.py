"""One namespace does all that it can to hold up another."""

import contextlib
import os
import random

import pytest

from tests.chaos import faults
from tests.chaos.changes import BACKENDS
from tests.chaos.neighbour.acts import ACTS, bystanders
from tests.chaos.neighbour.running import Neighbour
from tests.chaos.neighbour.scene import NAMESPACE, Sizes, establish, remove
from tests.chaos.resources import Bundle, Deletion, Route
from tests.chaos.trial import Trial
from tests.support.user import User

SMALL = Sizes(
    config_maps=8,
    bundles=4,
    comment_bytes=200_000,
    forms=2,
    queries=8,
    crowd=50,
    events=256,
    reports=600,
)
SMALL_QUOTAS = {"quota_stored_mib": f"{NAMESPACE}=5", "quota_policy_mib": f"{NAMESPACE}=220"}
# Less than the neighbour's two policies may compile for, so that to wait for them is to fail.
SECONDS_FOR_A_CHANGE = 45


@contextlib.asynccontextmanager
async def beside_a_neighbour(trial, sizes):
    """It does everything at once during the block, and leaves nothing behind."""
    site = trial.site
    async with contextlib.AsyncExitStack() as held:
        user = await User.connect(site.stack.nats_url)
        held.push_async_callback(user.nats.close)
        ports = [site.backends[name].port for name in BACKENDS]
        neighbour = Neighbour(site.stack, user, ports, sizes, site.name_server)
        await establish(user, bystanders(neighbour.scene))
        trial.is_alone = False
        async with neighbour.acting(*neighbour.possible):
            yield
        await remove(user, reversed(bystanders(neighbour.scene)))
        trial.is_alone = True
    for name in ACTS:
        print(f"{name:<18}{neighbour.summary().get(name, 'left out: unshare does not work here')}")


@pytest.mark.timeout(400)
async def test_a_namespace_protects_revokes_and_deletes_beside_a_hostile_one(tmp_path):
    async with Trial.running(tmp_path, with_name_server=True, **SMALL_QUOTAS) as trial:

        async def after(*events):
            """What Ada and Bob then get from the route."""
            await trial.publish(*events)
            await trial.converge(SECONDS_FOR_A_CHANGE)
            return [(await trial.traffic.send(name, user))[:2] for user in ("ada", "bob")]

        name, site = "either-0", trial.site
        public = Route(name, 1000, service="web")
        protected = Route(name, 1001, service="web", bundle="staff")
        assert await after(public, Bundle("staff", "ada")) == [(200, 1000)] * 2
        components = [
            await site.user.record(f"holdshort.health.component.{one}") for one in site.services
        ]
        async with beside_a_neighbour(trial, SMALL):
            assert await after(protected) == [(200, 1001), (403, 1001)]
            assert await after(Bundle("staff", "bob")) == [(403, 1001), (200, 1001)]
            assert await after(Deletion(protected.key)) == [(200, 0)] * 2
        assert {verdict["state"] for seen in components for _, verdict in seen} == {"ok"}


@pytest.mark.long
@pytest.mark.timeout(0)
async def test_a_neighbour_at_full_size_among_random_faults(tmp_path, layout):
    seed = int(os.environ.get("SEED") or random.randrange(1_000_000))
    async with (
        Trial.running(tmp_path, layout, seed, with_name_server=True) as trial,
        beside_a_neighbour(trial, Sizes()),
    ):
        await faults.withstand(trial, seed, len(faults.DECK))
