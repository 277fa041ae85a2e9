import contextlib
from inspect import signature

import pytest

from tests.support.documents import endpoints, service
from tests.support.envoy import Envoy, echo_backend
from tests.support.shared_stack import SharedStack
from tests.support.stack import Stack
from tests.support.waiting import eventually


@pytest.fixture
async def start_service(user, envoy):
    """Starts a backend for the length of the test, and applies its Service and endpoints."""
    async with contextlib.AsyncExitStack() as running:

        async def start(name, server=echo_backend):
            backend = await running.enter_async_context(server(name))
            await user.apply(service(name), endpoints(name, backend.port))
            return backend

        yield start


@pytest.fixture
async def web(start_service):
    return await start_service("web")


@pytest.fixture
async def api(start_service):
    return await start_service("api")


@pytest.fixture(scope="session")
def shared_stack(tmp_path_factory):
    shared = SharedStack(lambda: tmp_path_factory.mktemp("shared"))
    yield shared
    shared.close()


@pytest.fixture
async def stack(request, tmp_path, shared_stack):
    """A test that does not ask for the stack itself seldom touches a process, so it shares one."""
    if "envoy" in request.fixturenames and "stack" not in signature(request.function).parameters:
        try:
            await shared_stack.acquire()
            yield shared_stack.stack
        finally:
            await shared_stack.release()
    else:
        with contextlib.closing(Stack(tmp_path)) as own:
            await own.start_nats()
            yield own


@pytest.fixture
async def envoy(stack, shared_stack):
    if stack is shared_stack.stack:
        return shared_stack.envoy
    await stack.start("intake", "xds")
    return await Envoy.start(stack)


@pytest.fixture
def settle(user):
    """Applies a document, and waits for xds's report on that revision. By default it must be ok."""

    async def settle(document, **fields):
        revision = await user.apply(document)
        expected = {"revision": revision} | (fields or {"state": "ok", "active_revision": revision})
        return await user.readiness_becomes("xds", document, **expected)

    return settle


@pytest.fixture
def remove(user):
    async def remove(document):
        await user.delete(document)
        await eventually(lambda: user.readiness("xds", document), lambda said: said is None)

    return remove
