"""A one-node Kubernetes that runs pods, and Holdshort installed on it from the shipped manifests.

    python -m tests.support.node DIR start|install|sync|stop

makes one that outlasts a test run. With HOLDSHORT_TEST_NODE=DIR, the tests use that one.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from holdshort.runtime.processes import ProcessGroup
from tests.support import node_images
from tests.support.cases import CASES
from tests.support.node_images import ROOT, TAG

SMALL = ROOT / "deploy" / "kubernetes-small"
REPLICATED = ROOT / "deploy" / "kubernetes"
GATEWAY_API = CASES / "conformance" / "crds"
PYTHON = f"python:{TAG}"

_SCRIPT = Path(__file__).with_suffix(".sh")
_PROGRAMS = (
    "etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl "
    "coredns containerd ctr runc iptables ip openssl busybox unshare nsenter"
)
_SECONDS = 420


def obstacle():
    """Why no node can run on this machine, if none can."""
    if os.geteuid() != 0:
        return "no node can run here: it needs root"
    if not Path("/sys/fs/cgroup/memory").is_dir():
        return "no node can run here: it needs cgroup v1"
    if missing := [name for name in _PROGRAMS.split() if not shutil.which(name)]:
        return f"not on PATH: {', '.join(missing)}"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "no node can run here: it needs the right to make namespaces"
    return None


class Node:
    """It has a network of its own, in which `run` and `command` work as the cluster's admin."""

    PYTHON = PYTHON

    def __init__(self, folder):
        self.folder = Path(folder).absolute()
        self.kubeconfig = self.folder / "kubeconfig"
        self._tree = self.folder / "tree"

    def start(self):
        spec = node_images.runtime_spec(self._tree)
        _output([_SCRIPT, self.folder], env=os.environ | {"NODE_SPEC": spec, "NODE_TIMEOUT": "300"})
        if f"envoy:{TAG}" not in self.run("ctr", "images", "list", "--quiet"):  # the last of them
            with tempfile.TemporaryDirectory() as scratch:
                for name, files, config in node_images.images(Path(scratch)):
                    self.add_image(f"{name}:{TAG}", files, **config)
        self.sync()

    def stop(self):
        _output([_SCRIPT, self.folder, "down"])

    def sync(self):
        """Gives the tree's present code to the containers that start from now on."""
        node_images.copy_tree(self._tree)

    def add_image(self, name, files, **config):
        _output([_SCRIPT, self.folder, "image", name, files, json.dumps(config)])

    def command(self, *command):
        return [str(word) for word in (_SCRIPT, self.folder, "run", *command)]

    def run(self, *command, **options):
        return _output(self.command(*command), **options)

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def apply(self, *documents):
        self.kubectl("apply", "--filename=-", input=yaml.safe_dump_all(documents))

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    @contextlib.contextmanager
    def api_socket(self):
        """A Unix socket at which the API server answers, as it does to the admin."""
        with tempfile.TemporaryDirectory() as folder, ProcessGroup() as group:
            path = Path(folder) / "api"
            proxy = self.command("kubectl", "proxy", f"--unix-socket={path}")
            group.start(proxy, stdout=subprocess.DEVNULL)
            self.until(path.exists)
            yield str(path)

    def holdshort(self, *arguments, **options):
        """Runs a command as the operator, in the way that docs/cluster.md shows."""
        inside = ["--namespace=holdshort", "exec", "--stdin", "deploy/toolbox", "--"]
        return self.kubectl(*inside, "holdshort", *arguments, **options)

    def is_ok(self):
        with contextlib.suppress(AssertionError):
            return self.holdshort("status").split()[:2] == ["overall", "ok"]
        return False

    def install(self, form=SMALL, **settings):
        """Returns when every workload is rolled out. See `overlay` for `settings`."""
        self.install_gateway_api()
        # Nothing here gives a LoadBalancer an address.
        settings = {"proxies": {"HOLDSHORT_PROXY_SERVICE_TYPE": "ClusterIP"}} | settings
        self.kubectl("apply", "--kustomize", self.overlay(form, **settings))
        self.rolled_out("holdshort", "deployments,statefulsets")

    def install_gateway_api(self):
        self.kubectl("apply", "--server-side", "--force-conflicts", "--filename", GATEWAY_API)
        self.kubectl("wait", "--for=condition=Established", "--filename", GATEWAY_API)

    def overlay(self, form, **settings):
        """The form with the stand-in images. A keyword names a ConfigMap, and gives variables."""
        overlay = self.folder / "overlay"
        overlay.mkdir(exist_ok=True)
        images = {"holdshort": "holdshort", "nats": "nats", "envoyproxy/envoy": "envoy"}
        kustomization = {
            "resources": [os.path.relpath(form, overlay)],
            "images": [{"name": old, "newName": new, "newTag": TAG} for old, new in images.items()],
            "configMapGenerator": [
                {"name": name, "behavior": "merge", "literals": [*map("=".join, values.items())]}
                for name, values in settings.items()
            ],
        }
        (overlay / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
        return overlay

    def roll(self, namespace, workload):
        """Returns when the last of its old pods has gone."""
        within = f"--namespace={namespace}"
        labels = self.get(within, workload)["spec"]["selector"]["matchLabels"]
        old = self.pods(namespace, ",".join(map("=".join, labels.items())))
        self.kubectl(within, "rollout", "restart", workload)
        self.rolled_out(namespace, workload)
        self.until(lambda: not old & self.pods(namespace))

    def pods(self, namespace, selector=""):
        """Their uids, since a StatefulSet uses a name again."""
        found = self.get(f"--namespace={namespace}", "pods", f"--selector={selector}")
        return {pod["metadata"]["uid"] for pod in found["items"]}

    def until(self, holds):
        deadline = time.monotonic() + _SECONDS
        while not holds():
            assert time.monotonic() < deadline, self.kubectl("get", "pods", "--all-namespaces")
            time.sleep(1)

    def rolled_out(self, namespace, workloads):
        within = f"--namespace={namespace}"
        try:
            self.kubectl(within, "rollout", "status", workloads, f"--timeout={_SECONDS}s")
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.kubectl(within, 'get', 'pods')}") from None


def _output(command, **options):
    options = {"input": "", "cwd": ROOT} | options
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


if __name__ == "__main__":
    folder, verb = sys.argv[1:]
    node = Node(folder)
    if verb == "install":
        node.start()
    {"start": node.start, "install": node.install, "sync": node.sync, "stop": node.stop}[verb]()
