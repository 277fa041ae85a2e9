"""Binding and unbinding a pod template."""

import copy
import itertools
import json
import random

import jsonpath
import pytest

from holdshort.binder.core.hooks import json_patch
from holdshort.binder.core.layout import APPLIED
from holdshort.binder.core.problems import BindingError
from holdshort.binder.core.projection import BindingData, Projection
from holdshort.binder.core.read_back import dropped
from holdshort.binder.core.templates import Mount, bind, merge_patch
from holdshort.contracts.kinds.binding import Variable, WorkloadPaths
from tests.support.bindings import deployment, pod

DEFAULT = WorkloadPaths("*")


def mount(folder="db", env=(), secret="db", containers=None, **overrides):
    variables = tuple(Variable(name, key) for name, key in dict(env).items())
    return Mount(Projection(folder, BindingData({}), overrides, variables), secret, containers)


def app(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


def with_app(**fields):
    return deployment(pod_spec=pod({"name": "app", **fields}))


@pytest.mark.parametrize("order", list(itertools.permutations("abc")), ids="".join)
@pytest.mark.parametrize(
    "original",
    [
        deployment(),
        with_app(env=[], volumeMounts=[]),
        with_app(env=[{"name": "SERVICE_BINDING_ROOT", "value": "/bindings"}]),
        {"metadata": {}, "spec": {"template": {"spec": pod()}}},
    ],
)
def test_bindings_settle_together_and_leave_no_trace_in_any_order(original, order):
    mounts = {name: mount(name, {name.upper(): "key"}, type="t") for name in "abc"}
    workload = original
    for name, wanted in mounts.items():
        workload = bind(workload, name, wanted, DEFAULT)
    for gone in order:
        assert {"name": "SERVICE_BINDING_ROOT", "value": "/bindings"} in app(workload)["env"]
        for name, wanted in mounts.items():
            assert bind(workload, name, wanted, DEFAULT) == workload
        del mounts[gone]
        workload = bind(workload, gone, None, DEFAULT)
    assert workload == original


def test_an_edit_gives_what_binding_afresh_would():
    first = bind(deployment(), "db", mount("old", {"A": "a"}, "one", type="t"), DEFAULT)
    edited = mount("new", {"B": "b"}, "two")
    assert bind(first, "db", edited, DEFAULT) == bind(deployment(), "db", edited, DEFAULT)


def test_a_variable_that_the_owner_had_or_took_over_stays():
    same = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "db", "key": "a"}}}
    bound = bind(with_app(env=[same]), "db", mount(env={"A": "a", "B": "b"}), DEFAULT)
    app(bound)["env"][-1] = {"name": "B", "value": "mine"}
    assert app(bind(bound, "db", None, DEFAULT))["env"] == [same, {"name": "B", "value": "mine"}]


def test_an_override_is_not_expanded_as_a_variable():
    bound = bind(deployment(), "db", mount(env={"T": "type"}, type="$(HOME)"), DEFAULT)
    assert {"name": "T", "value": "$$(HOME)"} in app(bound)["env"]


def test_an_empty_list_of_containers_binds_none():
    assert bind(deployment(), "db", mount(containers=()), DEFAULT) == deployment()


@pytest.mark.parametrize(
    ("workload", "reason"),
    [
        (with_app(volumeMounts=[{"name": "own", "mountPath": "/bindings/db/"}]), "Conflict"),
        (with_app(env=[{"name": "SERVICE_BINDING_ROOT", "valueFrom": {}}]), "WorkloadNotBindable"),
        (with_app(env=[{"name": "SERVICE_BINDING_ROOT", "value": "here"}]), "WorkloadNotBindable"),
        (with_app(env="text"), "WorkloadNotBindable"),
        ({"metadata": {}, "spec": {}}, "WorkloadNotBindable"),
    ],
)
def test_a_workload_that_cannot_be_bound_is_not_changed(workload, reason):
    before = copy.deepcopy(workload)
    with pytest.raises(BindingError) as caught:
        bind(workload, "db", mount(), DEFAULT)
    assert (caught.value.reason, workload) == (reason, before)


def test_volumes_go_even_if_the_applied_annotation_is_damaged():
    bound = bind(deployment(), "db", mount(), DEFAULT)
    bound["metadata"]["annotations"][APPLIED] = "{"
    unbound = bind(bound, "db", None, DEFAULT)
    assert app(unbound)["volumeMounts"] == unbound["spec"]["template"]["spec"]["volumes"] == []


@pytest.mark.parametrize("seed", range(50))
def test_what_a_put_drops_is_read_back_and_patched_in_as_it_was(seed):
    choose = random.Random(seed).choice
    original = deployment(pod_spec=pod("app", "sidecar"))
    bound = original
    for name in "ab":
        overrides = choose([{}, {"type": "$t"}, {"type": "t", "provider": "p"}])
        env = choose([(), (Variable(name.upper(), "type"), Variable(name, "password"))])
        files = Projection(name, BindingData({}), overrides, env)
        variables = Projection(name, BindingData({}), {}, (), as_files=False)
        containers, digest = choose([None, ("sidecar",)]), choose(["", "0f"])
        wanted = Mount(choose([files, files, variables]), f"{name}-secret", containers, digest)
        bound = bind(bound, name, wanted, DEFAULT)
    again = original
    for name, earlier in dropped(bound, original).items():
        again = bind(again, name, *earlier)
    assert (again, dropped(bound, again)) == (bound, {})
    for before, after in ((original, bound), (bound, original)):
        assert jsonpath.patch.apply(list(json_patch(before, after)), copy.deepcopy(before)) == after


def test_a_merge_patch_holds_only_what_differs():
    before = {"a": {"same": 1, "gone": 2}, "list": [1]}
    assert merge_patch(before, {"a": {"same": 1}, "list": [1, 2]}) == {
        "a": {"gone": None},
        "list": [1, 2],
    }


@pytest.mark.parametrize(
    "variable", [{"name": []}, {"name": "SERVICE_BINDING_ROOT", "value": "/bindings"}]
)
def test_the_applied_annotation_cannot_claim_a_variable_that_no_binding_could_add(variable):
    workload = with_app(env=[variable])
    added = {"paths": {"version": "*"}, "env": {"app": [variable]}}
    workload["metadata"]["annotations"] = {APPLIED: json.dumps({"bindings": {"db": added}})}
    assert variable in app(bind(workload, "db", mount(), DEFAULT))["env"]
