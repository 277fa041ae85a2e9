import random

from holdshort.contracts.keys import Key
from holdshort.contracts.subjects import BATCH_HEADER, COMMIT_HEADER
from holdshort.intake.core.backlog import SLICE_SECONDS, Backlog
from holdshort.intake.core.changes import Change


def change(revision, namespace, batch=None, commit=False):
    headers = ({BATCH_HEADER: batch} if batch else {}) | ({COMMIT_HEADER: "2"} if commit else {})
    return Change(Key("httproute", namespace, "a"), revision, 0, 10, b"", headers)


def drained(changes, seconds=lambda: 0, first=0):
    backlog, taken = Backlog(first), []
    for one in changes:
        backlog.add(one)
    while backlog:
        taken.append(backlog.next().sequence)
        backlog.done(backlog.set_aside(), seconds())
    assert backlog.size == 0
    return taken


def test_namespaces_that_ask_little_keep_the_order_of_the_log():
    assert drained(change(n, "abc"[n % 3]) for n in range(1, 10)) == list(range(1, 10))


def test_a_flood_is_overtaken_after_one_slice():
    changes = [*(change(n, "noisy") for n in range(1, 6)), change(6, "shop")]
    assert drained(changes, lambda: SLICE_SECONDS * 0.6) == [1, 2, 6, 3, 4, 5]


def test_an_interrupted_commit_goes_first():
    assert drained([change(1, "a"), change(2, "b", "x", commit=True)], first=2) == [2, 1]


def test_a_namespace_is_not_paused_while_another_waits_for_their_commit():
    backlog = Backlog()
    backlog.add(change(1, "a", "x"))
    assert backlog.pause(backlog.set_aside())
    assert backlog.next() is None
    backlog.add(change(2, "b", "x", commit=True))
    backlog.add(change(3, "a"))
    for _ in range(2):
        waiting = backlog.set_aside()
        assert not backlog.pause(waiting)
        backlog.done(waiting, 0)
    assert backlog.pause(backlog.set_aside())
    backlog.wake("a")
    assert backlog.next().sequence == 3


def test_a_commit_keeps_its_place_in_each_namespace_of_its_batch():
    for seed in range(200):
        rng, changes, spans, members = random.Random(seed), [], {}, set()
        for revision in range(1, 40):
            namespace, in_batch = rng.choice("abcd"), rng.random() < 0.3
            commit = in_batch and rng.random() < 0.4
            changes.append(change(revision, namespace, in_batch and f"b{len(spans)}", commit))
            members |= {namespace} if in_batch else set()
            if commit:
                spans[revision], members = members, set()
        taken = drained(changes, lambda rng=rng: rng.random() * SLICE_SECONDS)
        assert sorted(taken) == list(range(1, 40)), seed
        for namespace in "abcd":
            seen = [n for n in taken if namespace in spans.get(n, changes[n - 1].key.namespace)]
            assert seen == sorted(seen), seed
