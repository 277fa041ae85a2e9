"""Other projects' test data, which is kept beside the checkout and never in it."""

from pathlib import Path

import pytest

CASES = Path(__file__).parents[3] / "shared" / "cases"

needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="../shared/cases is absent")


def each_case(pattern):
    """Runs a test once for each matching file, as its `path` argument."""
    paths = sorted(CASES.glob(pattern))
    assert paths or not CASES.is_dir(), f"no case matches {pattern}"
    once_each = pytest.mark.parametrize(
        "path", paths or [None], ids=lambda path: path.stem if path else "absent"
    )
    return lambda test: needs_cases(once_each(test))
