"""The admission webhook, called by a real API server."""

import asyncio
import base64
import json
import ssl

import aiohttp
import pytest

from holdshort.binder.webhook.certificate import KeyPair
from holdshort.runtime import authority
from tests.support.bindings import (
    DATABASE,
    JOB,
    POD,
    annotated,
    binding,
    counted,
    database,
    deployment,
    job,
    operator_binding,
    pod,
    selecting,
)
from tests.support.documents import document, secret
from tests.support.kubernetes import definition, opt_in
from tests.support.ports import free_port
from tests.support.relay import Relay
from tests.support.waiting import eventually, has

pytestmark = pytest.mark.cluster

CONFIGURATION = document(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "holdshort-binder-webhook",
    None,
)
CERTIFICATE = secret("binder-webhook", "holdshort")
DB = secret("db", type="postgresql", password="hunter2")
BOUND = has(**{"/bindings/db/password": "hunter2"})
FOR_JOB = binding(workload=JOB | {"name": "migrate"})
USES = {"uses": "db"}


class Binders:
    """Binders for one test, of which the API server calls the first."""

    def __init__(self, stack, cluster, admin):
        self.stack, self.admin = stack, admin
        self.address = f"127.0.0.1:{free_port()}"
        self.settings = {
            "kubeconfig": cluster.kubeconfig(),
            "namespaces": admin.namespace,
            "webhook": self.address,
            "webhook_url": f"https://{self.address}",
        }

    async def start(self, **settings):
        await self.stack.start("binder", **self.settings | settings)
        if "webhook_url" not in settings:
            await eventually(self.is_called)

    async def is_called(self):
        probe = binding("probe", annotations={"holdshort.dev/webhook-probe": "asked"})
        _, answer, _ = await self.admin.create(probe, "?dryRun=All")
        return "answered" in answer["metadata"]["annotations"].values()

    async def hooks(self):
        return (await self.admin.get(CONFIGURATION)).get("webhooks", [])

    async def targets(self):
        return {
            (hook["rules"][0]["resources"][0], namespace)
            for hook in (await self.hooks())[1:]
            for namespace in hook["namespaceSelector"]["matchExpressions"][0]["values"]
        }

    async def health(self):
        return json.loads((await self.stack.probe("binder", "/readyz"))[1])


@pytest.fixture
async def binders(stack, cluster, admin, operators_definition):
    yield Binders(stack, cluster, admin)
    for name in [name for name in stack.processes if name != "nats"]:
        await stack.stop(name)
        assert "Traceback" not in stack.log(name), stack.log(name)
    await admin.apply(CONFIGURATION)
    form = "application/merge-patch+json"
    await admin.call("PATCH", admin.path(CONFIGURATION), {"webhooks": None}, form)
    await admin.call("DELETE", admin.path(CERTIFICATE))


@pytest.fixture
async def webhook(binders):
    await binders.start()
    return binders


async def created(admin, *documents):
    """What the last one's container gets, by the answer to its creation."""
    for one in documents:
        status, answer, warnings = await admin.create(one)
        assert (status, warnings) == (201, []), answer
    return await admin.view_of(answer) if answer["kind"] in ("Deployment", "Job", "Pod") else None


async def generation(admin, name="web"):
    return (await admin.get(deployment(name)))["metadata"]["generation"]


async def finish(admin, workload, **status):
    path, form = admin.path(workload) + "/status", "application/merge-patch+json"
    assert (await admin.call("PATCH", path, {"status": status}, form))[0] == 200


async def test_a_workload_that_follows_its_binding_at_once_starts_bound(webhook, admin):
    restarting = {"holdshort.dev/restart-on-change": "true"}
    first = binding(type="sql", env=[{"name": "A", "key": "password"}], annotations=restarting)
    view = await created(admin, DB, first, binding("other"), deployment())
    assert has(**{"A": "hunter2", "/bindings/db/type": "sql"})(view)
    assert view["/bindings/other/type"] == "postgresql"
    for bound in (first, binding("other")):
        await admin.settles(bound)
    assert await generation(admin) == 1

    await admin.replace(deployment())
    assert (await admin.pod_view(deployment()), await generation(admin)) == (view, 1)
    for bound in (first, binding("other")):
        await admin.delete(bound)
    assert await admin.pod_view(deployment()) == {}


