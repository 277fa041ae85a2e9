"""deploy/kubernetes, as far as it can be judged with no kubelet to run a pod."""

import contextlib
import json
import shutil

import pytest
import yaml

from holdshort.cli.common.components import settings_type
from holdshort.contracts.components import Component
from holdshort.runtime import settings
from holdshort.runtime.programs import NATS
from tests.e2e.stacks import run
from tests.support.kubernetes import DEPLOY, Cluster, missing_programs

pytestmark = pytest.mark.skipif(not shutil.which("kubectl"), reason="not on PATH: kubectl")


class Rendered:
    def __init__(self, text):
        self.documents = list(yaml.safe_load_all(text))
        self.workloads = self.of_kind("Deployment") | self.of_kind("StatefulSet")

    def of_kind(self, kind):
        return {each["metadata"]["name"]: each for each in self.documents if each["kind"] == kind}

    def container(self, name):
        (container,) = self.workloads[name]["spec"]["template"]["spec"]["containers"]
        return container

    def selected_by(self, labels):
        return [
            name
            for name, workload in self.workloads.items()
            if labels.items() <= workload["spec"]["template"]["metadata"]["labels"].items()
        ]


@pytest.fixture
async def rendered():
    return Rendered(await run("kubectl", "kustomize", DEPLOY))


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
    with contextlib.closing(Cluster(tmp_path)) as server:
        await server.start()
        kubeconfig = server.kubeconfig("admin", token=server.admin_token)
        kubectl = ["kubectl", f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path / 'cache'}"]
        apply = [*kubectl, "apply", "--server-side", "--validate=strict", "--warnings-as-errors"]
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        await run(*kubectl, "label", "namespace", "holdshort", restricted)
        applied = await run(*apply, "--kustomize", DEPLOY)
        assert len(applied.splitlines()) == len(rendered.documents)

        pods = tmp_path / "pods.json"
        pods.write_text("\n".join(json.dumps(pod_of(each)) for each in rendered.workloads.values()))
        admitted = await run(*apply, "--dry-run=server", "--filename", pods)
        assert len(admitted.splitlines()) == len(rendered.workloads)


def test_each_workload_has_replicas_probes_limits_and_a_budget(rendered):
    assert rendered.workloads.keys() == {*Component, "nats", "envoy"}
    budgets = rendered.of_kind("PodDisruptionBudget")
    for name, workload in rendered.workloads.items():
        container = rendered.container(name)
        assert workload["spec"]["replicas"] >= 2
        assert container.keys() >= {"livenessProbe", "readinessProbe"}
        assert container["resources"]["limits"]["memory"]
        assert rendered.selected_by(budgets[name]["spec"]["selector"]["matchLabels"]) == [name]
    for service in rendered.of_kind("Service").values():
        (name,) = rendered.selected_by(service["spec"]["selector"])
        offered = {port["name"] for port in rendered.container(name)["ports"]}
        assert {port["targetPort"] for port in service["spec"]["ports"]} <= offered


@pytest.mark.parametrize("component", Component)
def test_a_service_takes_its_settings_and_listens_on_its_pods_ports(rendered, component):
    container = rendered.container(component)
    (source,) = container["envFrom"]
    variables = rendered.of_kind("ConfigMap")[source["configMapRef"]["name"]]["data"]
    assert container["args"][:2] == ["run", component]
    loaded = settings.load(settings_type(component), container["args"][2:], variables)
    assert loaded.stream_replicas == rendered.workloads["nats"]["spec"]["replicas"]
    for port in container["ports"]:
        listener = getattr(loaded, port["name"].replace("-", "_"))
        assert listener == settings.Address("0.0.0.0", port["containerPort"])


async def test_nats_takes_its_settings():
    await run(NATS.require(), "-t", "-c", DEPLOY / "workloads/nats.conf", env={"NODE": "nats-0"})
