"""Bindings in a cluster. Most of these are faults that users of other binders have met."""

import json

import pytest

from tests.support.bindings import (
    DATABASE,
    DEPLOYMENT,
    JOB,
    ROUTE,
    annotated,
    binding,
    database,
    deployment,
    held_watches,
    job,
    pod,
    selecting,
)
from tests.support.documents import document, secret
from tests.support.kubernetes import definition, opt_in
from tests.support.user import User
from tests.support.waiting import eventually, has

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("shared_binder")]

DB = secret("db", type="postgresql", password="hunter2")
PROVISIONED = binding(service=DATABASE | {"name": "db"})
PASSWORD = "/bindings/db/password"


@pytest.fixture
async def user(shared_binder):
    user = await User.connect(shared_binder.nats_url)
    yield user
    await user.close()


async def sees(admin, workload=None, **expected):
    await eventually(lambda: admin.pod_view(workload or deployment()), has(**expected))


async def test_deleting_a_binding_restores_the_workload_exactly(admin):
    own = {"secretKeyRef": {"name": "db", "key": "password"}}
    app = {
        "name": "app",
        "env": [{"name": "OWN", "valueFrom": own}],
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
    }
    spec = pod(app, "sidecar", volumes=[{"name": "scratch", "emptyDir": {}}])
    spec["initContainers"] = [{"name": "init", "image": "app"}]
    before = await admin.apply(DB, deployment(pod_spec=spec))
    env = [{"name": "PASSWORD", "key": "password"}, {"name": "KIND", "key": "type"}]
    chosen = DEPLOYMENT | {"name": "web", "containers": ["app", "init", "unknown"]}
    await admin.apply(binding(workload=chosen, type="sql", env=env))
    await admin.settles(binding())
    for name in ("app", "init"):
        view = await admin.pod_view(deployment(), name)
        assert has(**{PASSWORD: "hunter2", "PASSWORD": "hunter2", "KIND": "sql"})(view)
    assert await admin.pod_view(deployment(), "sidecar") == {}

    await admin.delete(binding())
    after = await admin.get(deployment())
    assert after["spec"] == before["spec"]
    assert "annotations" not in after["metadata"]


async def test_bindings_that_share_a_workload_each_change_it_once(admin):
    names = ["a", "b", "c" * 253]
    await admin.apply(DB, deployment(), *(binding(name) for name in names))
    for name in names:
        await admin.settles(binding(name))
    await admin.delete(binding("a"))
    await sees(admin, SERVICE_BINDING_ROOT="/bindings", **{"/bindings/b/type": "postgresql"})
    assert (await admin.get(deployment()))["metadata"]["generation"] == 1 + len(names) + 1


async def test_says_what_is_missing_and_touches_nothing_meanwhile(admin, user):
    await admin.apply(deployment(), PROVISIONED)
    for step, reason, available in (
        (deployment(), "ServiceNotFound", "False"),
        (database(), "ServiceNotBindable", "Unknown"),
        (database(secret="db"), "SecretNotFound", "False"),
        (secret("db", password="x"), "TypeMissing", "True"),
    ):
        await admin.apply(step)
        conditions = await admin.settles(PROVISIONED, reason)
        assert conditions["Ready"]["status"] == "False"
        assert conditions["ServiceAvailable"]["status"] == available
        key = f"servicebinding.{admin.namespace}.db"
        await user.readiness_becomes("binder", key, reason=reason, kind="ServiceBinding")
        assert (await admin.get(deployment()))["metadata"]["generation"] == 1
    await admin.apply(DB)
    await admin.settles(PROVISIONED)
    await user.readiness_becomes("binder", key, state="ok")


async def test_follows_a_service_and_a_workload_that_are_made_again(admin):
    await admin.apply(DB, database(secret="db"), deployment(), PROVISIONED)
    await admin.settles(PROVISIONED)
    await admin.delete(database())
    await admin.settles(PROVISIONED, "ServiceNotFound")
    await sees(admin, **{PASSWORD: "hunter2"})
    await admin.apply(secret("next", type="x", password="new"), database(secret="next"))
    await sees(admin, **{PASSWORD: "new"})
    await admin.delete(deployment())
    await admin.settles(PROVISIONED, "WorkloadNotFound")
    await admin.apply(deployment())
    await sees(admin, **{PASSWORD: "new"})
    await admin.replace(deployment())
    await sees(admin, **{PASSWORD: "new"})


