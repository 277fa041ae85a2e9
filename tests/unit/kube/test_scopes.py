"""Coalescing keeps the number of watches within the limit."""

from holdshort.contracts.kinds.base import LabelSelector, Requirement
from holdshort.kube.scopes import ApiResource, Scope, coalesce, requirements

SECRETS = ApiResource("v1", "Secret", "secrets")
SHOP = Scope(SECRETS, "shop")


def named(count, namespace="shop"):
    return [Scope(SECRETS, namespace, f"s{number}") for number in range(count)]


def connections(wanted, previous=None, forbidden=(), limit=256, **options):
    return set(coalesce(wanted, previous or {}, forbidden, limit, **options).values())


def test_names_merge_above_16_and_split_below_8():
    assert connections(named(16)) == set(named(16))
    merged = coalesce(named(17), {}, (), 256)
    assert set(merged.values()) == connections(named(8), merged) == {SHOP}
    assert connections(named(7), merged) == set(named(7))


def test_a_forbidden_namespace_keeps_its_names():
    assert connections(named(20), forbidden={SHOP}) == set(named(20))


def test_the_watch_limit_widens_the_largest_group_and_no_more():
    assert connections(named(5) + named(3, "bank"), limit=4) == {SHOP, *named(3, "bank")}


def test_newcomers_wait_unless_a_kind_may_be_watched_everywhere():
    wanted = [scope for number in range(4) for scope in named(1, f"n{number}")]
    served = coalesce(wanted[2:], {}, (), 2)
    assert coalesce(wanted, served, (), 2) == served
    assert connections(wanted, limit=2, cluster_wide=True) == {Scope(SECRETS)}
    assert connections(wanted, limit=4, cluster_wide=True) == set(wanted)


def test_a_selector_as_the_api_server_reads_it():
    terms = [("b", "NotIn", ("2", "1")), ("c", "Exists"), ("d", "DoesNotExist")]
    selector = LabelSelector({"a": ""}, tuple(Requirement(*term) for term in terms))
    scope = Scope(SECRETS, "shop", labels=requirements(selector))
    assert scope.label_selector == "a=,b notin (1,2),c,!d"
    assert scope.selects({"a": "", "c": "x"})
    assert not scope.selects({"a": "", "c": "x", "b": "1"})
