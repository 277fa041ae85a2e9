"""The loader when it is short of memory for bodies, of disk, or of its bus."""

import asyncio
import random
import re
import resource
import signal

import psutil
import pytest

from holdshort.contracts.authz import MAX_BODY_BYTES, OPTIONS_HEADER, CheckOptions
from tests.support.bundles import ALLOW, only, tarball
from tests.support.waiting import eventually, has

WITH_BODY = {OPTIONS_HEADER: CheckOptions(max_body_bytes=MAX_BODY_BYTES).to_header()}


async def metric(loader, name):
    _, text = await loader.stack.probe("loader", "/metrics")
    return sum(map(float, re.findall(rf"^holdshort_loader_{name}\S* (\S+)$", text, re.MULTILINE)))


async def send_raw(loader, text):
    host, port = loader.stack.address("loader", "envoy_authz").split(":")
    reader, writer = await asyncio.open_connection(host, port)
    writer.write(text.encode())
    return reader, writer


async def test_bodies_are_capped_for_each_bundle_and_for_all(loader):
    async def status(name, headers=WITH_BODY):
        return (await loader.check(name, method="POST", headers=headers, data=b"x")).status

    async def fill(name):
        """Begins 16 MiB of bodies, and ends none."""
        head = (
            f"POST /shop/{name}/ HTTP/1.1\r\nHost: a\r\nContent-Length: {MAX_BODY_BYTES}\r\n"
            f"{OPTIONS_HEADER}: {WITH_BODY[OPTIONS_HEADER]}\r\n\r\n"
        )
        writers = [(await send_raw(loader, head))[1] for _ in range(16)]
        await eventually(lambda: status(name), lambda found: found == 503)
        return writers

    await loader.start()
    for name in "abc":
        await loader.load(name, ALLOW)
    writers = await fill("a")
    assert await status("c") == 200
    writers += await fill("b")
    assert (await status("c"), await loader.status("c")) == (503, 200)
    dry_run = CheckOptions(max_body_bytes=1, dry_run=True).to_header()
    assert await status("c", {OPTIONS_HEADER: dry_run}) == 200

    for writer in writers:
        writer.close()
    for name in "abc":
        await eventually(lambda name=name: status(name), lambda found: found == 200)
    assert "Traceback" not in loader.stack.log("loader")


async def test_a_malformed_check_is_not_quoted_in_the_log(loader):
    await loader.start()
    check = "GET /shop/a/ HTTP/1.1\r\nHost: a\r\nCookie: id=hush\x01\r\n\r\n"
    reader, writer = await send_raw(loader, check)
    assert b" 400 " in await reader.readline()
    writer.close()
    await loader.stack.stop("loader")
    assert "hush" not in loader.stack.log("loader")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_cache_that_cannot_be_written_says_so_until_it_can(stack, loader, server, tmp_path):
    def allow_files_of(size):
        limits = (size, resource.RLIM_INFINITY)
        resource.prlimit(stack.processes["loader"].pid, resource.RLIMIT_FSIZE, limits)

    large = {"p.rego": only("bob"), "noise": random.randbytes(200_000)}
    (tmp_path / "root").mkdir()
    (tmp_path / "root/local.tar.gz").write_bytes(tarball(large))
    await loader.start(bundle_root=tmp_path / "root")
    await loader.load("orders", url=server.put("orders", only("ada")), pollInterval="100ms")

    allow_files_of(100_000)
    server.put("orders", large)
    await loader.says("orders", state="warn", reason="CacheFailed")
    assert await loader.status("orders") == 200
    failed = has(state="not_ready", reason="CacheFailed")
    assert failed(await loader.load("remote", url=server.url("orders")))
    assert failed(await loader.load("local", path="local.tar.gz"))

    allow_files_of(resource.RLIM_INFINITY)
    for name in ("orders", "remote", "local"):
        await loader.comes_to(200, name, "bob")
        await loader.says(name, state="ok")
    await eventually(lambda: len(loader.engines()) == 3)
    await eventually(lambda: not list(stack.folder.rglob("*.part")))


async def test_decision_logs_wait_for_the_bus_and_the_excess_is_counted(stack, loader, user):
    await loader.start()
    await loader.load("orders", ALLOW, decisionLogs=True)
    entries = await user.record("holdshort.decision.>")
    bus = psutil.Process(stack.processes["nats"].pid)
    bus.send_signal(signal.SIGSTOP)
    try:
        for _ in range(120):
            assert (await loader.check("orders", headers={"x-pad": "x" * 90_000})).status == 200
        dropped = await metric(loader, "decision_logs_dropped_total")
    finally:
        bus.send_signal(signal.SIGCONT)
    assert 120 - dropped == 8 * 1024 * 1024 // 90_000 - 1
    await eventually(lambda: len({entry["decision_id"] for _, entry in entries}) == 120 - dropped)

    await stack.kill("nats")
    for _ in range(120):
        assert (await loader.check("orders", headers={"x-pad": "x" * 90_000})).status == 200
    assert await metric(loader, "decision_logs_dropped_total") >= 2 * dropped
