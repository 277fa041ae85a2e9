"""Both forms of the manifests, as far as they can be judged without pods. See also tests/pods."""

import contextlib
import copy
import functools
import json
import shutil
import subprocess

import pytest
import yaml

from holdshort.cli.common.components import settings_type
from holdshort.contracts.components import Component, HardenedComponent, SourceComponent
from holdshort.kubernetes_source.core.pods import OWN_PORTS, drain_command
from holdshort.runtime import settings
from tests.e2e.stacks import run
from tests.support.kubernetes import Cluster, missing_programs
from tests.support.node import GATEWAY_API, REPLICATED, SMALL

pytestmark = pytest.mark.skipif(not shutil.which("kubectl"), reason="not on PATH: kubectl")

SERVICES = (*Component, SourceComponent.KUBERNETES, *HardenedComponent)


class Rendered:
    def __init__(self, text):
        self.documents = list(yaml.safe_load_all(text))
        self.workloads = self.of_kind("Deployment") | self.of_kind("StatefulSet")

    def of_kind(self, kind):
        return {each["metadata"]["name"]: each for each in self.documents if each["kind"] == kind}

    def container(self, name):
        (container,) = self.workloads[name]["spec"]["template"]["spec"]["containers"]
        return container

    def variables(self, name):
        maps = (source["configMapRef"]["name"] for source in self.container(name)["envFrom"])
        return {k: v for one in maps for k, v in self.of_kind("ConfigMap")[one]["data"].items()}

    def selected_by(self, labels):
        return [
            name
            for name, workload in self.workloads.items()
            if labels.items() <= workload["spec"]["template"]["metadata"]["labels"].items()
        ]


@functools.cache
def render(form):
    return Rendered(subprocess.check_output(["kubectl", "kustomize", form]))


@pytest.fixture
def rendered():
    return copy.deepcopy(render(REPLICATED))


def pod_of(workload):
    """What its controller would ask for."""
    pod = {"apiVersion": "v1", "kind": "Pod", **workload["spec"]["template"]}
    pod["metadata"] |= {"name": workload["metadata"]["name"], "namespace": "holdshort"}
    for claim in workload["spec"].get("volumeClaimTemplates", ()):
        name = claim["metadata"]["name"]
        pod["spec"]["volumes"] += [{"name": name, "persistentVolumeClaim": {"claimName": name}}]
    return pod


@pytest.mark.cluster
async def test_the_api_server_takes_them_and_their_pods_as_restricted(rendered, tmp_path):
    if missing := missing_programs():
        pytest.skip(f"not on PATH: {missing}")
    if not GATEWAY_API.is_dir():
        pytest.skip("../shared/cases is absent, and with it Gateway API's CRDs")
    with contextlib.closing(Cluster(tmp_path)) as server:
        await server.start()
        kubeconfig = server.kubeconfig("admin", token=server.admin_token)
        kubectl = ["kubectl", f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path / 'cache'}"]
        apply = [*kubectl, "apply", "--server-side", "--validate=strict", "--warnings-as-errors"]
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        await run(*kubectl, "label", "namespace", "holdshort", restricted)
        classes = GATEWAY_API / "gateway.networking.k8s.io_gatewayclasses.yaml"
        await run(*apply, "--filename", classes)
        await run(*kubectl, "wait", "--for=condition=Established", "--filename", classes)
        applied = await run(*apply, "--kustomize", REPLICATED)
        assert len(applied.splitlines()) == len(rendered.documents)

        pods = tmp_path / "pods.json"
        pods.write_text("\n".join(json.dumps(pod_of(each)) for each in rendered.workloads.values()))
        admitted = await run(*apply, "--dry-run=server", "--filename", pods)
        assert len(admitted.splitlines()) == len(rendered.workloads)


def test_each_workload_has_replicas_probes_limits_and_a_budget(rendered):
    serving = {*SERVICES, "nats", "envoy"}
    assert rendered.workloads.keys() == {*serving, "credentials", "toolbox"}
    budgets = rendered.of_kind("PodDisruptionBudget")
    for name in serving:
        container = rendered.container(name)
        assert rendered.workloads[name]["spec"]["replicas"] >= 2
        assert "readinessProbe" in container
        assert ("livenessProbe" in container) == (name != "envoy")  # it may be waiting for xds
        assert container["resources"]["limits"]["memory"]
        assert rendered.selected_by(budgets[name]["spec"]["selector"]["matchLabels"]) == [name]
    for service in rendered.of_kind("Service").values():
        (name,) = rendered.selected_by(service["spec"]["selector"])
        offered = {port["name"] for port in rendered.container(name)["ports"]}
        assert {port["targetPort"] for port in service["spec"]["ports"]} <= offered