async def test_jobs_and_pods_are_bound_and_their_bindings_can_be_deleted(webhook, admin):
    restarting = {"holdshort.dev/restart-on-change": "true"}
    for_pods = binding("pods", workload=selecting(POD, **USES), type="sql", annotations=restarting)
    assert BOUND(await created(admin, DB, FOR_JOB, job()))
    unnamed = POD | {"metadata": {"generateName": "p-", "namespace": "shop"}, "spec": pod()}
    assert await created(admin, for_pods, unnamed) == {}
    unnamed["metadata"]["labels"] = USES
    assert has(**{"/bindings/pods/type": "sql"})(await created(admin, unnamed))
    await admin.apply(job())  # as a user's next apply does, which must find nothing to change
    for bound in (FOR_JOB, for_pods):
        await admin.settles(bound)
        await admin.delete(bound)


async def test_collected_entries_and_the_operators_kind_start_bound_too(webhook, admin):
    notes = {"service.binding/type": "sql", "service.binding/password": "hunter2"}
    restarting = {"holdshort.dev/restart-on-change": "true"}
    collected = binding(service=DATABASE | {"name": "db"}, annotations=restarting)
    assert BOUND(await created(admin, annotated(database(), notes), collected, deployment()))
    await admin.settles(collected)
    assert await generation(admin) == 1

    jobs = {"group": "batch", "version": "v1", "resource": "jobs", "name": "migrate"}
    variables = operator_binding(application=jobs, bindAsFiles=False)
    assert has(SECRET_PASSWORD="hunter2")(await created(admin, DB, variables, job()))


@pytest.mark.parametrize("follow", ["true", "false"])
async def test_a_replaced_workload_keeps_what_a_binding_can_no_longer_give(webhook, admin, follow):
    bound = binding(annotations={"holdshort.dev/follow": follow}, provider="acme")
    view = await created(admin, DB, bound, deployment())
    await admin.settles(bound, "Bound" if follow == "true" else "BoundOnce")
    await admin.apply(secret("db", password="hunter2"))
    await admin.replace(deployment())
    await admin.apply(DB)
    assert (await admin.pod_view(deployment()), await generation(admin)) == (view, 1)
    await admin.delete(bound)
    assert await admin.pod_view(deployment()) == {}


async def test_a_container_that_is_added_starts_bound(webhook, admin):
    await created(admin, DB, binding())
    await admin.apply(deployment())
    edited = await admin.apply(deployment(pod_spec=pod("app", "second")))
    assert BOUND(await admin.view_of(edited, "second"))


async def test_a_job_that_clashes_with_its_binding_shows_in_the_verdict(webhook, admin):
    taken = pod({"name": "app", "env": [{"name": "A", "value": "own"}]})
    bound = binding(workload=selecting(JOB, **USES), env=[{"name": "A", "key": "password"}])
    await created(admin, DB, bound)
    status, _, (warning,) = await admin.create(job(labels=USES, pod_spec=taken))
    assert (status, "already sets the variable A" in warning) == (201, True)
    await admin.settles(bound, "Conflict")


async def test_while_a_service_is_not_ready_a_job_is_refused_and_a_deployment_warned(
    webhook, admin
):
    service = DATABASE | {"name": "db"}
    for_job = binding("job", service=service, workload=JOB | {"name": "migrate"})
    await created(admin, DB, database(), binding(service=service), for_job)
    status, answer, _ = await admin.create(job())
    assert status == 403
    assert "ServiceBinding job is not ready: Database db has no status" in answer["message"]
    status, _, (warning,) = await admin.create(deployment())
    assert (status, "ServiceBinding db is not ready" in warning) == (201, True)
    assert await created(admin, job("unrelated")) == {}

    await admin.apply(database(secret="db"))
    assert has(**{"/bindings/job/password": "hunter2"})(await created(admin, job()))
    await eventually(lambda: admin.pod_view(deployment()), BOUND)


