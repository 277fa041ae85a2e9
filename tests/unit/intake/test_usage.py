import json

import msgspec

from holdshort.contracts.keys import Key
from holdshort.contracts.quotas import Limits, Quota
from holdshort.contracts.records import Closure, Rejection
from holdshort.contracts.routes.matches import Match, PathMatch
from holdshort.contracts.streams import ACCEPTED, MIB, SERVING
from holdshort.intake.core.usage import Usage, Use, use_of
from tests.support.documents import route, rule

ROUTE, OTHER = Key("httproute", "shop", "a"), Key("httproute", "shop", "b")


def usage(mib=8, resources=100, cost=100, capacity=1000):
    limits = Limits(mib), Limits(resources), Limits(cost)
    return Usage(dict(zip(Quota, limits, strict=False)), capacity * MIB)


def fill(room, namespace):
    """How many resources of 1 MiB the namespace gets in."""
    count = 0
    while not room.refusal(key := Key("configmap", namespace, str(count)), Use(MIB, 1)):
        room.accept(key, Use(MIB, 1))
        count += 1
    return count


def test_a_refusal_names_the_quota_and_the_numbers():
    room = usage()
    room.accept(ROUTE, Use(1000, 1, 70))
    assert room.refusal(OTHER, Use(1000, 1, 30)) is None
    assert room.refusal(OTHER, Use(1000, 1, 31)).startswith(
        "the quota route-cost of shop is 100, 70 is in use, and this needs 31 more"
    )
    assert room.refusal(Key("httproute", "other", "a"), Use(1000, 1, 100)) is None


def test_a_namespace_that_is_over_its_quota_may_change_without_growing():
    room = usage(cost=10)
    room.accept(ROUTE, Use(1000, 1, 70))
    assert room.refusal(ROUTE, Use(2000, 1, 70)) is None
    assert room.refusal(ROUTE, Use(1000, 1, 71))


def test_a_held_edit_frees_nothing_until_it_serves():
    room = usage()
    room.accept(ROUTE, Use(1000, 1, 90))
    room.accept(ROUTE, Use(1000, 1, 1))
    assert room.refusal(OTHER, Use(1000, 1, 50))
    room.serve(ROUTE)
    assert room.refusal(OTHER, Use(1000, 1, 50)) is None
    room.serve(ROUTE, older=Use(1000, 1, 90))  # as found after a restart
    assert room.refusal(OTHER, Use(1000, 1, 50))


def test_large_namespaces_leave_room_for_a_small_one():
    room = usage(mib=64, capacity=200)
    assert [fill(room, name) for name in "abcd"] == [64, 64, 57, 12]
    assert "the store has 3.0 of 200 MiB free" in room.refusal(Key("x", "d", "x"), Use(MIB, 1))
    assert room.refusal(ROUTE, Use(MIB, 1)) is None


def test_the_routes_that_the_store_takes_fit_the_serving_stream():
    document = json.dumps(route("a", rule("/a"))).encode()
    share = len(document) / use_of(ROUTE, document).size
    assert share < 1 / 2 <= SERVING.max_bytes / (ACCEPTED.max_bytes * 7 / 8)


def test_tombstones_take_room_until_they_go():
    room, keys = usage(mib=1), [Key("configmap", "shop", str(n)) for n in range(6000)]
    for key in filter(room.takes_tombstone, keys):
        room.delete(key, tombstone_until=10)
    assert not room.takes_tombstone(keys[-1])
    assert room.refusal(ROUTE, Use(1000, 1))
    room.expire(now=10)
    assert list(room.quota_uses(None)) == []
    assert room.refusal(ROUTE, Use(1000, 1)) is None


def test_rejections_are_cut_short_and_then_dropped_but_not_those_of_a_resource():
    room = usage(mib=1)
    room.accept(ROUTE, Use(1000, 1))
    closure = Closure(1, (), (), tuple(Match(PathMatch(value=f"/{n}")) for n in range(2500)))
    plain = Rejection("HTTPRoute", 1, "x" * 2000)
    closing = msgspec.structs.replace(plain, closure=closure)
    cut = room.fitted(OTHER, closing, None)
    assert cut.closure is None
    assert "its requests are not closed" in cut.message

    for number in range(1000):
        key = Key("httproute", "shop", f"r{number}")
        room.reject(key, room.fitted(key, plain, None))
    assert room.fitted(OTHER, plain, None) is None
    assert len(room.fitted(ROUTE, plain, None).message) == 300
    assert room.fitted(Key("httproute", "other", "a"), plain, None) is plain
    assert room.refusal(OTHER, Use(1000, 1)) is None


def test_the_notice_that_nothing_enforces_a_policy_counts_too():
    key, selector = Key("policy_example_com", "shop", "a"), {"matchLabels": {"a": "b" * 1000}}
    head = {"apiVersion": "example.com/v1", "kind": "Policy"}
    policy = json.dumps(head | {"spec": {"targetSelectors": [{"kind": "HTTPRoute", **selector}]}})
    assert use_of(key, policy.encode()).size > 2 * len(policy)