@pytest.mark.parametrize("form", [REPLICATED, SMALL], ids=["replicated", "small"])
@pytest.mark.parametrize("component", SERVICES)
def test_a_service_takes_its_settings_and_has_only_its_own_credentials(form, component):
    rendered = render(form)
    container = rendered.container(component)
    assert container["args"][:2] == ["run", component]
    variables = rendered.variables(component)
    loaded = settings.load(settings_type(component), container["args"][2:], variables)
    mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    volumes = rendered.workloads[component]["spec"]["template"]["spec"]["volumes"]
    secrets = {one["name"]: one["secret"]["secretName"] for one in volumes if "secret" in one}
    assert secrets.pop(mounts[str(loaded.credentials)]) == f"service-{component}"
    assert [*secrets.values()] == ["authority"] * (component == SourceComponent.KUBERNETES)
    assert loaded.stream_replicas == rendered.workloads["nats"]["spec"]["replicas"]
    for port in container["ports"]:
        listener = getattr(loaded, port["name"].replace("-", "_"))
        assert listener == settings.Address("0.0.0.0", port["containerPort"])


@pytest.mark.parametrize(("form", "most"), [(REPLICATED, 1500), (SMALL, 700)])
def test_each_form_leaves_room_on_two_cores(form, most):
    rendered = render(form)
    asked = (
        int(rendered.container(name)["resources"]["requests"]["cpu"].removesuffix("m"))
        * workload["spec"]["replicas"]
        for name, workload in rendered.workloads.items()
    )
    assert sum(asked) <= most


def test_a_gateways_proxies_are_like_the_default_gateways(rendered):
    envoy = rendered.container("envoy")
    given = rendered.workloads["kubernetes-source"]["spec"]["template"]["metadata"]["annotations"]
    assert given["holdshort.dev/proxy-image"] == envoy["image"]
    assert given["holdshort.dev/bootstrap-image"] == rendered.container("intake")["image"]
    assert envoy["lifecycle"]["preStop"]["exec"]["command"] == drain_command(OWN_PORTS[0])
    assert str(OWN_PORTS[0]) in rendered.variables("xds")["HOLDSHORT_RESERVED_PORTS"].split(",")


def test_a_proxy_in_any_namespace_reaches_xds_and_its_checks_and_nothing_else(rendered):
    """No test node enforces NetworkPolicies, so this reads them as a network plugin would."""

    def selects(selector, labels):
        def holds(key, operator, values=None):
            found = labels.get(key) in values if values else key in labels
            return found == (operator in ("In", "Exists"))

        expressions = (holds(**one) for one in selector.get("matchExpressions", ()))
        return selector.get("matchLabels", {}).items() <= labels.items() and all(expressions)

    def admits(rule, labels, is_inside, port):
        peers = (p for p in rule.get("from", ()) if is_inside or "namespaceSelector" in p)
        spans = ((p["port"], p.get("endPort", p["port"])) for p in rule.get("ports", ()))
        is_peer = "from" not in rule or any(selects(p["podSelector"], labels) for p in peers)
        return is_peer and ("ports" not in rule or any(a <= port <= b for a, b in spans))

    def reached(labels, is_inside):
        return {
            (name, port["containerPort"])
            for name in rendered.workloads
            for port in rendered.container(name).get("ports", ())
            for policy in policies
            if selects(policy["podSelector"], ours[name])
            for rule in policy["ingress"]
            if admits(rule, labels, is_inside, port["containerPort"])
        }

    policies = [one["spec"] for one in rendered.of_kind("NetworkPolicy").values()]
    ours = {n: w["spec"]["template"]["metadata"]["labels"] for n, w in rendered.workloads.items()}
    proxy = {"holdshort.dev/proxies": "edge-holdshort"}
    isolated = [any(selects(p["podSelector"], its) for p in policies) for its in ours.values()]
    assert all(isolated)
    assert not any(selects(policy["podSelector"], proxy) for policy in policies)
    public = {("envoy", 80), ("binder", 9443)}  # the API server may be anywhere
    assert reached({}, is_inside=False) == public
    for labels, is_inside in ((proxy, False), (proxy, True), (ours["envoy"], True)):
        assert reached(labels, is_inside) == {*public, ("xds", 18000), ("loader", 7081)}
    assert ("nats", 4222) in reached(ours["intake"], is_inside=True)