async def test_it_is_called_only_for_the_kinds_and_namespaces_that_bindings_name(
    binders, admin, cluster, stack
):
    async def calls():
        return await counted(stack, "holdshort_binder_admissions")

    async with cluster.admin(f"{admin.namespace}-b") as other:
        await binders.start(namespaces=f"{admin.namespace},{other.namespace}")
        await created(admin, DB, binding(), job())
        await created(other, DB, deployment())
        assert (await binders.targets(), await calls()) == ({("deployments", admin.namespace)}, 0)
    await created(admin, deployment())
    assert (made := await calls())
    path, form = admin.path(deployment()), "application/merge-patch+json"
    assert (await admin.call("PATCH", path, {"metadata": {"labels": USES}}, form))[0] == 200
    assert await calls() == made
    await admin.delete(binding())
    await eventually(binders.targets, lambda found: not found)


async def test_while_it_is_down_workloads_are_admitted_and_bound_later(webhook, admin, stack):
    jobs = binding("jobs", workload=selecting(JOB, **USES))
    await created(admin, DB, binding(), jobs)
    await stack.kill("binder")
    assert await created(admin, deployment()) == await created(admin, job(labels=USES)) == {}
    await webhook.start()
    await eventually(lambda: admin.pod_view(deployment()), BOUND)
    conditions = await admin.settles(jobs, "WorkloadImmutable")
    assert "Job migrate was created unbound" in conditions["Ready"]["message"]
    await admin.call("DELETE", admin.path(job()), {"propagationPolicy": "Background"})
    assert await created(admin, job(labels=USES))
    await admin.settles(jobs)


async def test_a_pod_that_ran_unbound_counts_though_it_has_finished(webhook, admin, stack):
    pods = binding(workload=selecting(POD, **USES))
    await created(admin, DB, pods)
    await stack.kill("binder")
    short = document("v1", "Pod", "p", labels=USES, spec=pod())
    await created(admin, short)
    await finish(admin, short, phase="Succeeded")
    await webhook.start()
    await admin.settles(pods, "WorkloadImmutable")
    await admin.delete(short)
    await admin.settles(pods, "NoWorkloads")


async def test_a_pod_with_an_older_projection_counts_until_it_has_finished(webhook, admin):
    alone = document("v1", "Pod", "p", spec=pod())
    await created(admin, DB, binding(workload=POD | {"name": "p"}), alone)
    await admin.settles(binding())
    await admin.apply(binding(workload=POD | {"name": "p"}, provider="acme"))
    await admin.settles(binding(), "WorkloadImmutable")
    await finish(admin, alone, phase="Succeeded")
    await admin.settles(binding())


@pytest.mark.parametrize("workload", ["web", selecting(**USES)], ids=["name", "selector"])
async def test_what_a_standby_binds_is_unbound_though_no_leader_saw_it(
    binders, admin, stack, workload
):
    own = {"name": "leader", "webhook": f"127.0.0.1:{free_port()}", "lease_seconds": 600}
    await stack.start("binder", **binders.settings | own)
    await binders.start()
    await created(admin, DB, binding(workload=workload))
    await admin.settles(binding(), "WorkloadNotFound" if workload == "web" else "NoWorkloads")
    await stack.kill("leader")
    assert BOUND(await created(admin, deployment(labels=USES)))
    assert await created(admin, binding("new", workload=JOB | {"name": "migrate"}), job())
    await admin.call("DELETE", admin.path(binding()))
    stack.respawn("leader")
    await eventually(lambda: admin.get(binding()), lambda found: found is None)
    assert await admin.pod_view(deployment()) == {}


async def test_it_binds_nothing_that_the_reconciler_would_not(binders, admin):
    def app(kind):
        return document("example.com/v1", kind, "a", spec={"template": {"spec": pod()}})

    await admin.apply(definition("Closed"), opt_in("example.com", "closeds"))
    await binders.start(kinds="Secret,Deployment.apps,Closed.example.com")
    once = binding(
        "once", workload=selecting(**USES), annotations={"holdshort.dev/follow": "false"}
    )
    held = operator_binding(application="held")
    held["metadata"]["finalizers"] = ["finalizer.servicebinding.openshift.io"]
    closed = binding(
        "closed", workload={"apiVersion": "example.com/v1", "kind": "Closed", "name": "a"}
    )
    await admin.apply(DB, once, held, closed, FOR_JOB)
    assert await created(admin, deployment(labels=USES))
    await admin.settles(once, "BoundOnce")
    for workload in (deployment("late", labels=USES), deployment("held"), job()):
        assert await created(admin, workload) == {}
    assert await admin.view_of(await admin.apply(app("Closed"))) == {}