async def test_retargeting_unbinds_and_deleting_needs_no_service(admin):
    await admin.apply(DB, deployment(), deployment("next"), binding())
    await admin.settles(binding())
    await admin.apply(binding(workload="next"))
    await admin.settles(binding())
    assert await admin.pod_view(deployment()) == {}
    await sees(admin, deployment("next"), **{PASSWORD: "hunter2"})
    await admin.delete(DB)
    await admin.settles(binding(), "SecretNotFound")
    await admin.delete(binding())
    assert await admin.pod_view(deployment("next")) == {}


async def test_rotation_restarts_only_the_workload_that_asked_for_it(admin):
    async def generation(name):
        return (await admin.get(deployment(name)))["metadata"]["generation"]

    asking = binding("b", workload="b", annotations={"holdshort.dev/restart-on-change": "true"})
    await admin.apply(DB, deployment("a"), deployment("b"), binding("a", workload="a"), asking)
    for name in "ab":
        await admin.settles(binding(name))
    for count, password in enumerate(["second", "third"], 3):
        await admin.apply(secret("db", type="postgresql", password=password))
        await eventually(lambda: generation("b"), lambda found, count=count: found == count)
    assert await generation("a") == 2


async def test_binding_once_closes_its_watches_and_still_unbinds(admin, user):
    once = binding(annotations={"holdshort.dev/follow": "false"})
    await admin.apply(DB, deployment(), once)
    await admin.settles(once, "BoundOnce")
    await eventually(lambda: held_watches(user), lambda found: admin.namespace not in str(found))
    await admin.delete(once)
    assert await admin.pod_view(deployment()) == {}


