from holdshort.contracts.sharing import Contention, TokenBuckets


def test_time_spent_beyond_the_burst_is_waited_off_by_its_owner_alone():
    limit = TokenBuckets(share=0.5, burst_seconds=1)
    limit.charge("a", 3, now=0)
    assert [limit.delay("a", 0), limit.delay("a", 4), limit.delay("b", 0)] == [4, 0, 0]


def test_contention_lasts_a_second_after_another_has_asked():
    asks = ("a", 0), ("a", 0.1), ("b", 0.2), ("a", 0.3), ("a", 1.1), ("a", 1.3)
    note = Contention().note
    assert [note(*ask) for ask in asks] == [False, False, True, True, True, False]


def test_a_debt_is_cut_to_the_longest_delay():
    limit = TokenBuckets(share=0.5, burst_seconds=1, longest_delay=3)
    limit.charge("a", 100, now=0)
    assert (limit.delay("a", 0), limit.left("a", 0), limit.left("a", 60)) == (3, -1.5, 1)
