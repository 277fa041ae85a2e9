"""Disks and streams that are full: health says so, nothing is lost, and room is the only remedy."""

import contextlib
import json
import shutil
import subprocess

import pytest

from holdshort.contracts.streams import LOG
from holdshort.runtime.programs import NATS
from tests.chaos.faults import frozen
from tests.chaos.resources import Binding, Bundle, Note, Route, Secret
from tests.chaos.trial import Trial
from tests.support.waiting import eventually


@pytest.fixture
def small_disk(tmp_path):
    """Mounts one on a folder of the site."""
    with contextlib.ExitStack() as mounted:

        def mount(name):
            (folder := tmp_path / name).mkdir()
            command = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
            if subprocess.run(command, check=False).returncode:
                pytest.skip("cannot mount a tmpfs, which takes root on Linux")
            mounted.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
            return folder

        yield mount


def fill(disk):
    room = shutil.disk_usage(disk).free
    with (disk / "ballast").open("wb", buffering=0) as file:
        file.write(bytes(2 * room))  # which stores as much as fits
    assert shutil.disk_usage(disk).free == 0


def make_room(disk):
    (disk / "ballast").unlink()


def is_unready(answer):
    return answer and answer[0] == 503


async def offer_until_refused(trial):
    """Returns the event that was not stored, and what the bus said."""
    for number in range(1000):
        event = Note(f"filler-{number}", "x" * 1000)
        if refusal := await trial.offer(event):
            return event, refusal
    raise AssertionError("the bus never ran out of room")


async def test_a_full_disk_under_the_bus(tmp_path, small_disk):
    """nats-server 2.15.1 stops answering, so it gives no reason, and needs a restart."""
    disk = small_disk("nats")
    async with Trial.running(tmp_path) as trial:
        site = trial.site
        with frozen(site.process("intake-0")):
            await trial.publish(Note("large", "x" * 20_000), *trial.changes.some(10))
            fill(disk)
        await eventually(lambda: site.stack.probe("intake-0", "/readyz"), is_unready)
        said = await eventually(
            lambda: site.stack.probe("health-aggregator-0", "/health"), is_unready
        )
        refused, why = await offer_until_refused(trial)

        make_room(disk)
        if NATS.version_of(NATS.require()) < (2, 15):
            assert "no space left on device" in said[1]
            assert "no space left on device" in why
            await trial.publish(refused)
            await trial.converge()
        else:
            await site.says("intake-0", state="not_ready", reason="WriteUnanswered")
        await site.restart("nats")
        await trial.publish(refused, *trial.changes.some(10))


async def test_a_full_disk_under_the_bundle_cache(tmp_path, small_disk):
    disk = small_disk("bundles")
    async with Trial.running(tmp_path) as trial:
        site, send = trial.site, trial.traffic.send
        await trial.publish(Bundle("old", "ada"), Route("old", 1, service="web", bundle="old"))
        await trial.converge()

        fill(disk)
        edit, new = Bundle("old", "bob"), Bundle("new", "ada")
        await trial.publish(edit, new, Route("new", 2, service="web", bundle="new"))
        await site.user.verdict_becomes(edit.key, state="warn", reason="CacheFailed")
        await site.user.verdict_becomes(new.key, state="not_ready", reason="CacheFailed")
        await eventually(lambda: send("new", "ada"), lambda reply: reply.status == 503)
        assert (await send("old", "ada")).status == 200

        await site.restart("loader-0")
        await site.says("loader-0", state="ok")
        await eventually(lambda: send("old", "ada"), lambda reply: reply.status == 200)
        assert (await send("old", "bob")).status == 403
        make_room(disk)


async def test_a_full_disk_under_the_binding_folders(tmp_path, small_disk):
    disk = small_disk("bindings")
    async with Trial.running(tmp_path) as trial:
        site = trial.site
        old, new = Binding("old", "login", "front"), Binding("new", "login", "front")
        await trial.publish(first := Secret("login", "red", "password-1st"), old)
        await trial.converge()

        fill(disk)
        await trial.publish(Secret("login", "blue", "password-2nd"), new)
        for binding in old, new:
            await site.user.verdict_becomes(binding.key, reason="WriteFailed")
        await site.restart("binder-0")
        await site.says("binder-0", state="ok")

        folder = disk / "shop" / "front"
        files = {file.name: file.read_text() for file in folder.glob("old/[!.]*")}
        assert files == first.entries(site)
        assert not (folder / "new").exists()
        make_room(disk)


@contextlib.asynccontextmanager
async def full_stream(site, root):
    async def limit(max_bytes):
        config = json.dumps(info["config"] | {"max_bytes": max_bytes}).encode()
        answer = await site.ask_jetstream(f"STREAM.UPDATE.{info['config']['name']}", config)
        assert "error" not in answer

    info = await site.stream(root)
    await limit(info["state"]["bytes"] + 100)
    yield
    await limit(info["config"]["max_bytes"])


def newcomers(root):
    """Each needs more room in every stream."""
    for number in range(3):
        name = f"{root.replace('_', '-')}-{number}"
        yield Binding(name, "old", "front")
        yield Route(name, number, binding=name)


async def test_each_stream_is_full_in_turn(tmp_path):
    writers = {
        "accepted": "intake",
        "serving": "xds",
        "output": "binder",
        "own_readiness": "intake",
    }
    async with Trial.running(tmp_path) as trial:
        site = trial.site
        async with full_stream(site, "apply"):
            refused, why = await offer_until_refused(trial)
            assert "maximum bytes" in why
        await trial.publish(refused)
        await trial.converge()

        for root, writer in writers.items():
            async with full_stream(site, root):
                await trial.publish(*newcomers(root), *trial.changes.some(10))
                said = await site.says(f"{writer}-0", state="error", reason="WriteRefused")
                assert "maximum bytes" in said["message"]
                await eventually(site.user.overall, lambda overall: not overall["ready"])
            await trial.converge()
            await trial.publish(*trial.changes.closing())
            await trial.converge()


async def test_a_stream_that_is_filled_to_its_last_byte_drops_nothing(stack, user):
    await stack.start("intake")
    await stack.stop("intake")

    async def state():
        return (await user.request("$JS.API.STREAM.INFO.HOLDSHORT_APPLY"))["state"]

    acknowledged, subject = 0, "holdshort.apply.configmap.shop.filler"
    while (room := LOG.max_bytes - (await state())["bytes"]) > 1_000_000:
        acknowledged += "error" not in await user.request(subject, bytes(900_000))
    # Its body fits, and its subject does not.
    acknowledged += "error" not in await user.request(subject, bytes(room - 1))

    assert (await state())["messages"] == acknowledged
    await user.request("$JS.API.STREAM.DELETE.HOLDSHORT_APPLY")  # pytest keeps the folder