async def test_it_replaces_a_certificate_that_is_old_damaged_or_gone(webhook, admin):
    async def pair():
        return KeyPair.of(await admin.get(CERTIFICATE))

    async def trusted():
        return base64.b64decode((await webhook.hooks())[0]["clientConfig"]["caBundle"])

    key = authority.new_key()
    old = KeyPair(authority.self_signed("127.0.0.1", key, 30), key)
    path, form = admin.path(CERTIFICATE), "application/merge-patch+json"
    await created(admin, DB, binding(workload=selecting(JOB, **USES)))
    first_url = (await webhook.hooks())[0]["clientConfig"]["url"]
    for number, data in enumerate([old.secret_data, {"tls.key": "AAAA"}, None]):
        before = await pair()
        await (
            admin.call("PATCH", path, {"data": data}, form) if data else admin.call("DELETE", path)
        )
        new = await eventually(pair, lambda p, b=before: p != b and not p.is_due("127.0.0.1"))
        await eventually(trusted, lambda bundle, new=new: bundle.startswith(new.certificate))
        assert BOUND(await created(admin, job(f"j{number}", labels=USES)))
    await eventually(trusted, lambda bundle: bundle == new.certificate)
    assert BOUND(await created(admin, job(labels=USES)))
    tls = ssl.create_default_context(cadata=new.certificate.decode())
    async with aiohttp.ClientSession() as session:

        async def status():
            async with session.post(first_url, ssl=tls) as response:
                return response.status

        await eventually(status, lambda found: found == 404)


async def test_only_who_knows_its_path_gets_an_answer(webhook):
    client = (await webhook.hooks())[0]["clientConfig"]
    tls = ssl.create_default_context(cadata=base64.b64decode(client["caBundle"]).decode())
    deep = b'{"request": {"object": {"a": %b}}}' % (b"[" * 5000 + b"]" * 5000)
    root = f"https://{webhook.address}"
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session:
        for url, body, status in (
            (f"{root}/{'0' * 32}", b"{}", 404),
            (f"{root}/é", b"{}", 404),
            (client["url"], b"{}", 400),
            (client["url"], deep, 400),
        ):
            async with session.post(url, data=body) as response:
                assert response.status == status


async def test_the_binder_says_when_the_api_server_cannot_reach_it(binders, admin):
    relay = Relay(int(binders.address.rpartition(":")[2]))
    await binders.start(webhook_url=f"https://127.0.0.1:{relay.port}")
    await created(admin, DB, binding())
    await eventually(binders.health, has(state="warn", reason="WebhookUnreachable"))
    async with relay:
        await eventually(binders.health, has(state="ok"))


async def test_the_binder_says_when_its_configuration_is_gone(webhook, admin):
    await created(admin, DB, FOR_JOB)
    await admin.settles(FOR_JOB, "WorkloadNotFound")
    await admin.delete(CONFIGURATION)
    health = await eventually(webhook.health, has(state="warn", reason="WebhookUnavailable"))
    assert "webhook.yaml" in health["message"]
    await admin.apply(CONFIGURATION)
    await eventually(webhook.health, has(state="ok"))
    await eventually(webhook.is_called)
    assert BOUND(await created(admin, job()))


async def test_many_namespaces_at_once_each_get_their_first_job_bound(binders, admin, cluster):
    async def first_job(namespace):
        async with cluster.admin(namespace) as one:
            return await created(one, DB, FOR_JOB, job())

    namespaces = [f"{admin.namespace}-{number}" for number in range(12)]
    await binders.start(namespaces=",".join([admin.namespace, *namespaces]))
    assert all(map(BOUND, await asyncio.gather(*map(first_job, namespaces))))
