import pytest

from holdshort.intake.core.floods import Floods

EVENT_SECONDS = 0.001


def simulate(flooders, other_every=None, seconds=100):
    """Returns the share of the time that each flood gets, and the longest pause."""
    floods, now, other_at = Floods(), 0, 0
    spent, due, longest = dict.fromkeys(flooders, 0), dict.fromkeys(flooders, 0), 0
    while now < seconds:
        now += EVENT_SECONDS
        if other_every and now >= other_at:
            assert floods.pause("shop", now) == 0
            floods.charge("shop", EVENT_SECONDS, now)
            other_at = now + other_every
        elif awake := [name for name in flooders if due[name] <= now]:
            name = min(awake, key=spent.get)
            if pause := floods.pause(name, now):
                due[name], longest = now + pause, max(longest, pause)
            else:
                floods.charge(name, EVENT_SECONDS, now)
                spent[name] += EVENT_SECONDS
    return [one / seconds for one in spent.values()], longest


def test_a_flood_gets_a_tenth_of_the_time_while_another_namespace_works():
    assert simulate(["noisy"], other_every=0.2)[0] == [pytest.approx(0.1, abs=0.01)]


@pytest.mark.parametrize("flooders", [["a"], ["a", "b"]])
def test_floods_have_all_the_time_that_nobody_else_wants(flooders):
    assert sum(simulate(flooders)[0]) > 0.98


def test_a_flood_that_ran_freely_is_paused_only_briefly():
    (share,), longest = simulate(["noisy"], other_every=30)
    assert share > 0.9
    assert 0 < longest <= 2.001
