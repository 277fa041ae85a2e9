import logging

import pytest

import holdshort.client
from tests.support.ports import free_port


async def test_the_client_leaves_no_filter_on_the_programs_asyncio_logger():
    assert logging.getLogger("asyncio").filters == []
    with pytest.raises(holdshort.client.BusError):
        await holdshort.client.Client(f"nats://127.0.0.1:{free_port()}").verdict()
    assert logging.getLogger("asyncio").filters == []
