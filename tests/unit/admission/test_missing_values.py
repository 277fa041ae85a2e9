"""A key without a value is read as kubectl reads it, unless that could drop a protection."""

import json

import pytest

from tests.support.documents import (
    GATEWAY_API,
    annotated,
    bundle,
    document,
    gateway,
    grpc_route,
    grpc_rule,
    listener,
    route,
    rule,
    secret,
    service,
)
from tests.support.kuma import MESH, timeout
from tests.unit.admission.test_admission import admitted, problems

URL = "https://bundles.test/a.tar.gz"


def blank(made):
    """As YAML in which nothing follows the colon of each None."""
    return json.dumps(made).replace("null", "")


def with_spec(made, **fields):
    return made | {"spec": made["spec"] | fields}


def selecting(**selector):
    allowed = {"namespaces": {"from": "Selector", "selector": selector}}
    return gateway("g", listener(80, allowedRoutes=allowed))


def frontend(**fields):
    return with_spec(gateway("g", listener(80)), tls={"frontend": fields})


def grant_of(name):
    source = {"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "a"}
    spec = {"from": [source], "to": [{"group": "", "kind": "Service", "name": name}]}
    return document(GATEWAY_API, "ReferenceGrant", "g", spec=spec)


def binding_for(**workload):
    spec = {
        "service": {"apiVersion": "v1", "kind": "Secret", "name": "db"},
        "workload": {"apiVersion": "apps/v1", "kind": "Deployment", **workload},
    }
    return document("servicebinding.io/v1", "ServiceBinding", "db", spec=spec)


def operator_binding_for(**selector):
    application = {"group": "apps", "version": "v1", "kind": "Deployment"}
    spec = {
        "services": [{"version": "v1", "kind": "Secret", "name": "db"}],
        "application": application | {"labelSelector": selector},
    }
    return document("binding.operators.coreos.com/v1alpha1", "ServiceBinding", "db", spec=spec)


@pytest.mark.parametrize("spelt", [blank, json.dumps])
@pytest.mark.parametrize(
    "made",
    [
        route("a") | {"metadata": {"name": "a", "annotations": {"note": None}}},
        document("example.com/v1", "Db", "a", labels={"note": None}),
        document("v1", "ConfigMap", "a", data={"note": None}),
        document("v1", "Secret", "a", data={"note": None}),
        secret("a", note=None),
        timeout("a", None, MESH, "1s", labels={"note": None}),
        with_spec(gateway("g", listener(80)), infrastructure={"labels": {"note": None}}),
    ],
)
def test_it_is_stored_as_empty_text(made, spelt):
    assert b'{"note":""}' in admitted(spelt(made)).document


@pytest.mark.parametrize("spelt", [blank, json.dumps])
@pytest.mark.parametrize(
    ("made", "field"),
    [
        (route("a", rule(filters=[{"type": "ExtensionRef", "extensionRef": None}])), "filters[0]"),
        (annotated(route("a"), context_extensions=None), "context-extensions"),
        (annotated(service("a"), probe=None), "probe"),
        (selecting(matchLabels={"team": None}), "matchLabels.team"),
        (bundle("b", files={"policy.rego": None}), "files.policy.rego"),
        (secret("a", **{"ca.crt": None}), "stringData.ca.crt"),
    ],
)
def test_it_is_refused_however_it_is_spelt(made, field, spelt):
    (problem,) = problems(spelt(made))
    assert field in problem.partition(": ")[0]


def test_an_empty_item_of_a_list_is_refused():
    assert problems(route("a", rule(filters=[None]))) == [
        "spec.rules[0].filters[0]: has no value; give it one, or remove it"
    ]


@pytest.mark.parametrize(
    ("made", "field"),
    [
        (route("a", rule(), rule("/b", filters=None)), "rules[1].filters"),
        (grpc_route("a", grpc_rule(filters=None)), "rules[0].filters"),
        (bundle("b", url=URL, verification=None), "spec.verification"),
        (bundle("b", url=URL, maxStaleness=None), "spec.maxStaleness"),
        (frontend(default={"validation": None}), "default.validation"),
        (frontend(perPort=[{"port": 1, "tls": {"validation": None}}]), "[0].tls.validation"),
        (selecting(matchLabels=None), "selector.matchLabels"),
        (grant_of(None), "to[0].name"),
        (binding_for(name="web", containers=None), "workload.containers"),
        (binding_for(selector={"matchLabels": None}), "selector.matchLabels"),
        (operator_binding_for(matchLabels=None), "labelSelector.matchLabels"),
        (operator_binding_for(matchExpressions=None), "labelSelector.matchExpressions"),
    ],
)
def test_a_protection_needs_a_value_or_a_written_null(made, field):
    (problem,) = problems(blank(made))
    assert f"{field}: has no value, which could drop a protection" in problem
    assert admitted(made).kind.name == made["kind"]