async def test_the_shipped_mapping_binds_a_cron_job(admin):
    template = {"spec": {"template": {"spec": pod(restartPolicy="Never")}}}
    cron = document(
        "batch/v1", "CronJob", "c", spec={"schedule": "@daily", "jobTemplate": template}
    )
    bound = binding(workload={"apiVersion": "batch/v1", "kind": "CronJob", "name": "c"})
    await admin.apply(DB, cron, bound)
    await admin.settles(bound)
    spec = (await admin.get(cron))["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    assert spec["containers"][0]["volumeMounts"][0]["name"] == spec["volumes"][0]["name"]


async def test_an_edited_mapping_moves_the_projection(admin):
    def mapping(part):
        paths = {
            "version": "*",
            "annotations": f".spec.{part}.notes",
            "volumes": f".spec.{part}.disks",
            "containers": [{"path": f".spec.{part}.steps[*]", "volumeMounts": "['at']"}],
        }
        kind, spec = "ClusterWorkloadResourceMapping", {"versions": [paths]}
        return document("servicebinding.io/v1", kind, "flows.example.com", None, spec=spec)

    async def spec():
        return (await admin.get(flow))["spec"]

    part = {"steps": [{"run": "x"}]}
    flow = document("example.com/v1", "Flow", "f", spec={"old": part, "new": part})
    bound = binding(
        workload={"apiVersion": "example.com/v1", "kind": "Flow", "name": "f"}, type="t"
    )
    role = opt_in("example.com", "flows", ["get", "list", "watch", "patch"])
    await admin.apply(role, definition("Flow"), DB, flow, bound)
    await admin.settles(bound, "WorkloadNotBindable")
    await admin.apply(mapping("old"))
    await admin.settles(bound)
    projected = (await spec())["old"]
    assert projected["steps"][0]["at"][0]["mountPath"] == "/bindings/db"
    await admin.apply(mapping("new"))
    await eventually(spec, lambda found: found == {"old": part, "new": projected})
    await admin.apply(mapping("new[*]"))
    await admin.settles(bound, "InvalidMapping")
    await admin.delete(bound)
    assert await spec() == flow["spec"]


async def test_annotations_fill_a_secret_that_follows_and_goes_with_the_binding(admin):
    on_kind = {"service.binding/type": "queue", "service.binding/host": "path={.spec.wrong}"}
    on_object = {
        "service.binding/host": "path={.spec.host}",
        "service.binding/password": "path={.spec.login},objectType=Secret,sourceKey=password",
    }
    queue = document("example.com/v1", "Queue", "q", spec={"host": "q.test", "login": "db"})
    bound = binding(service={"apiVersion": "example.com/v1", "kind": "Queue", "name": "q"})
    await admin.apply(opt_in("example.com", "queues"), definition("Queue", annotations=on_kind))
    await admin.apply(DB, annotated(queue, on_object), deployment(), bound)
    await admin.settles(bound)
    gathered = {"/bindings/db/type": "queue", "/bindings/db/host": "q.test", PASSWORD: "hunter2"}
    await sees(admin, **gathered)
    await admin.apply(secret("db", password="rotated"))
    await sees(admin, **{PASSWORD: "rotated"})
    assert (await admin.get(deployment()))["metadata"]["generation"] == 2

    ours = secret((await admin.get(bound))["status"]["binding"]["name"])
    await admin.delete(bound)
    assert await admin.get(ours) is None
    assert await admin.get(DB)


async def test_one_workloads_conflict_holds_up_no_other(admin):
    taken = pod({"name": "app", "env": [{"name": "PASSWORD", "value": "own"}]})
    labels = {"uses": "db"}
    bound = binding(workload=selecting(**labels), env=[{"name": "PASSWORD", "key": "password"}])
    await admin.apply(DB, deployment("a", labels=labels, pod_spec=taken))
    await admin.apply(deployment("b", labels=labels), bound)
    assert "Deployment a" in (await admin.settles(bound, "Conflict"))["Ready"]["message"]
    assert await admin.pod_view(deployment("a")) == {"PASSWORD": "own"}
    await sees(admin, deployment("b"), PASSWORD="hunter2")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"name": ".."}, "Invalid"),
        ({"workload": selecting(a="b") | {"name": "web"}}, "Invalid"),
        ({"workload": selecting(a="b,c")}, "Invalid"),
        ({"service": DATABASE | {"name": "../../other/secrets/db"}}, "Invalid"),
        ({"service": {"apiVersion": "v1", "kind": "Namespace", "name": "default"}}, "NotAllowed"),
        ({"env": [{"name": "A", "key": "absent"}]}, "KeyMissing"),
    ],
)
async def test_a_bad_binding_is_flagged_and_changes_nothing(admin, change, reason):
    bad = binding()
    bad["spec"] |= change
    await admin.apply(DB, deployment(), bad)
    assert (await admin.settles(bad, reason))["Ready"]["status"] == "False"
    assert (await admin.get(deployment()))["metadata"]["generation"] == 1
    await admin.delete(bad)


async def test_a_secret_of_another_namespace_is_out_of_reach(admin):
    await admin.apply(secret("db", "default", type="x"), deployment(), binding())
    await admin.settles(binding(), "SecretNotFound")
    await admin.apply(database(secret="../../default/secrets/db"), PROVISIONED)
    await admin.settles(PROVISIONED, "ServiceNotBindable")


async def test_a_refused_patch_is_flagged_and_no_value_is_repeated(admin, user, shared_binder):
    literal = pod({"name": "app", "env": [{"name": "A", "value": "hunter2"}]})
    task = document("example.com/v1", "Task", "t", spec={"template": {"spec": literal}})
    bound = binding(workload={"apiVersion": "example.com/v1", "kind": "Task", "name": "t"})
    kind = definition("Task")
    schema = kind["spec"]["versions"][0]["schema"]
    anything = schema["openAPIV3Schema"]
    fixed = anything | {"properties": {"spec": anything | {"maxProperties": 1}}}
    spec = {"type": "object", "properties": {"template": fixed}}
    schema["openAPIV3Schema"] = {"type": "object", "properties": {"spec": spec}}
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(DB)}
    await admin.apply(opt_in("example.com", "tasks", ["get", "list", "watch", "patch"]), kind)
    await admin.apply(annotated(DB, applied), task, bound)
    conditions = await admin.settles(bound, "WriteFailed")
    assert "spec.template" in conditions["Ready"]["message"]
    key = f"servicebinding.{admin.namespace}.db"
    readiness = await user.readiness_becomes("binder", key, state="error")
    everything = [await admin.get(bound), readiness, await held_watches(user)]
    assert "hunter2" not in str(everything) + shared_binder.log("binder")
    await admin.delete(bound)


