"""The steps of docs/cluster.md, from the released manifests. Both run today's code."""

import re
import subprocess

import pytest
import yaml

from tests.pods import shop
from tests.support import documents as make
from tests.support.node import REPLICATED, ROOT

RELEASED = "c7cb343"
# The released proxies do not drain, so they cut the connections that they still have.
CUT = ("keep-alive: RemoteDisconnected", "keep-alive: ConnectionResetError")


@pytest.fixture
def released(tmp_path):
    command = f"git archive {RELEASED} deploy/kubernetes | tar -xC {tmp_path}"
    if subprocess.run(command, shell=True, cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASED}")
    for file in tmp_path.rglob("*.yaml"):  # they ask for more than two cores
        file.write_text(re.sub(r"cpu: \d+m", "cpu: 50m", file.read_text()))
    return tmp_path / "deploy" / "kubernetes"


def steps():
    section = (ROOT / "docs" / "cluster.md").read_text().partition("### From manifests without")[2]
    return section.split("```")[1].removeprefix("sh")


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_nothing_stored_is_lost_and_routes_serve_throughout(released, empty_node, tmp_path):
    node = empty_node
    node.kubectl("apply", "--filename", released / "crds.yaml")
    node.kubectl("wait", "--for=condition=Established", "--filename", released / "crds.yaml")
    node.kubectl("apply", "--kustomize", node.overlay(released))
    node.rolled_out("holdshort", "deployments,statefulsets")
    shop.run_backend(node)
    stored = yaml.safe_dump_all([*shop.published(node), make.secret("db", password="hunter2")])
    old = ["--namespace=holdshort", "exec", "--stdin", "deploy/intake", "--", "holdshort"]
    node.kubectl(*old, "apply", "-f", "-", "--wait", input=stored)
    before = node.kubectl(*old, "export", "--secrets")

    node.install_gateway_api()
    script = steps().replace("deploy/kubernetes", str(node.overlay(REPLICATED)))
    gateway = shop.cluster_ip(node, "holdshort", "gateway")
    with shop.no_request_fails(node, gateway, "the upgrade", but=CUT):
        proxies = node.pods("holdshort", "app.kubernetes.io/name=envoy")
        node.run("sh", "-exc", script, cwd=tmp_path)
        node.until(lambda: not proxies & node.pods("holdshort"))
        node.rolled_out("holdshort", "deployments,statefulsets")
    node.until(node.is_ok)
    assert node.holdshort("export", "--secrets") == before
