"""The tests of this folder run one at a time, and share one node and one installation."""

import contextlib
import os
from pathlib import Path

import pytest

from holdshort.runtime.programs import NATS, dotted
from tests.support.node import GATEWAY_API, Node, obstacle


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker("pods")
            item.add_marker(pytest.mark.timeout(900))  # the first one also installs


@contextlib.contextmanager
def started(folder, kept=False):
    if reason := obstacle():
        pytest.skip(reason)
    if not GATEWAY_API.is_dir():
        pytest.skip("../shared/cases is absent, and with it Gateway API's CRDs")
    node = Node(folder)
    try:
        node.start()
        yield node
    finally:
        if not kept:
            node.stop()


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    kept = os.environ.get("HOLDSHORT_TEST_NODE")
    with started(kept or tmp_path_factory.mktemp("node"), kept) as node:
        node.install()
        yield node


@pytest.fixture
def empty_node(tmp_path_factory):
    """A further node, for a test that installs something else than the small form."""
    if (version := NATS.version_of(NATS.require())) < (2, 12, 4):
        pytest.skip(f"nats-server {dotted(version)} can lose an encrypted stream when it restarts")
    with started(tmp_path_factory.mktemp("node")) as node:
        yield node
