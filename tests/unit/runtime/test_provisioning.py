from types import SimpleNamespace

import pytest

from holdshort.runtime.errors import StartupError
from holdshort.runtime.programs import NATS
from holdshort.runtime.provisioning import ensure_streams


@pytest.mark.parametrize("version", [(2, 9, 10), (2, 10, 22), (2, 12, 7), (2, 12, 9)])
async def test_a_server_that_can_lose_events_is_refused_before_any_request(version):
    with pytest.raises(StartupError, match=r"run nats-server 2\.10\.23 or later"):
        await ensure_streams(SimpleNamespace(server_version=version))


def test_the_releases_around_the_faulty_ones_are_accepted():
    assert all(map(NATS.accepts, [(2, 10, 23), (2, 12, 6), (2, 12, 10), (2, 15, 1)]))
