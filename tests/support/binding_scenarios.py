"""Our own version of the 14 scenarios of the Service Binding specification's conformance suite."""

from tests.support.bindings import DATABASE, binding, database, deployment, pod, selecting
from tests.support.documents import secret
from tests.support.waiting import eventually, has

LOGIN = secret("login", type="mysql", provider="acme", username="ann")
PROVISIONED = DATABASE | {"name": "db"}
SELECTING = binding(service="login", workload=selecting(uses="db"))
BOUND = {
    "SERVICE_BINDING_ROOT": "/bindings",
    "/bindings/db/type": "mysql",
    "/bindings/db/provider": "acme",
    "/bindings/db/username": "ann",
}


def labelled(name, uses="db"):
    return deployment(name, labels={"uses": uses})


async def view_after(admin, workload=None, **spec):
    bound = binding(**{"service": PROVISIONED} | spec)
    await admin.apply(LOGIN, database(secret="login"), workload or deployment(), bound)
    conditions = await admin.settles(bound)
    assert [conditions[name]["status"] for name in ("Ready", "ServiceAvailable")] == ["True"] * 2
    assert (await admin.get(bound))["status"]["binding"] == {"name": "login"}
    return await admin.pod_view(deployment())


async def comes_to_see(admin, name, view):
    await eventually(lambda: admin.pod_view(deployment(name)), lambda found: found == view)


async def provisioned_service(admin):
    assert await view_after(admin) == BOUND


async def default_root(admin):
    view = await view_after(admin, deployment(pod_spec=pod({"name": "app", "env": []})))
    assert view["SERVICE_BINDING_ROOT"] == "/bindings"


async def type_override(admin):
    assert await view_after(admin, type="mariadb") == BOUND | {"/bindings/db/type": "mariadb"}


async def provider_override(admin):
    assert await view_after(admin, provider="us") == BOUND | {"/bindings/db/provider": "us"}


async def workloads_own_root(admin):
    own = {"name": "app", "env": [{"name": "SERVICE_BINDING_ROOT", "value": "/etc/own/"}]}
    view = await view_after(admin, deployment(pod_spec=pod(own)))
    assert has(**{"SERVICE_BINDING_ROOT": "/etc/own/", "/etc/own/db/username": "ann"})(view)


async def direct_secret(admin):
    assert await view_after(admin, service="login") == BOUND


async def changed_secret(admin):
    await view_after(admin, service="login")
    await admin.apply(secret("login", type="mysql", provider="acme", username="bob"))
    await comes_to_see(admin, "web", BOUND | {"/bindings/db/username": "bob"})


async def one_match(admin):
    await admin.apply(LOGIN, labelled("a"), SELECTING)
    await admin.settles(SELECTING)
    assert await admin.pod_view(labelled("a")) == BOUND


async def two_matches(admin):
    await admin.apply(labelled("b"))
    await one_match(admin)
    assert await admin.pod_view(labelled("b")) == BOUND


async def no_match(admin):
    await admin.apply(LOGIN, deployment(), SELECTING)
    assert (await admin.settles(SELECTING, "NoWorkloads"))["Ready"]["status"] == "True"
    assert await admin.pod_view(deployment()) == {}


async def workload_created_later(admin):
    await no_match(admin)
    await admin.apply(labelled("a"))
    await comes_to_see(admin, "a", BOUND)


async def another_after_a_bind(admin):
    await one_match(admin)
    await admin.apply(labelled("b"))
    await comes_to_see(admin, "b", BOUND)


async def label_change_unbinds(admin):
    await one_match(admin)
    await admin.apply(labelled("a", uses="cache"))
    await comes_to_see(admin, "a", {})


async def only_the_right_label(admin):
    await admin.apply(labelled("b", uses="cache"))
    await one_match(admin)
    assert await admin.pod_view(labelled("b")) == {}


SCENARIOS = [
    *(provisioned_service, default_root, type_override, provider_override, workloads_own_root),
    *(direct_secret, changed_secret),
    *(one_match, two_matches, no_match, workload_created_later, another_after_a_bind),
    *(label_change_unbinds, only_the_right_label),
]
