"""Stores that earlier versions wrote open whole. One that a later version wrote is left alone."""

import contextlib
import json
import tarfile

import pytest

from holdshort.contracts import streams
from holdshort.contracts.components import Component
from tests.support import kept_store as kept
from tests.support.documents import endpoints
from tests.support.envoy import Envoy, echo_backend
from tests.support.stack import Stack
from tests.support.waiting import eventually


@pytest.fixture
def archive():
    return kept.CURRENT


@pytest.fixture
async def stack(tmp_path, archive):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="data")
    with contextlib.closing(Stack(tmp_path)) as stack:
        await stack.start_nats()
        yield stack


@pytest.mark.parametrize(
    "archive", sorted({kept.CURRENT, *kept.FOLDER.glob("*.tar.gz")}), ids=lambda path: path.name
)
async def test_a_kept_store_opens_whole(stack, user, archive):
    async with echo_backend() as backend:
        await kept.start_services(stack, "intake")
        place = endpoints("web", backend.port)
        await user.readiness_becomes("intake", place, revision=await user.apply(place))
        await kept.start_services(stack, "loader", "binder", "rules-compiler", "health-aggregator")
        await kept.start_services(stack, "xds")
        envoy = await Envoy.start(stack)

        for document in (*kept.SOUND, kept.UNREAD):
            await user.verdict_becomes(document, ready=True)
        await user.verdict_becomes(kept.BUNDLE, state="warn", reason="DownloadFailed")
        await user.verdict_becomes(kept.REJECTED, state="warn", reason="Invalid")
        await user.verdict_becomes(kept.HELD, state="warn", reason="BundleNotReady")
        await user.verdict_becomes(kept.DELETED, state="gone")
        for stream in (streams.ACCEPTED, streams.SERVING):
            info = await user.request(f"$JS.API.STREAM.INFO.{stream.name('holdshort')}")
            assert info["config"]["max_bytes"] == stream.max_bytes
        if int(archive.name.split("-")[1]) >= 3:
            await user.verdict_becomes(kept.SOURCED, ready=True, source="consul")

        expected = {"/catalog": 200, "/late": 200, "/old": 404, "/orders": 403, "/cart": 403}
        assert {path: await envoy.status(path) for path in expected} == expected
        assert await envoy.status("/orders", headers={"x-user": "ada"}) == 200
        await eventually(lambda: envoy.status("/catalog?delay=3"), lambda status: status == 504)
    for stream in streams.READINESS, streams.REPORTS, streams.OWN_READINESS, streams.OWN_REPORTS:
        config = (await user.request(f"$JS.API.STREAM.INFO.{stream.name('holdshort')}"))["config"]
        assert (config["max_bytes"], config["max_msgs"]) == (stream.max_bytes, stream.max_messages)
    assert (stack.folder / "bindings/shop/web/db/password").read_text() == "only-an-example"


async def test_every_service_refuses_a_newer_stream_and_writes_nothing(stack, user):
    async def listing():
        listed = await user.request("$JS.API.STREAM.LIST")
        return {
            each["config"]["name"]: (each["config"], each["state"]) for each in listed["streams"]
        }

    config, _ = (await listing())["HOLDSHORT_OUTPUT"]
    newer = json.loads(config["description"]) | {"format": streams.FORMAT_VERSION + 1}
    body = json.dumps(config | {"description": json.dumps(newer)}).encode()
    assert "error" not in await user.request("$JS.API.STREAM.UPDATE.HOLDSHORT_OUTPUT", body)
    before = await listing()

    for component in Component:
        stack.launch(component, cache_dir="bundles")
    for component in Component:
        assert await stack.processes[component].wait() != 0
        assert "run a newer Holdshort" in stack.log(component)
        assert "Traceback" not in stack.log(component)
    assert await listing() == before
    assert list(stack.folder.glob("bundles/*/*/*.tar.gz"))
