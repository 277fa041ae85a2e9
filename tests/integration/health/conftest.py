import pytest

from tests.support.documents import endpoints, route, service
from tests.support.envoy import Envoy


@pytest.fixture
async def envoy(stack):
    await stack.start("intake", "xds", "health-aggregator")
    return await Envoy.start(stack)


@pytest.fixture
async def web(user, envoy, backend):
    """A working route to the backend."""
    await user.apply(service("web"), endpoints("web", backend.port), route("web"))
    await user.verdict_becomes(route("web"), state="ok")
    return route("web")
