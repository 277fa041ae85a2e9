import asyncio
import contextlib
import secrets

import pytest

from tests.support.cases import CASES
from tests.support.gateway_api import Source
from tests.support.kubernetes import DEPLOY, GATEWAY_API_CRDS, Cluster, missing_programs


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """An API server with Gateway API's kinds, and with ours."""
    if missing := missing_programs():
        pytest.skip(f"not on PATH: {missing}")
    if not CASES.is_dir():
        pytest.skip("../shared/cases is absent")
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        asyncio.run(cluster.start([DEPLOY / "crds.yaml", *GATEWAY_API_CRDS]))
        yield cluster


@pytest.fixture
async def admin(cluster):
    """An administrator, in a namespace of this test's own."""
    async with cluster.admin(f"test-{secrets.token_hex(4)}") as admin:
        yield admin


@pytest.fixture
async def source(stack, cluster, admin):
    """A GatewayClass of this test's own, and the means to start a source for it."""
    source = Source(stack, cluster, admin)
    await admin.apply(source.gateway_class())
    yield source
    for log in stack.folder.glob("kubernetes-source*.log"):
        assert "Traceback" not in log.read_text(), log.read_text()
