"""The fast path, and hosts whose routes are in several tables.

No loader runs, so a protected request is answered with 503 and only an open one with 200.
"""

import asyncio
import random
import re

import pytest

from holdshort.client import Client
from tests.support import collisions
from tests.support.documents import gateway, listener, route, routes_of_paths, rule
from tests.support.envoy import fetch, traffic
from tests.support.filters import limited, rate_limit
from tests.support.ports import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("web")

HOST = "api.example"
PATHS = [f"/api/p{number}" for number in range(600)]
WAITING = {"state": "not_ready", "reason": "BundleNotReady"}


@pytest.fixture
def scripts_run(envoy):
    async def scripts_run(path, **options):
        counter = r"port_\d+\.lua\.executions$"  # the probes' listener runs scripts of its own
        before = await envoy.stat(counter)
        assert await envoy.status(path, **options) == 200
        return await envoy.stat(counter) - before

    return scripts_run


async def test_a_usual_request_runs_no_script(envoy, settle, scripts_run):
    async def comes_to_run_none(path, host):
        """Envoy ACKs a connection manager before its workers have it. The old one runs scripts."""
        await eventually(lambda: scripts_run(path, host=host), lambda count: count == 0)

    await settle(route("named", rule("/named"), hostnames=["shop.example"]))
    await comes_to_run_none("/named", "shop.example:81")
    await settle(route("any", rule("/any")))
    await comes_to_run_none("/any", "shop.example")
    assert await scripts_run("/any", host="other") == 0

    for large in routes_of_paths("large", PATHS, hostnames=[HOST]):
        await settle(large)
    await comes_to_run_none("/named", "shop.example")
    assert await scripts_run("/named", host="shop.example", headers={"holdshort-hops": "1"}) == 1
    assert await scripts_run("/named", host="SHOP.example") == 1
    assert await scripts_run("/any", host="shop.example") == 2
    assert await scripts_run("/any", host=HOST) == 3
    assert await envoy.stat("/paths/.*reload$") == 0 < await envoy.stat("/common.*reload$")


@pytest.mark.parametrize("hostnames", [[], [HOST]])
async def test_no_host_or_path_passes_for_a_usual_one(envoy, settle, hostnames):
    await settle(route("open", hostnames=hostnames))
    exactly = rule(bundle="b", matches=[{"path": {"type": "Exact", "value": "/"}}])
    await settle(route("admin", exactly, rule("/admin", bundle="b"), hostnames=[HOST]), **WAITING)

    await settle(route("other", hostnames=[f"x{HOST}", "common"]))

    for host in (HOST, f"{HOST}:1"):
        for path in ("/x/..;/admin", "/;x/admin", "/x/;", "//", "///?q"):
            assert await envoy.status(path, host=host) in (400, 503), (host, path)
        for hops in ("x", ":", ")", ")/x", ")/:"):
            headers = {"holdshort-hops": hops}
            assert await envoy.status("/admin", host=host, headers=headers) in (503, 508)
    assert await envoy.status("/x?/;", host=HOST) == 200


async def test_even_with_the_salt_no_host_leads_to_another_ports_table(stack, envoy, settle):
    outer, inner = stack.gateway_port, free_port()
    everyone = {"allowedRoutes": {"namespaces": {"from": "All"}}}
    both = listener(outer, "outer", **everyone), listener(inner, "inner", **everyone)
    await settle(gateway("gateway", *both, namespace="default"))
    parent = {"name": "gateway", "namespace": "default", "port": inner}
    await settle(route("internal", parentRefs=[parent]))

    dump = await fetch(envoy.admin_port, "/config_dump?resource=dynamic_scoped_route_configs")
    (salt,) = set(re.findall(r'"[0-9]+\(([0-9a-f]{8})\)/"', dump.body.decode()))
    host = collisions.ending(f"{outer}({salt})/", like=f"{inner}({salt})/")
    assert (await fetch(inner, host=host)).status == 200
    assert await envoy.status(host=host) == 404


async def test_an_open_connection_follows_a_port_that_grows_and_shrinks(
    stack, envoy, settle, remove
):
    await settle(route("open"))
    reader, writer = await asyncio.open_connection("127.0.0.1", stack.gateway_port)

    async def status(path):
        writer.write(f"HEAD {path} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
        return int((await reader.readuntil(b"\r\n\r\n"))[9:12])

    admin = route("admin", rule("/admin", bundle="b"), hostnames=[HOST])
    large = routes_of_paths("large", PATHS, hostnames=[HOST])
    async with traffic(envoy.status) as seen:
        assert await status("/admin") == 200
        for one in large:
            await settle(one)
        await settle(admin, **WAITING)
        assert [await status("/admin"), await status("/")] == [503, 200]
        for one in large:
            await remove(one)
        assert [await status("/admin"), await status("/")] == [503, 200]
    writer.close()
    assert set(seen) == {200}


async def test_each_spelling_of_a_path_comes_to_its_guard_or_limit(envoy, user, settle):
    names = [f"{letter}{number}" for letter in "iks" for number in range(130)]
    await user.apply(route("open"), rate_limit("once", 1, "1h"))
    await user.apply(*routes_of_paths("p", [f"/ski/{n}" for n in names], "b", hostnames=[HOST]))
    await settle(route("few", rule("/ski/k5x", filters=[limited("once")]), hostnames=[HOST]))

    chance = random.Random(0)
    forms = {"i": ["%C4%B0", "%c4%b1"], "k": ["%E2%84%AA"], "s": ["%C5%BF"], "/": ["/", ";v=1/"]}
    for name in chance.sample(names, 100):
        path = f"ski/{name}"
        spelt = "".join(chance.choice([c, c.upper(), *forms.get(c, ())]) for c in path)
        assert await envoy.status(f"/{path}", host=HOST) == 503
        assert await envoy.status(f"/{spelt};x", host=HOST) == 400, spelt
        assert await envoy.status(f"/{spelt}-", host=HOST) == 200, spelt
    assert [await envoy.status("/ski/k5x", host=HOST) for _ in range(2)] == [200, 429]


async def test_a_host_and_the_routes_that_it_falls_back_on_change_together(
    stack, envoy, user, settle
):
    for large in routes_of_paths("large", PATHS, hostnames=[HOST]):
        await settle(large)
    protected, elsewhere = rule("/api/p3x", bundle="b"), rule("/elsewhere")
    states = [(protected, rule("/")), (elsewhere, protected)] * 10
    async with (
        traffic(lambda: envoy.status("/api/p3x", host=HOST), clients=3) as seen,
        traffic(lambda: envoy.status("/api/p3", host=HOST), clients=1) as beside,
    ):
        for own, broader in states:
            both = route("own", own, hostnames=[HOST]), route("broader", broader)
            await Client(stack.nats_url).apply(*both)
            await settle(route("mark", rule("/mark"), hostnames=["mark.example"]))
    assert set(seen) == {404, 503}
    assert set(beside) == {200}
