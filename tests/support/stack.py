"""Real processes on loopback, started one by one, so that a test runs only what it needs."""

import json
import os

import aiohttp
import msgspec

from holdshort.cli.common.components import settings_type
from holdshort.cli.up.plan import nats_settings
from holdshort.runtime.processes import ProcessGroup
from holdshort.runtime.programs import NATS
from holdshort.runtime.settings import Address, loopback, variable
from tests.support.launcher import HOLDSHORT, launcher
from tests.support.ports import accepts, free_port
from tests.support.waiting import eventually


class Stack:
    recent = []  # those that the current test may have used

    def __init__(self, folder):
        self.folder = folder
        self.nats_port = free_port()
        self.nats_url = f"nats://127.0.0.1:{self.nats_port}"
        self.gateway_port = free_port()
        self.processes = {}
        self._addresses = {}
        self._commands = {}
        self._group = ProcessGroup()
        self.is_closed = False
        Stack.recent.append(self)

    def close(self):
        self.is_closed = True
        self._group.__exit__()

    def spawn(self, name, command, **options):
        """Any program. Its output is shown when a test fails."""
        self._commands[name] = command, options
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = launcher.start(
                self._group, command, stdout=log, stderr=log, cwd=self.folder, **options
            )
        return self.processes[name]

    def respawn(self, name):
        """Starts a program that has ended, as it was started before."""
        command, options = self._commands[name]
        return self.spawn(name, command, **options)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    async def start_nats(self):
        config = self.folder / "nats.conf"
        config.write_text(json.dumps(nats_settings(loopback(self.nats_port)), indent=2))
        self.spawn("nats", [NATS.require(), "-c", config, "-sd", self.folder / "nats"])
        await eventually(lambda: accepts(self.nats_port))

    def address(self, name, setting="http"):
        """HOST:PORT of one of a service's listeners. It stays the same across restarts."""
        return self._addresses.setdefault((name, setting), f"127.0.0.1:{free_port()}")

    def launch(self, component, *, name=None, env=None, **settings):
        """Starts a service with a free port for each listener. `name` tells replicas apart."""
        name = name or component
        chosen = {
            field.name: self.address(name, field.name)
            for field in msgspec.structs.fields(settings_type(component))
            if isinstance(field.default, Address)
        }
        chosen |= {"nats_url": self.nats_url, "gateway_port": self.gateway_port}
        chosen |= {"instance": "test" if name == component else name, **settings}
        variables = {variable(setting): str(value) for setting, value in chosen.items()}
        environment = os.environ | variables | (env or {})
        return self.spawn(name, [*HOLDSHORT, "run", component], env=environment)

    async def start(self, *components, **settings):
        """Launches services, and waits until they are ready."""
        for component in components:
            self.launch(component, **settings)
        for component in components:
            await self.ready(settings.get("name") or component)

    async def ready(self, name):
        async def status():
            assert self.processes[name].process.returncode is None, self.log(name)
            return await self.probe(name, "/readyz")

        await eventually(status, lambda answer: answer and answer[0] == 200)

    async def probe(self, name, path):
        """(status, text), or None while nothing listens."""
        try:
            async with aiohttp.request("GET", f"http://{self.address(name)}{path}") as response:
                return response.status, await response.text()
        except aiohttp.ClientConnectionError:
            return None

    async def stop(self, name):
        await self.processes[name].stop()

    async def kill(self, name):
        self.processes[name].process.kill()
        await self.processes[name].wait()
