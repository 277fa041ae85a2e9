import pytest

from tests.support.cluster import Cluster
from tests.support.envoy import echo_backend
from tests.support.launcher import launcher
from tests.support.stack import Stack
from tests.support.user import User

# Whole folders and files that `make test` leaves out. Other tests carry their marker themselves.
SECOND_STAGE = {
    "tests/chaos/": "faults",
    "tests/integration/cluster/": "faults",
    "tests/e2e/test_up.py": "installation",
    "tests/e2e/test_tutorial.py": "installation",
    "tests/integration/stored/test_upgrades.py": "installation",
}


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")
    parser.addoption("--no-fork", action="store_true", help="start each interpreter anew")


def worker_group(item):
    """Names the tests that stay in one worker of a parallel run. None lets a test go to any."""
    if item.get_closest_marker("compose"):
        return "docker"  # one would prune the images of another
    if item.get_closest_marker("cluster") or "tmp_path" not in item.fixturenames:
        return item.nodeid.partition("::")[0]  # they may share the processes of their module
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        for place, marker in SECOND_STAGE.items():
            if item.nodeid.startswith(place):
                item.add_marker(marker)
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: not any(map(item.get_closest_marker, ("compose", "slow"))))
        for item in items:
            if group := worker_group(item):
                item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def fork_servers():
    with launcher.session():
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """The long tests measure memory, so they start each interpreter anew."""
    launcher.forks = not (item.config.getoption("--no-fork") or item.get_closest_marker("long"))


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
async def backend():
    async with echo_backend() as started:
        yield started


@pytest.fixture
async def user(stack):
    user = await User.connect(stack.nats_url)
    yield user
    await user.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A failure shows the logs in the test's own folder, and those of any stack that it shares."""
    report = yield
    if report.failed:
        own = getattr(item, "funcargs", {}).get("tmp_path")
        for folder in {own, *(stack.folder for stack in Stack.recent)} - {None}:
            for log in sorted(folder.glob("*.log")):
                report.sections.append((log.name, log.read_text(errors="replace")[-3000:]))
    if call.when == "teardown":
        Stack.recent[:] = (stack for stack in Stack.recent if not stack.is_closed)
    return report
