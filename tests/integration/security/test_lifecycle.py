"""The readiness probe and the drain of a Gateway's pod, on a real Envoy with mutual TLS."""

import asyncio
import contextlib

import aiohttp
import pytest

from holdshort.kubernetes_source.core.pods import drain_command
from tests.support import documents as make
from tests.support.envoy import fetch
from tests.support.hardened import Hardened
from tests.support.ports import free_port
from tests.support.waiting import eventually


@pytest.fixture
async def stack(tmp_path):
    with contextlib.closing(Hardened(tmp_path)) as stack:
        await stack.start_nats()
        yield stack


async def test_a_pod_is_ready_once_configured_and_only_its_own_hook_drains_it(stack, backend):
    async def probe():
        with contextlib.suppress(aiohttp.ClientConnectionError):
            return (await fetch(metrics, "/ready")).status

    async def closes_connections():
        return (await envoy.get("/web")).headers.get("Connection") == "close"

    metrics = free_port()
    flags = "--lifecycle", "--metrics", f"127.0.0.1:{metrics}"
    envoy = await stack.envoy("gateway-default.gateway", *flags)
    await stack.start("intake", "health-aggregator")
    async with stack.user() as user:
        # The second route is a tenant's that leads to the admin port.
        web = make.route("web", make.rule("/web", "web"))
        own = make.route("own", make.rule("/", "own"))
        await user.apply(make.service("web"), make.endpoints("web", backend.port), web)
        await user.apply(make.service("own"), make.endpoints("own", envoy.admin_port), own)
        await eventually(
            lambda: stack.log(envoy.name)
        )  # it has started, and warns that xds is away
        assert await probe() is None
        await stack.start("xds")
        await eventually(probe, lambda status: status == 200)
        assert await envoy.status("/web") == 200
        await user.verdict_becomes(own, state="ok")

    assert await envoy.status("/healthcheck/fail", method="POST") == 404
    assert (await fetch(metrics, "/healthcheck/fail", method="POST")).status == 404
    assert (await fetch(envoy.admin_port, "/quitquitquit", method="POST")).status == 403
    assert (await probe(), await closes_connections()) == (200, False)

    slow = asyncio.create_task(envoy.status("/web/slow?delay=3"))
    await eventually(lambda: any("slow" in seen["path"] for seen in backend.requests))
    command = drain_command(envoy.admin_port, pause_seconds=0)
    hook = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
    await eventually(closes_connections)
    assert await probe() == 503
    assert await hook.wait() == 0
    await stack.stop(envoy.name)
    assert await slow == 200
