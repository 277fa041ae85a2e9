import contextlib
import random

import pytest

from holdshort.contracts.kinds.bundle import POLICY_BUNDLE
from holdshort.contracts.quotas import Limits
from holdshort.loader.core.budget import Budget, Footprint, NoRoomError
from holdshort.loader.core.failures import MIB


def budget_of(total, quota):
    return Budget(total * MIB, Limits(quota))


def activate(budget, path, mib):
    """As a bundle does it: the new process is admitted beside the old, which then ends."""
    new = Footprint(POLICY_BUNDLE.key(*path.split("/")), int(mib * MIB))
    budget.footprints.add(new)
    try:
        budget.reserve(new.key, budget.admit(new))
    except NoRoomError:
        budget.footprints.remove(new)
        raise
    budget.footprints -= {one for one in budget.footprints if one.key == new.key} - {new}
    new.is_serving = True
    return new


def test_a_namespace_reserves_room_to_grow_and_a_second_copy_of_its_largest_bundle():
    budget = budget_of(1000, 400)
    activate(budget, "shop/a", 100)
    activate(budget, "shop/b", 20)
    uses = (*budget.quota_uses("idle"), *budget.quota_uses(None))
    assert [(use.namespace, use.used, use.limit) for use in uses] == [
        ("idle", 0, 400),
        ("shop", 330, 400),
    ]
    refusal = "the quota policy-mib of shop is 400, 330 is in use, and this needs 90 more"
    with pytest.raises(NoRoomError, match=refusal):
        activate(budget, "shop/c", 60)
    activate(budget, "bank/c", 60)


@pytest.mark.parametrize("seed", range(5))
def test_every_bundle_can_update_within_the_budget_however_it_was_filled(seed):
    chance, budget, serving = random.Random(seed), budget_of(2000, 900), {}
    for number in range(100):
        path, mib = f"{chance.choice('abc')}/b{number}", chance.choice([9, 30, 200])
        with contextlib.suppress(NoRoomError):
            activate(budget, path, mib)
            serving[path] = mib
    assert 5 < len(serving) < 100
    for path, mib in serving.items():
        beside = sum(one.size for one in budget.footprints)
        assert beside + activate(budget, path, mib * 1.5).size <= budget.total


def test_a_series_of_updates_cannot_creep_past_the_quota():
    budget = budget_of(1000, 300)
    for mib in 100, 120, 140:
        activate(budget, "shop/a", mib)
    with pytest.raises(NoRoomError, match="policy-mib"):
        activate(budget, "shop/a", 160)


def test_a_namespace_above_its_quota_keeps_and_updates_what_it_has_and_gets_no_more():
    budget, cached = budget_of(1000, 50), Footprint(POLICY_BUNDLE.key("shop", "a"), 200 * MIB)
    budget.readmit(cached)
    budget.reserve(cached.key, cached.size)
    activate(budget, "shop/a", 210)
    with pytest.raises(NoRoomError, match="policy-mib"):
        activate(budget, "shop/b", 9)
    with pytest.raises(NoRoomError, match="--memory-budget-mib"):
        budget.readmit(Footprint(POLICY_BUNDLE.key("shop", "c"), 800 * MIB))


@pytest.mark.parametrize(("total", "quota"), [(5000, 600), (900, 5000)])
def test_growth_counts_and_past_a_limit_the_process_that_grew_most_restarts(total, quota):
    budget = budget_of(total, quota)
    large, grower = activate(budget, "bank/a", 150), activate(budget, "shop/a", 10)
    activate(budget, "shop/b", 10).size = 40 * MIB
    large.size, grower.size = 230 * MIB, 350 * MIB
    assert (budget.taken, budget.to_restart()) == ((455 + 405) * MIB, None)
    grower.size = 560 * MIB
    assert budget.to_restart() is grower
