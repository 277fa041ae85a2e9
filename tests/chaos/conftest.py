import os

import pytest

from tests.chaos.site import LAYOUTS


@pytest.fixture
def layout():
    """That of the long tests."""
    chosen = os.environ.get("LAYOUT") or "single"
    if chosen not in LAYOUTS:
        pytest.fail(f"LAYOUT must be one of {', '.join(LAYOUTS)}", pytrace=False)
    return chosen
