"""Bindings on real pods, judged by what a process inside them finds."""

import asyncio
import contextlib
import copy
from collections import Counter

import aiohttp
import pytest

from tests.support.binding_scenarios import BOUND, LOGIN, SCENARIOS
from tests.support.bindings import JOB, POD, binding, deployment, job, pod, selecting
from tests.support.documents import document
from tests.support.kubernetes import Admin, definition, opt_in
from tests.support.waiting import eventually

PATIENCE = 180
# Prints NAME=VALUE for the root and for each file under it.
LOOK = """
[ -n "$SERVICE_BINDING_ROOT" ] || exit 0
echo "SERVICE_BINDING_ROOT=$SERVICE_BINDING_ROOT"
for file in "${SERVICE_BINDING_ROOT%/}"/*/*; do echo "$file=$(cat "$file")"; done
"""


def parsed(output):
    return dict(line.split("=", 1) for line in output.splitlines())


class PodAdmin(Admin):
    """Gives workloads an image that runs, and looks inside their pods."""

    def __init__(self, node, session, namespace):
        super().__init__(session, namespace)
        self._node = node

    def placed(self, document):
        document = copy.deepcopy(super().placed(document))
        if document["kind"] in ("Deployment", "Job", "Pod"):
            template = document["spec"].get("template", document)
            script = "exec sleep 3600" if document["kind"] == "Deployment" else LOOK
            runs = {"image": "busybox:local", "command": ["sh", "-c", script]}
            template["spec"]["containers"][0] |= runs
            template["spec"]["terminationGracePeriodSeconds"] = 0
        if document["kind"] == "Deployment":
            labels = {"app": document["metadata"]["name"]}
            template["metadata"]["labels"] = document["spec"]["selector"]["matchLabels"] = labels
        return document

    async def listed(self, root, plural, selector=""):
        path = f"{root}/namespaces/{self.namespace}/{plural}?labelSelector={selector}"
        return (await self.call("GET", path))[1]["items"]

    async def pod_view(self, workload, container="app"):
        name = await eventually(lambda: self._only_pod(workload), seconds=PATIENCE)
        # An edit makes the kubelet refresh the pod's volumes now, and not within a minute.
        nudge = {"metadata": {"annotations": {"looked-at": str(asyncio.get_running_loop().time())}}}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{name}"
        await self.call("PATCH", path, nudge, "application/merge-patch+json")
        inside = f"--namespace={self.namespace}", "exec", name, "--", "sh", "-c", LOOK
        try:
            return parsed(await asyncio.to_thread(self._node.kubectl, *inside))
        except AssertionError:
            if await self._only_pod(workload) == name:
                raise
        return await self.pod_view(workload)  # a rollout has taken that pod

    async def output_of(self, selector):
        (ended,) = await eventually(
            lambda: self.listed("/api/v1", "pods", selector),
            lambda pods: [one["status"]["phase"] for one in pods] == ["Succeeded"],
            seconds=PATIENCE,
        )
        path = f"/api/v1/namespaces/{self.namespace}/pods/{ended['metadata']['name']}/log"
        return parsed((await self.call("GET", path))[1])

    async def _only_pod(self, workload):
        """The Deployment's pod, once its rollout is over."""
        found = await self.get(workload)
        status = found.get("status", {})
        counts = [status.get(name) for name in ("replicas", "updatedReplicas", "readyReplicas")]
        if (status.get("observedGeneration"), counts) != (found["metadata"]["generation"], [1] * 3):
            return None
        pods = await self.listed("/api/v1", "pods", f"app={found['metadata']['name']}")
        return pods[0]["metadata"]["name"] if len(pods) == 1 else None


@pytest.fixture(scope="module")
def socket(installed):
    installed.apply(definition("Database"), opt_in("example.com", "databases"))
    installed.until(installed.is_ok)
    with installed.api_socket() as path:
        yield path


@pytest.fixture
def admin_of(installed, socket):
    @contextlib.asynccontextmanager
    async def admin_of(namespace):
        connector = aiohttp.UnixConnector(socket)
        async with aiohttp.ClientSession("http://localhost", connector=connector) as session:
            admin = PodAdmin(installed, session, namespace)
            await admin.add_namespace(namespace)
            try:
                yield admin
            finally:
                await admin.call("DELETE", f"/api/v1/namespaces/{namespace}")

    return admin_of


async def test_the_conformance_scenarios(admin_of):
    at_a_time = asyncio.Semaphore(5)

    async def play(scenario):
        async with at_a_time, admin_of(scenario.__name__.replace("_", "-")) as admin:
            await scenario(admin)

    assert len(await asyncio.gather(*map(play, SCENARIOS))) == 14


async def test_new_workloads_start_bound(admin_of):
    alone = document("v1", "Pod", "alone", labels={"a": "b"}, spec=pod(restartPolicy="Never"))
    for_job = binding("job", service="login", workload=JOB | {"name": "migrate"})
    for_pod = binding("pod", service="login", workload=POD | {"name": "alone"})
    for_job["spec"]["name"] = for_pod["spec"]["name"] = "db"
    async with admin_of("webhook") as admin:
        await eventually(lambda: admin.get(document("v1", "ServiceAccount", "default")))
        await admin.apply(LOGIN, for_job, job(), for_pod, alone)
        await admin.apply(binding(service="login"), deployment())
        assert await admin.output_of("job-name=migrate") == await admin.output_of("a=b") == BOUND
        assert await admin.pod_view(deployment()) == BOUND
        assert len(await admin.listed("/apis/apps/v1", "replicasets")) == 1
        for bound in (for_job, for_pod, binding()):
            await admin.settles(bound)


async def test_every_pod_is_bound_while_the_binder_is_rolled(installed, admin_of):
    alone = document("v1", "Pod", "alone", labels={"a": "b"}, spec=pod())
    async with admin_of("rolled") as admin:
        await eventually(lambda: admin.get(document("v1", "ServiceAccount", "default")))
        await admin.apply(LOGIN, binding(service="login", workload=selecting(POD, a="b")))
        rolling = asyncio.create_task(
            asyncio.to_thread(installed.roll, "holdshort", "deployment/binder")
        )
        was_bound = Counter()
        while not rolling.done():
            _, answer, _ = await admin.create(alone, "?dryRun=All")
            was_bound["env" in answer["spec"]["containers"][0]] += 1
            await asyncio.wait([rolling], timeout=0.05)
        await rolling
        assert was_bound.keys() == {True}, was_bound
