import pytest

from tests.support.cluster import Cluster
from tests.support.ports import keep_to_share
from tests.support.stack import Stack
from tests.support.user import User


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")


def pytest_configure(config):
    if worker := getattr(config, "workerinput", None):
        keep_to_share(int(worker["workerid"].removeprefix("gw")), worker["workercount"])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In a parallel run a file stays in one worker, as does all that builds or prunes images."""
    for item in items:
        group = "docker" if "stand_ins" in item.fixturenames else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture
async def stack(tmp_path):
    """A real NATS server, and the means to start services beside it."""
    stack = Stack(tmp_path)
    try:
        await stack.start_nats()
        yield stack
    finally:
        stack.close()


@pytest.fixture
async def cluster(tmp_path):
    """Like `stack`, on three NATS servers that replicate every stream."""
    cluster = Cluster(tmp_path)
    try:
        await cluster.start_nats()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
async def user(stack):
    user = await User.connect(stack.nats_url)
    yield user
    await user.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (folder := getattr(item, "funcargs", {}).get("tmp_path")):
        for log in sorted(folder.glob("*.log")):
            report.sections.append((log.name, log.read_text(errors="replace")[-3000:]))
    return report
