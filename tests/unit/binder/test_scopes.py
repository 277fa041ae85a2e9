"""Keeping watches within the connection budget."""

from holdshort.binder.core.scopes import Resource, Scope, plan, requirements
from holdshort.contracts.kinds.base import LabelSelector, Requirement

SECRETS = Resource("v1", "Secret", "secrets")
SHOP = Scope(SECRETS, "shop")


def named(count, namespace="shop"):
    return [Scope(SECRETS, namespace, f"s{number}") for number in range(count)]


def connections(wanted, previous=None, refused=(), budget=256, **options):
    return set(plan(wanted, previous or {}, refused, budget, **options).values())


def test_names_merge_above_16_and_part_below_8():
    assert connections(named(16)) == set(named(16))
    merged = plan(named(17), {}, (), 256)
    assert set(merged.values()) == connections(named(8), merged) == {SHOP}
    assert connections(named(7), merged) == set(named(7))


def test_a_refused_namespace_keeps_its_names():
    assert connections(named(20), refused={SHOP}) == set(named(20))


def test_the_budget_widens_the_largest_group_and_no_more():
    assert connections(named(5) + named(3, "bank"), budget=4) == {SHOP, *named(3, "bank")}


def test_newcomers_wait_unless_a_kind_may_be_watched_everywhere():
    wanted = [scope for number in range(4) for scope in named(1, f"n{number}")]
    served = plan(wanted[2:], {}, (), 2)
    assert plan(wanted, served, (), 2) == served
    assert connections(wanted, budget=2, cluster_wide=True) == {Scope(SECRETS)}
    assert connections(wanted, budget=4, cluster_wide=True) == set(wanted)


def test_a_selector_as_the_api_server_reads_it():
    terms = [("b", "NotIn", ("2", "1")), ("c", "Exists"), ("d", "DoesNotExist")]
    selector = LabelSelector({"a": ""}, tuple(Requirement(*term) for term in terms))
    scope = Scope(SECRETS, "shop", labels=requirements(selector))
    assert scope.label_selector == "a=,b notin (1,2),c,!d"
    assert scope.selects({"a": "", "c": "x"})
    assert not scope.selects({"a": "", "c": "x", "b": "1"})
