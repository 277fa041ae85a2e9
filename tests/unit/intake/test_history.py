from holdshort.contracts.keys import Key
from holdshort.contracts.records import Cause, Refusals
from holdshort.intake.core.history import History
from holdshort.intake.core.refusals import extended


def kept(*runs, needed=()):
    """The revisions that are left of runs of (kind, namespace, count), with room for 80."""
    history = History(8000)
    keys = [Key(kind, namespace, "a") for kind, namespace, count in runs for _ in range(count)]
    left = set(range(len(keys)))
    for revision, key in enumerate(keys):
        history.note(key, revision, 100)
        history.release(needed.__contains__)
        while history.size > history.limit:
            left -= set(history.take_oldest(64, history.limit))
    return left


def test_endpoint_churn_leaves_even_a_large_namespace_its_history():
    left = kept(
        ("httproute", "shop", 66), ("endpointslice", "bank", 2), ("endpointslice", "shop", 1000)
    )
    assert left >= {*range(68), *range(1060, 1068)}
    assert len(left) <= 80


def test_the_largest_namespace_loses_its_oldest_events():
    left = kept(("httproute", "shop", 30), ("configmap", "noisy", 1000))
    assert left >= {*range(30), *range(990, 1030)}
    assert len(left) <= 80


def test_a_namespace_with_an_open_batch_loses_nothing():
    assert kept(("httproute", "shop", 200), ("configmap", "noisy", 200), needed=["shop"]) >= set(
        range(200)
    )


def test_refusals_are_kept_as_runs_and_the_oldest_are_forgotten():
    refused = [(3, Cause.QUOTA), (4, Cause.QUOTA), (5, Cause.BATCH), (2, Cause.QUOTA)]
    record = extended(Refusals(), refused)
    assert record == Refusals(((2, 4, Cause.QUOTA), (5, 5, Cause.BATCH)))
    assert [record.cause(n) for n in (1, 4, 5)] == [None, Cause.QUOTA, Cause.BATCH]
    assert extended(record, ((n, Cause.QUOTA) for n in range(10, 2058, 2))).forgotten == 5
