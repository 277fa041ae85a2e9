import random

from holdshort.admission.batches import MAX_OPEN_IN_A_NAMESPACE, Batches
from holdshort.client.batching import rounds
from holdshort.contracts.keys import Key
from holdshort.contracts.records import Checkpoint
from holdshort.contracts.subjects import BATCH_HEADER, COMMIT_HEADER
from holdshort.runtime.jetstream import Entry

DELETION = b'{"deleted": true}'


def event(revision, name="a", batch=None, commit=None, body=b"{}", kind="httproute", scope="shop"):
    headers = {BATCH_HEADER: batch, COMMIT_HEADER: commit and str(commit)}
    headers = {header: value for header, value in headers.items() if value}
    return Key(kind, scope, name), Entry("", body, headers, revision, revision)


def judged(batches, *events):
    """The revisions in the order of judging, negative where refused."""
    due = (one for pair in events for one in batches.take(*pair))
    return [-one.event.sequence if one.refusal else one.event.sequence for one in due]


def new():
    return Batches(Checkpoint(0))


def test_a_batch_waits_for_its_commit_and_others_do_not():
    events = event(1, "a", "x"), event(2, "b"), event(3, "c", "x", commit=2)
    assert judged(new(), *events) == [2, 1, 3]


def test_a_batch_that_lacks_an_event_is_refused_whole():
    assert judged(new(), event(1, "a", "x"), event(3, "c", "x", commit=3)) == [-1, -3]


def test_an_event_on_a_malformed_subject_fails_its_batch():
    for malformed in (event(1, "admin", "x", scope="n/a"), event(1, "shop/admin", "x")):
        assert judged(new(), malformed, event(2, "site", "x", commit=2)) == [-1, -2]


def test_a_later_deletion_is_not_undone():
    events = event(1, "a", "x"), event(2, "a", body=DELETION), event(3, "c", "x", commit=2)
    assert judged(new(), *events) == [2, 3]


def test_only_old_batches_expire():
    batches = new()
    judged(batches, event(1, "a", "x"), event(5, "b", "y"), event(6, "c", "x"))
    assert [one.event.sequence for one in batches.expire(begun_before=3)] == [1, 6]
    assert batches.firsts == {"y": 5}


def test_bad_headers_and_too_many_batches_are_refused():
    bad = event(1, batch="a b"), event(2, commit=1), event(3, batch="x", kind="secret")
    assert judged(batches := new(), *bad) == [-1, -2, -3]
    many = [event(10 + n, batch=f"b{n}") for n in range(MAX_OPEN_IN_A_NAMESPACE + 1)]
    assert judged(batches, *many) == [-many[-1][1].sequence]
    assert judged(batches, event(99, batch="x", commit=1, scope="other")) == [99]


def test_going_on_from_any_checkpoint_gives_the_same():
    for seed in range(200):
        rng, events, sizes = random.Random(seed), [], {}
        for revision in range(1, 30):
            batch = rng.choice([None, "x", "y"])
            sizes[batch] = sizes.get(batch, 0) + 1
            commit = sizes.pop(batch) if batch and rng.random() < 0.3 else None
            body = DELETION if not batch and rng.random() < 0.5 else b"{}"
            events.append(event(revision, rng.choice("abc"), batch, commit, body))
        first, stop = new(), rng.randrange(len(events))
        before, checkpoint = judged(first, *events[:stop]), Checkpoint(stop, first.firsts)
        after = judged(Batches(checkpoint), *events[checkpoint.read_after :])
        assert before + after == judged(new(), *events), seed


def test_the_client_commits_after_all_else_and_batches_only_what_needs_it():
    kinds = ["service", "gateway", "httproute", "httproute", "secret"]
    sent = list(rounds([(Key(kind, "shop", "a"), b"", {}) for kind in kinds]))
    assert [[sorted(headers or ()) for _, _, headers in some] for some in sent] == [
        [[], [BATCH_HEADER], [BATCH_HEADER]],
        [[BATCH_HEADER, COMMIT_HEADER]],
        [[]],
    ]
    assert sent[1][0][2][COMMIT_HEADER] == "3"
    assert list(rounds([alone := (Key("httproute", "shop", "a"), b"", {})])) == [[alone]]
