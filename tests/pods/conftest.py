"""The tests of this folder run one at a time, and share one node and one installation."""

import os
from pathlib import Path

import pytest

from tests.support.node import GATEWAY_API, Node, obstacle


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker("pods")
            item.add_marker(pytest.mark.timeout(900))  # the first one also installs


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    if reason := obstacle():
        pytest.skip(reason)
    kept = os.environ.get("HOLDSHORT_TEST_NODE")
    node = Node(kept or tmp_path_factory.mktemp("node"))
    try:
        node.start()
        yield node
    finally:
        if not kept:
            node.stop()


@pytest.fixture(scope="session")
def installed(request):
    if not GATEWAY_API.is_dir():
        pytest.skip("../shared/cases is absent, and with it Gateway API's CRDs")
    node = request.getfixturevalue("node")
    node.install()
    return node
