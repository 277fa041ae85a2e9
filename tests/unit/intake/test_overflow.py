from holdshort.contracts.keys import Key
from holdshort.intake.core.changes import Change
from holdshort.intake.core.overflow import Overflow


def change(revision, kind="configmap", namespace="noisy", size=10):
    return Change(Key(kind, namespace, "a"), revision, 0, size, b"{}", {})


def after_a_first_rejection():
    overflow = Overflow()
    overflow.add(change(1), "full")
    assert overflow.is_due(0)
    overflow.take(0)
    return overflow


def test_further_events_wait_a_second_and_no_later_event_of_theirs_passes_them():
    overflow = after_a_first_rejection()
    for revision in 5, 6:
        overflow.add(change(revision), "full")
    assert [overflow.is_due(now) for now in (0.9, 1)] == [False, True]
    asked = change(4), change(7), change(7, namespace="shop")
    assert list(map(overflow.precedes, asked)) == [False, True, False]
    assert [one.change.sequence for one in overflow.take(1)] == [5, 6]
    assert not overflow.firsts


def test_a_secret_or_many_bytes_do_not_wait():
    for event in change(2, "secret"), change(2, size=5_000_000):
        overflow = after_a_first_rejection()
        overflow.add(event, "full")
        assert overflow.is_due(0)
