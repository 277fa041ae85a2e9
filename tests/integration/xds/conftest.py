import pytest

from tests.support.documents import endpoints, service
from tests.support.envoy import Envoy, echo_backend
from tests.support.waiting import eventually


@pytest.fixture
async def web(user, envoy):
    async with echo_backend("web") as backend:
        await user.apply(service("web"), endpoints("web", backend.port))
        yield backend


@pytest.fixture
async def api(user, envoy):
    async with echo_backend("api") as backend:
        await user.apply(service("api"), endpoints("api", backend.port))
        yield backend


@pytest.fixture
async def envoy(stack):
    await stack.start("intake", "xds")
    return await Envoy.start(stack)


@pytest.fixture
def settle(user):
    """Applies a document, and waits for xds's word on that revision. By default it must be ok."""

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
