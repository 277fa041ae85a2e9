"""The two ways to run Holdshort, each with the example shop's servers beside it."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from ipaddress import ip_address
from pathlib import Path

import aiohttp
import yaml

from holdshort.runtime.processes import ProcessGroup
from tests.support.cluster import ONE_THREAD
from tests.support.ports import accepts, free_port
from tests.support.stack import HOLDSHORT
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "deploy" / "examples"

# The bundle's download lasts until it is hurried, so no step depends on the machine's speed.
UNTIL_HURRIED = "3600"


async def run(*command, **options):
    """A program's output. Anything but success fails the test."""
    done = await asyncio.to_thread(
        subprocess.run, command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def read_examples(*folders):
    paths = (path for folder in folders for path in (EXAMPLES / folder).glob("*.yaml"))
    return {path.stem: yaml.safe_load(path.read_text()) for path in paths}


class WithShop:
    def __init__(self, folder):
        self.folder = folder
        self.bundles_port = free_port()

    async def hurry_the_bundle_server(self):
        url = f"http://127.0.0.1:{self.bundles_port}/hurry"
        async with aiohttp.request("POST", url, raise_for_status=True):
            pass

    async def __aenter__(self):
        try:
            await self.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_):
        await self.close()


class Up(WithShop):
    """`holdshort up`, which writes its own output to up.log."""

    def __init__(self, folder, *flags, holdshort=HOLDSHORT, variables=None):
        super().__init__(folder)
        self.state = folder / "the state"
        self.command = [*holdshort, "up", "--dir", self.state, "--free-ports", *flags]
        self.variables = os.environ | (variables or {})
        self.backend_port = free_port()
        self.child = None
        self._group = ProcessGroup()

    @property
    def run_file(self):
        path = self.state / "run.json"
        return json.loads(path.read_text()) if path.exists() else None

    @property
    def output(self):
        return (self.folder / "up.log").read_text()

    def documents(self):
        shop = read_examples("shop", "local")
        shop["web-endpoints"]["ports"][0]["port"] = self.backend_port
        bundle = shop["orders-bundle"]["spec"]
        bundle["url"] = bundle["url"].replace("9002", str(self.bundles_port))
        return shop

    async def bindings_root(self):
        return self.state / "bindings"

    async def open(self):
        shop = [sys.executable, EXAMPLES / "servers" / "shop.py", "--delay", UNTIL_HURRIED]
        ports = [f"--backend-port={self.backend_port}", f"--bundles-port={self.bundles_port}"]
        self._spawn("shop", [*shop, *ports])
        await eventually(lambda: accepts(self.bundles_port))
        await self.start()

    async def start(self):
        self.child = self._spawn("up", self.command)

        def ready():
            assert self.child.process.returncode is None, self.output
            return self.run_file

        urls = await eventually(ready)
        self.nats_url, self.gateway_url = urls["nats"], urls["gateway"]

    async def stop(self):
        await self.child.stop(grace_seconds=30)
        assert await self.child.wait() == 0, self.output

    async def close(self):
        with self._group:
            if self.child:
                await self.child.stop(grace_seconds=30)
        for log in self.state.glob("logs/*.log"):  # to where a failed test shows them
            log.rename(self.folder / log.name)

    def _spawn(self, name, command):
        with (self.folder / f"{name}.log").open("ab") as log:
            return self._group.start(
                command, cwd=self.folder, env=self.variables, stdout=log, stderr=log
            )


class Compose(WithShop):
    """The real docker-compose.yml, under a name and on ports of its own."""

    checkout = ROOT

    def __init__(self, folder, base_images):
        super().__init__(folder)
        ports = {f"HOLDSHORT_{name}_PORT": free_port() for name in ("NATS", "GATEWAY")}
        self.nats_url = f"nats://127.0.0.1:{ports['HOLDSHORT_NATS_PORT']}"
        self.gateway_url = f"http://127.0.0.1:{ports['HOLDSHORT_GATEWAY_PORT']}"
        project = f"holdshort-test-{self.bundles_port}"
        chosen = ports | {
            "HOLDSHORT_HEALTH_PORT": free_port(),
            "HOLDSHORT_AUTHZ_PORT": free_port(),
            "SHOP_BUNDLES_PORT": self.bundles_port,
            "SHOP_DELAY": UNTIL_HURRIED,
            "COMPOSE_PROJECT_NAME": project,
        }
        self.images = [f"{project}-nats"]
        self.variables = os.environ | base_images | {k: str(v) for k, v in chosen.items()}

    async def compose(self, *arguments):
        return await run("docker", "compose", *arguments, cwd=self.checkout, env=self.variables)

    def documents(self):
        return read_examples("shop", "compose")

    async def bindings_root(self):
        """A copy of the volume as it is now."""
        copy = Path(tempfile.mkdtemp(dir=self.folder))
        await self.compose("cp", "binder:/var/lib/holdshort/bindings", copy)
        return copy / "bindings"

    async def open(self):
        await self.start()

    async def start(self):
        await self.compose("up", "--wait", "--wait-timeout", "180")

    async def stop(self):
        """Removes the containers too: only the volumes are left."""
        await self.compose("down")

    async def close(self):
        for service in (await self.compose("ps", "--all", "--services")).split():
            log = await self.compose("logs", "--no-log-prefix", service)
            # NATS has a line for each consumer, and those would crowd out its warnings.
            kept = (line for line in log.splitlines() if "new consumer leader" not in line)
            (self.folder / f"{service}.log").write_text("\n".join(kept))
        await self.compose("down", "--volumes")
        await run("docker", "image", "rm", "--force", *self.images)


class ComposeCluster(Compose):
    """The same with deploy/cluster/compose.yml over it."""

    def __init__(self, folder, base_images):
        super().__init__(folder, base_images)
        self.project = self.variables["COMPOSE_PROJECT_NAME"]
        self.variables |= ONE_THREAD | {
            "COMPOSE_FILE": os.pathsep.join(["docker-compose.yml", "deploy/cluster/compose.yml"]),
            "HOLDSHORT_HEALTH_PORTS": "0",
            "HOLDSHORT_AUTHZ_PORTS": "0",
        }
        for number in (2, 3):
            self.variables[f"HOLDSHORT_NATS_{number}_PORT"] = port = str(free_port())
            self.nats_url += f",nats://127.0.0.1:{port}"
            self.images.append(f"{self.project}-nats-{number}")

    async def containers(self, service):
        return (await self.compose("ps", "--all", "--quiet", service)).split()

    @contextlib.asynccontextmanager
    async def cut_off(self, *containers):
        """They keep running meanwhile, and reach nobody."""
        places = {}
        for found in json.loads(await run("docker", "inspect", *containers)):
            for network, place in found["NetworkSettings"]["Networks"].items():
                places[network, found["Id"]] = place
                await run("docker", "network", "disconnect", network, found["Id"])
        yield
        # Docker hands out the lowest free address, so in this order each gets its own back.
        for where in sorted(places, key=lambda each: ip_address(places[each]["IPAddress"])):
            aliases = [f"--alias={alias}" for alias in places[where]["Aliases"]]
            await run("docker", "network", "connect", *aliases, *where)
