"""A whole installation as real processes: the bus, the services, Envoy and what lies behind it."""

import collections
import contextlib
import functools
import json

import psutil

from holdshort.contracts.components import Component
from tests.chaos.changes import BACKENDS
from tests.chaos.model import LOBBY
from tests.chaos.neighbour.name_server import silent_name_server
from tests.support.bundles import BundleServer
from tests.support.cluster import NODES, Cluster
from tests.support.envoy import Envoy, echo_backend
from tests.support.stack import Stack
from tests.support.user import User
from tests.support.waiting import eventually, has

# The copies of each service, and what runs the bus.
LAYOUTS = {
    "single": (1, Stack),
    "pairs": (2, Stack),
    "cluster": (2, Cluster),
}


def also_using(stack, names, bootstrap):
    """Gives an Envoy more copies of xds to connect to."""
    (cluster,) = bootstrap["static_resources"]["clusters"]
    for name in names:
        host, port = stack.address(name, "grpc").split(":")
        address = {"socket_address": {"address": host, "port_value": int(port)}}
        (group,) = cluster["load_assignment"]["endpoints"]
        group["lb_endpoints"].append({"endpoint": {"address": address}})


class Site:
    def __init__(self, folder, layout, settings):
        copies, make_stack = LAYOUTS[layout]
        self.stack = make_stack(folder)
        self.layout = layout
        self.bindings_root = folder / "bindings"
        self.cache = folder / "bundles"
        self.settings = {"bindings_root": self.bindings_root, "cache_dir": self.cache, **settings}
        self.name_server = None
        # The names of the processes that do each job.
        self.services = {
            component.value: [f"{component}-{number}" for number in range(copies)]
            for component in Component
        }
        servers = list(NODES) if make_stack is Cluster else ["nats"]
        self.roles = self.services | {"nats": servers, "envoy": ["envoy"]}
        self.backends = {}
        self.envoy_deaths = 0
        self._envoy_is_back = True

    @classmethod
    @contextlib.asynccontextmanager
    async def running(cls, folder, layout="single", with_name_server=False, **settings):
        """`settings` go to every service. The name server is a silent one, for Envoy."""
        site = cls(folder, layout, settings)
        async with contextlib.AsyncExitStack() as held:
            held.callback(site.stack.close)
            for name in (LOBBY, *BACKENDS):
                site.backends[name] = await held.enter_async_context(echo_backend(name))
                site.backends[name].requests = collections.deque(maxlen=0)
            site.bundles = await held.enter_async_context(BundleServer())
            if with_name_server:
                site.name_server = await held.enter_async_context(silent_name_server(folder))
            await site.stack.start_nats()
            site.user = await User.connect(site.stack.nats_url)
            held.push_async_callback(site.user.nats.close)
            await site._start()
            yield site

    async def _start(self):
        for component, names in self.services.items():
            for name in names:
                self.stack.launch(component, name=name, **self.settings)
        for names in self.services.values():
            for name in names:
                await self.stack.ready(name)
        first, *others = self.services["xds"]
        self.envoy = await Envoy.start(
            self.stack,
            xds=first,
            edit=functools.partial(also_using, self.stack, others),
            wrapper=self.name_server.wrapper if self.name_server else (),
        )

    def process(self, name):
        return psutil.Process(self.stack.processes[name].pid)

    def engines(self):
        """The OPA servers that run now."""
        found = []
        for name in self.services["loader"]:
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in self.process(name).children():
                    with contextlib.suppress(psutil.NoSuchProcess):
                        found += [child] if "--server" in child.cmdline() else []
        return found

    async def kill(self, name):
        self.check_alive(name)
        if name == "envoy":
            self.envoy_deaths += 1
            self._envoy_is_back = False
        await self.stack.kill(name)

    def check_alive(self, name):
        status = self.stack.processes[name].process.returncode
        assert status is None, f"{name} ended by itself: {self.stack.log(name)[-3000:]}"

    async def envoy_is_up(self):
        """It is not, from its death until it says that it is ready again."""
        if not self._envoy_is_back:
            deaths = self.envoy_deaths
            self._envoy_is_back |= await self.envoy.is_ready() and deaths == self.envoy_deaths
        return self._envoy_is_back

    async def restart(self, name):
        await self.kill(name)
        self.stack.respawn(name)

    async def says(self, name, **fields):
        """Waits for a service's own word, which it gives with or without a bus."""

        async def report():
            answer = await self.stack.probe(name, "/readyz")
            return answer and json.loads(answer[1])

        return await eventually(report, has(**fields))

    async def stream(self, root):
        return await self.ask_jetstream(f"STREAM.INFO.HOLDSHORT_{root.upper()}")

    async def ask_jetstream(self, api, body=b""):
        return await eventually(lambda: self.user.request(f"$JS.API.{api}", body))
