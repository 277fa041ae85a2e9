import asyncio
import contextlib
import secrets

import pytest

from tests.support.kubernetes import DEPLOY, Cluster, manifests, missing_programs
from tests.support.stack import Stack
from tests.support.waiting import eventually


@pytest.fixture(scope="session")
def new_cluster(tmp_path_factory):
    if missing := missing_programs():
        pytest.skip(f"not on PATH: {missing}")
    return lambda: contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster")))


@pytest.fixture(scope="session")
def cluster(new_cluster):
    with new_cluster() as cluster:
        asyncio.run(cluster.start())
        yield cluster


@pytest.fixture
async def admin(cluster):
    """An administrator, in a namespace of this test's own."""
    async with cluster.admin(f"test-{secrets.token_hex(4)}") as admin:
        yield admin


@pytest.fixture(scope="module")
def operators_definition(cluster):
    async def install():
        async with cluster.admin() as admin:
            await admin.apply(found)
            await eventually(
                lambda: admin.call("GET", "/apis/binding.operators.coreos.com/v1alpha1"),
                lambda answer: answer[0] == 200,
            )

    [found] = manifests(DEPLOY / "operator-crd.yaml")
    asyncio.run(install())
    return found


@pytest.fixture(scope="module")
def shared_binder(cluster, tmp_path_factory):
    """One binder for a module's tests, serving all namespaces with the rights that we ship."""

    async def start():
        await stack.start_nats()
        await stack.start("binder", kubeconfig=cluster.kubeconfig())

    with contextlib.closing(Stack(tmp_path_factory.mktemp("binder"))) as stack:
        asyncio.run(start())
        yield stack
        assert "Traceback" not in stack.log("binder"), stack.log("binder")


@pytest.fixture
def start_binder(stack, cluster, admin):
    """Starts a binder of this test's own, for its namespace alone."""

    async def start(**settings):
        defaults = {"kubeconfig": cluster.kubeconfig(), "namespaces": admin.namespace}
        await stack.start("binder", **defaults | settings)

    yield start
    assert "Traceback" not in stack.log("binder"), stack.log("binder")
