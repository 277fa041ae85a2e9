import functools

import pytest

from tests.support.commands import holdshort


@pytest.fixture
def run(stack):
    return functools.partial(holdshort, bus=stack.nats_url)
