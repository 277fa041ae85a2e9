"""The hardened setup on three NATS nodes, with the overlay's own configuration."""

import asyncio
import contextlib
import json

import pytest

from holdshort.client import Client
from holdshort.contracts.components import Component
from tests.support import documents as make
from tests.support.bundles import ALLOW, BundleServer
from tests.support.cluster import NODES
from tests.support.hardened import OPERATOR, HardenedCluster
from tests.support.ports import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster

PUBLISHER, WATCHER = "publisher-shop", "watcher-wall"


@pytest.fixture
async def stack(tmp_path):
    with contextlib.closing(HardenedCluster(tmp_path, PUBLISHER, WATCHER)) as stack:
        await stack.start_nats()
        yield stack


async def test_replicas_need_no_right_that_they_lack(stack):
    await stack.start(*Component, "query-server")
    await stack.start("xds", name="xds-2", gateway_port=free_port())  # two Envoys share this host
    for xds in ("xds", "xds-2"):
        await stack.envoy("gateway-default.gateway", xds=xds)
    async with BundleServer() as server:
        orders = make.bundle("orders", url=server.put("a", ALLOW), secretRef={"name": "source"})
        shop = make.service("web"), make.endpoints("web", server.port), orders
        for url in stack.nats_url.split(","):
            publisher = Client(url, credentials=stack.keyring / PUBLISHER)
            route = make.route("orders", make.rule(bundle="orders"))
            await publisher.wait(
                await publisher.apply(make.secret("source", token="t"), *shop, route)
            )

    planned = await stack.command(PUBLISHER, "plan", "--delete", "-", stdin=[route])
    assert "now   shop/orders, protected by shop/orders" in planned.out, planned

    async def proxies():
        return (await stack.command(WATCHER, "get", "proxies", "-o", "json")).json()

    await eventually(proxies, lambda found: len(found) == 2)
    assert (await stack.command(OPERATOR, "restore", "--empty")).status == 0
    assert [node for node in NODES if "Violation" in stack.log(node)] == []


async def test_only_the_certificate_of_nats_joins_the_cluster(stack):
    async def answer(holder):
        host, port = stack.address(NODES[0], "routes").split(":")
        reader, writer = await asyncio.open_connection(host, port, ssl=stack.tls(holder))
        with contextlib.closing(writer):
            hello = {"name": "test", "cluster": "holdshort", "verbose": False}
            writer.write(f"CONNECT {json.dumps(hello)}\r\nPING\r\n".encode())
            while (line := await reader.readline()).startswith((b"INFO", b"PING")):
                pass
            return line

    assert await answer("bus-nats") == b"PONG\r\n"
    assert await answer(PUBLISHER) == b"-ERR 'Authorization Violation'\r\n"
