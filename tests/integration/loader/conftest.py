import pytest

from tests.support.bundles import BundleServer
from tests.support.loader import Loader


@pytest.fixture
async def server():
    async with BundleServer() as server:
        yield server


@pytest.fixture
def loader(stack, user):
    """Not yet started, so that each test chooses its settings."""
    return Loader(stack, user)