async def test_without_the_webhook_a_job_is_not_called_bound(admin):
    bound = binding(workload=JOB | {"name": "migrate"})
    await admin.apply(DB, bound, job())
    assert "--webhook" in (await admin.settles(bound, "WorkloadImmutable"))["Ready"]["message"]
    await admin.delete(bound)


async def test_a_deployments_replica_set_is_left_to_it(admin):
    owner = DEPLOYMENT | {"name": "web", "uid": "1", "controller": True}
    replicas = deployment(labels={"uses": "db"}) | {"kind": "ReplicaSet"}
    replicas["metadata"]["ownerReferences"] = [owner]
    bound = binding(workload=selecting(DEPLOYMENT | {"kind": "ReplicaSet"}, uses="db"))
    await admin.apply(DB, replicas, bound)
    conditions = await admin.settles(bound, "WorkloadNotBindable")
    assert "Deployment web" in conditions["Ready"]["message"]
    assert await admin.pod_view(replicas) == {}


async def test_a_v1beta1_binding_for_a_route_follows_a_large_secret(admin, user):
    def address():
        return user.stored(f"output.binding.servicebinding.{admin.namespace}.db")

    bound = binding(workload=ROUTE | {"name": "r"}) | {"apiVersion": "servicebinding.io/v1beta1"}
    await admin.apply(secret("db", uri="http://a.test"), bound)
    await eventually(address, has(host="a.test", port=80))
    await admin.apply(secret("db", uri="http://b.test:81", certificates="x" * 900_000))
    await eventually(address, has(host="b.test", port=81))
    await admin.delete(bound)
    await eventually(address, lambda found: found is None)


async def test_naming_another_version_of_a_workload_leaves_it_bound(admin):
    def at(version):
        return binding(
            workload={"apiVersion": f"example.com/{version}", "kind": "App", "name": "a"}
        )

    kind = definition("App")
    kind["spec"]["versions"] += [kind["spec"]["versions"][0] | {"name": "v2", "storage": False}]
    app = document("example.com/v1", "App", "a", spec={"template": {"spec": pod()}})
    role = opt_in("example.com", "apps", ["get", "list", "watch", "patch"])
    await admin.apply(role, kind, DB, app)
    for version in ("v1", "v2"):
        await admin.apply(at(version))
        await admin.settles(binding())
        assert (await admin.get(app))["metadata"]["generation"] == 2
    await admin.delete(binding())
    assert (await admin.get(app))["spec"] == app["spec"]


async def test_a_binding_that_was_bound_once_and_replaced_still_unbinds(admin):
    once = binding(annotations={"holdshort.dev/follow": "false"})
    await admin.apply(DB, deployment(), once)
    await admin.settles(once, "BoundOnce")
    version = (await admin.get(once))["metadata"]["resourceVersion"]
    await admin.replace(once | {"metadata": once["metadata"] | {"resourceVersion": version}})
    await eventually(lambda: admin.get(once), lambda found: "finalizers" in found["metadata"])
    await admin.delete(once)
    assert await admin.pod_view(deployment()) == {}


async def test_an_edit_that_the_server_keeps_failing_is_not_called_ready(admin, user):
    hook = {
        "name": "absent.example.com",
        "clientConfig": {"service": {"namespace": admin.namespace, "name": "absent"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": admin.namespace}},
        "rules": [
            {
                "apiGroups": ["apps"],
                "apiVersions": ["v1"],
                "resources": ["deployments"],
                "operations": ["UPDATE"],
            }
        ],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    version, kind = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
    broken = document(version, kind, admin.namespace, None, webhooks=[hook])
    key = f"servicebinding.{admin.namespace}.db"
    await admin.apply(DB, deployment(), binding())
    await user.readiness_becomes("binder", key, state="ok")
    await admin.apply(broken)
    path, form = admin.path(deployment()) + "?dryRun=All", "application/merge-patch+json"
    await eventually(lambda: admin.call("PATCH", path, {}, form), lambda answer: answer[0] == 500)

    await admin.apply(binding(provider="acme"))
    readiness = await user.readiness_becomes("binder", key, state="not_ready", reason="Resolving")
    assert "status 500" in readiness["message"]
    await admin.delete(broken)
    await user.readiness_becomes("binder", key, state="ok")
