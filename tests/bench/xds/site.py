"""All six services and an Envoy, filled with routes."""

import asyncio
import contextlib
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import psutil

from holdshort.contracts.components import Component
from holdshort.runtime.programs import ENVOY
from tests.support.documents import endpoints, route, rule, service
from tests.support.envoy import Envoy, unobserving
from tests.support.ports import accepts, free_port
from tests.support.stack import Stack
from tests.support.user import User, key_of
from tests.support.waiting import eventually

PATIENCE = 900


def require(program):
    return shutil.which(program) or sys.exit(f"this benchmark needs {program} on PATH")


def host_of(number, per_host):
    return f"h{number // per_host}.example"


def routes(count, per_host=10):
    """One Service for each ten routes."""
    return [
        route(f"r{n}", rule(f"/p{n}", f"s{n // 10}"), hostnames=[host_of(n, per_host)])
        for n in range(count)
    ]


async def static_envoy(stack, name, manager, clusters=(), address="127.0.0.1"):
    """An Envoy with one listener and no control plane. Returns its port."""
    port = free_port()
    package = "type.googleapis.com/envoy.extensions.filters"
    router = {"name": "router", "typed_config": {"@type": f"{package}.http.router.v3.Router"}}
    manager = {
        "@type": f"{package}.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": name,
        "http_filters": [router],
    } | manager
    listener = {
        "address": {"socket_address": {"address": address, "port_value": port}},
        "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
    }
    path = stack.folder / f"{name}.json"
    path.write_text(
        json.dumps({"static_resources": {"listeners": [listener], "clusters": clusters}})
    )
    options = ["--disable-hot-restart", "--concurrency", "1", "-l", "warn"]
    stack.spawn(name, [ENVOY.require(), "-c", path, *options])
    await eventually(lambda: accepts(port))
    return port


def one_route(**action):
    host = {"name": "all", "domains": ["*"], "routes": [{"match": {"prefix": "/"}, **action}]}
    return {"route_config": {"virtual_hosts": [host]}}


class Client:
    """A bare keep-alive client, so that polling takes little from the two cores."""

    def __init__(self, port):
        self._port = port
        self._streams = None

    async def status(self, host, path):
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        reader, writer = self._streams
        writer.write(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        return int(head[9:12])

    async def first_200(self, host, path, pause=0.001):
        async with asyncio.timeout(PATIENCE):
            while await self.status(host, path) != 200:  # noqa: ASYNC110
                await asyncio.sleep(pause)


class Site:
    def __init__(self, stack, user, backend_port, observes, settings):
        self.observes = observes
        self.settings = settings
        self.stack = stack
        self.user = user
        self.backend_port = backend_port
        self.count = 0

    async def start(self):
        for component in Component:
            self.stack.launch(component, observe=self.observes, **self.settings)
        Envoy.launch(self.stack, edit=None if self.observes else unobserving)
        await self.all_ok()

    async def stop(self):
        await asyncio.gather(*(self.stack.stop(name) for name in (*Component, "envoy")))
        await self.stack.stop("nats")

    async def all_ok(self):
        def is_all_ok(overall):
            return overall and overall["state"] == "ok" and overall["resources"]["ok"] == self.count

        await eventually(self.user.overall, is_all_ok, seconds=PATIENCE)

    async def apply(self, documents):
        """Returns the seconds until every resource is ok."""
        events = [(f"holdshort.apply.{key_of(d)}", json.dumps(d).encode()) for d in documents]
        began = time.perf_counter()
        for start in range(0, len(events), 500):
            await asyncio.gather(
                *(
                    self.user.nats.request(*event, timeout=60)
                    for event in events[start : start + 500]
                )
            )
        self.count += len(events)
        await self.all_ok()
        return time.perf_counter() - began

    async def fill(self, count, per_host=10):
        """Returns the seconds that the routes took, their Services being there already."""
        names = [f"s{number}" for number in range(max(count // 10, 1))]
        await self.apply([d for n in names for d in (service(n), endpoints(n, self.backend_port))])
        return await self.apply(routes(count, per_host))

    async def cold_start(self):
        await self.stop()
        began = time.perf_counter()
        await self.stack.start_nats()
        await self.start()
        return time.perf_counter() - began

    async def latencies(self, hosts, samples, backend="s0"):
        """Seconds from publishing a new route on one of the hosts to its first 200."""
        client, seconds = Client(self.stack.gateway_port), []
        for number in range(samples):
            host, path = hosts[number * 7 % len(hosts)], f"/new{number}"
            document = route("new", rule(path, backend), hostnames=[host])
            event = f"holdshort.apply.{key_of(document)}", json.dumps(document).encode()
            began = time.perf_counter()
            await self.user.nats.publish(*event)
            await client.first_200(host, path)
            seconds.append(time.perf_counter() - began)
            await self.user.verdict_becomes(document, state="ok")
            await self.user.delete(document)
            await self.user.verdict_becomes(document, state="gone")
        return seconds

    def megabytes(self):
        """The proportional set size of each service."""
        processes = {name: psutil.Process(self.stack.processes[name].pid) for name in Component}
        return {str(name): p.memory_full_info().pss / 1e6 for name, p in processes.items()}


@contextlib.asynccontextmanager
async def running_site(observes=True, backend_address="127.0.0.1", **settings):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Stack(Path(folder))) as stack:
        await stack.start_nats()
        answer = {"status": 200, "body": {"inline_string": "ok"}}
        manager = one_route(direct_response=answer)
        backend_port = await static_envoy(stack, "backend", manager, address=backend_address)
        site = Site(stack, await User.connect(stack.nats_url), backend_port, observes, settings)
        try:
            await site.start()
            yield site
        finally:
            await site.user.close()
