"""The Service Binding Operator's kind, in a cluster."""

import asyncio

import pytest

from tests.support.bindings import (
    DATABASES,
    annotated,
    binding,
    database,
    deployment,
    mapped,
    operator_binding,
    pod,
)
from tests.support.documents import secret
from tests.support.user import User, key_of
from tests.support.waiting import eventually, has

pytestmark = pytest.mark.cluster

DB = secret("db", type="postgresql", password="hunter2")
ORDERS = DATABASES | {"name": "orders", "id": "orders"}
BOUND = {
    "CollectionReady": ("True", "DataCollected"),
    "InjectionReady": ("True", "ApplicationUpdated"),
    "Ready": ("True", "ApplicationsBound"),
}
FAILED = {"Ready": ("False", "ProcessingError")}


@pytest.fixture(scope="module", autouse=True)
def binder(cluster, operators_definition, shared_binder):
    """Starts after the kind is installed, and finalizes its bindings when the kind is removed."""

    async def remove():
        async with cluster.admin() as admin:
            await admin.delete(operators_definition)

    yield shared_binder
    asyncio.run(remove())


async def status_becomes(admin, bound, **expected):
    """Waits for these conditions of the present generation. Returns the Secret and the message."""

    def fits(found):
        conditions = found.get("status", {}).get("conditions", ())
        current = (
            c for c in conditions if c["observedGeneration"] == found["metadata"]["generation"]
        )
        return has(**expected)({c["type"]: (c["status"], c["reason"]) for c in current})

    status = (await eventually(lambda: admin.get(bound), fits))["status"]
    return status["secret"], status["conditions"][-1]["message"]


async def test_files_then_variables_and_then_nothing(admin):
    bound = operator_binding(ORDERS, "db", mappings=mapped(url="pg://{{ .orders.spec.host }}"))
    await admin.apply(DB, bound)
    await status_becomes(admin, bound, CollectionReady=("False", "ErrorReadingServices"), **FAILED)
    await admin.apply(database("orders", spec={"host": "first"}))
    await status_becomes(
        admin,
        bound,
        CollectionReady=BOUND["CollectionReady"],
        InjectionReady=("False", "ApplicationNotFound"),
    )
    before = await admin.apply(deployment())
    made, _ = await status_becomes(admin, bound, **BOUND)
    assert await admin.pod_view(deployment()) == {
        "SERVICE_BINDING_ROOT": "/bindings",
        "/bindings/db/type": "postgresql",
        "/bindings/db/password": "hunter2",
        "/bindings/db/url": "pg://first",
    }

    bound["spec"]["bindAsFiles"] = False
    await admin.apply(database("orders", spec={"host": "second"}), bound)
    variables = {"SECRET_TYPE": "postgresql", "SECRET_PASSWORD": "hunter2", "url": "pg://second"}
    await eventually(lambda: admin.pod_view(deployment()), lambda view: view == variables)

    await admin.delete(bound)
    assert (await admin.get(deployment()))["spec"] == before["spec"]
    assert await admin.get(secret(made)) is None


async def test_it_shares_a_name_and_a_workload_with_a_binding_of_v1alpha3(admin):
    older = binding() | {"apiVersion": "servicebinding.io/v1alpha3"}
    bound = operator_binding(bindAsFiles=False, namingStrategy="none")
    bound = annotated(bound, {"holdshort.dev/follow": "false"})
    await admin.apply(DB, deployment(), older, bound)
    await admin.settles(older)
    used, message = await status_becomes(admin, bound, **BOUND)
    assert (used, message.partition(":")[0]) == ("db", "BoundOnce")
    view = await admin.pod_view(deployment())
    assert view["password"] == view["/bindings/db/password"] == "hunter2"
    await admin.delete(older)
    assert await admin.pod_view(deployment()) == DB["stringData"]


async def test_a_refused_field_is_named_in_the_status(admin):
    bound = operator_binding(ORDERS | {"namespace": "bank"}, "db")
    await admin.apply(DB, deployment(), bound)
    used, message = await status_becomes(admin, bound, **FAILED)
    assert message.startswith("Invalid: spec.services[0].namespace: must be the binding's own")
    assert (used, await admin.pod_view(deployment())) == ("", {})


async def test_it_is_taken_over_only_once_the_operator_has_let_go(admin, binder):
    app = {
        "name": "app",
        "env": [{"name": "SERVICE_BINDING_ROOT", "value": "/bindings"}],
        "volumeMounts": [{"name": "db", "mountPath": "/bindings/db"}],
    }
    volume = {"name": "db", "secret": {"secretName": "db-0123abcd"}}
    before = await admin.apply(DB, deployment(pod_spec=pod(app, volumes=[volume])))
    held = operator_binding()
    held["metadata"]["finalizers"] = ["finalizer.servicebinding.openshift.io"]
    await admin.apply(held)
    status, merge = {"status": {"secret": "db-0123abcd"}}, "application/merge-patch+json"
    assert (await admin.call("PATCH", admin.path(held) + "/status", status, merge))[0] == 200
    user = await User.connect(binder.nats_url)
    await user.readiness_becomes("binder", key_of(admin.placed(held)), reason="Conflict")
    await user.close()
    assert (await admin.get(held))["status"] == status["status"]
    assert (await admin.get(deployment()))["spec"] == before["spec"]

    await admin.apply(operator_binding())
    assert await status_becomes(admin, held, **BOUND) == ("db", "")
    after = await admin.get(deployment())
    assert after["metadata"]["generation"] == before["metadata"]["generation"] + 1
    assert len(after["spec"]["template"]["spec"]["volumes"]) == 1
    assert (await admin.pod_view(deployment()))["/bindings/db/password"] == "hunter2"
