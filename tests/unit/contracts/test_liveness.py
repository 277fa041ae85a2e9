import math

import pytest

from holdshort.contracts.health import HEARTBEAT_SECONDS, Report, State
from holdshort.contracts.keys import Instance
from holdshort.contracts.liveness import EchoClock, Heartbeat, LiveInstances

A, B = Instance("xds", "a"), Instance("xds", "b")


def report(boot=None, counter=None, ttl=6, state=State.OK):
    return Report(state, ttl=ttl, boot=boot, counter=counter)


def after(*reports):
    heartbeat = None
    for one in reports:
        heartbeat = Heartbeat.of(one, 100, heartbeat)
    return heartbeat


def test_a_heartbeat_expires_once_and_a_clock_that_goes_back_does_not_revive_it():
    heartbeat = after(report())
    assert [heartbeat.expire(now) for now in (105.9, 106, 107, 0)] == [False, True, False, False]
    assert not heartbeat.live


def test_a_ttl_of_zero_never_expires_but_still_stops():
    assert not after(report(ttl=0)).expire(1e18)
    stopped = after(report(ttl=0), report(ttl=0, state=State.GONE))
    assert (stopped.live, stopped.deadline) == (False, 100)


@pytest.mark.parametrize(
    ("boot", "counter", "is_late"),
    [
        ("second", 4, True),
        ("second", 5, True),
        ("second", 6, False),
        ("second", None, False),
        ("first", 99, True),
        ("third", 1, False),
        (None, 1, False),
    ],
)
def test_replays_and_the_previous_boot_are_late_and_a_restart_is_not(boot, counter, is_late):
    heartbeat = after(report("first", 8), report("second", 1), report("second", 5))
    assert heartbeat.supersedes(report(boot, counter)) == is_late


def test_the_previous_boot_counts_again_once_its_successor_has_expired():
    heartbeat = after(report("first", 8), report("second", 1))
    heartbeat.expire(106)
    assert not heartbeat.supersedes(report("first", 9))


@pytest.mark.parametrize(("now", "longest", "deadline"), [(105, 30, 111), (200, 1, 201)])
def test_grace_is_bounded_and_granted_once(now, longest, deadline):
    heartbeat = after(report())
    heartbeat.grant_grace(now, longest)
    heartbeat.grant_grace(now + 1, longest)
    assert heartbeat.deadline == deadline


def test_grace_neither_shortens_a_ttl_nor_revives_an_instance():
    heartbeat = after(report())
    heartbeat.grant_grace(101, longest=1)
    heartbeat.expire(106)
    heartbeat.grant_grace(106, longest=30)
    assert (heartbeat.live, heartbeat.deadline) == (False, 106)


def test_live_instances_join_expire_and_come_back():
    live = LiveInstances()
    assert live.next_deadline == math.inf
    assert [live.renew(A, 0, 6), live.renew(B, 0, 6), live.renew(B, 4, 6)] == [True, True, False]
    assert (live.next_deadline, live.expire(5), live.expire(6)) == (6, [], [A])
    assert (list(live), A in live, live.next_deadline) == ([B], False, 10)
    assert live.renew(A, 7, 6)


def test_an_echo_clock_ignores_outages_and_jumps_in_both_directions():
    clock, readings = EchoClock(), []
    for stored_at in (1000, 1000.5, 9000, 5, 5.25):
        clock.advance(stored_at)
        readings.append(clock.now)
    step = HEARTBEAT_SECONDS
    assert readings == [0, 0.5, 0.5 + step, 0.5 + step, 0.75 + step]
