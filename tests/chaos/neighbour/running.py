"""Sets acts up, keeps them going in processes of their own, checks them and cleans up."""

import contextlib
import json
import os
import sys
from collections import Counter
from pathlib import Path

from tests.chaos.neighbour.acts import ACTS
from tests.chaos.neighbour.scene import PATIENCE, Scene
from tests.support.waiting import eventually

_ROOT = Path(__file__).parents[3]
_NEEDS_NAME_SERVER = "silent-names"


class Generator:
    """The process that keeps an act up."""

    def __init__(self, stack, scene, name):
        self._stack = stack
        self._name = f"neighbour-{name}"
        (stack.folder / f"{self._name}.log").unlink(missing_ok=True)
        command = [sys.executable, "-m", __package__, name, scene.encode()]
        self._child = stack.spawn(self._name, command, env=os.environ | {"PYTHONPATH": str(_ROOT)})

    def lines(self):
        """An empty count as it starts, and then one for each round."""
        log = self._stack.log(self._name)
        assert self._child.process.returncode is None, f"{self._name} has ended: {log[-3000:]}"
        return [json.loads(line) for line in log.split("\n")[:-1] if line.startswith("{")]

    async def stop(self):
        await self._child.stop(grace_seconds=30)


class Neighbour:
    """`name_server` is the silent one, if Envoy has no other. Otherwise no host is named."""

    def __init__(self, stack, user, backend_ports, sizes, name_server):
        self.scene = Scene(stack.nats_url, stack.gateway_port, backend_ports, sizes)
        self.possible = [name for name in ACTS if name_server or name != _NEEDS_NAME_SERVER]
        self.outcomes = {}
        self._stack = stack
        self._user = user
        self._name_server = name_server
        self._generators = {}

    def has_done_a_round(self):
        return all(len(generator.lines()) > 1 for generator in self._generators.values())

    @contextlib.asynccontextmanager
    async def acting(self, *names):
        """The acts are in full swing during the block. `outcomes` then has what came of each."""
        assert set(names) <= set(self.possible), names
        acts = {name: ACTS[name](self.scene, self._user) for name in ACTS if name in names}
        queries = self._name_server and self._name_server.queries
        for act in acts.values():
            await act.begin()
        async with contextlib.AsyncExitStack() as running:
            running.callback(self._generators.clear)
            for name in (name for name, act in acts.items() if act.rounds):
                self._generators[name] = Generator(self._stack, self.scene, name)
                running.push_async_callback(self._generators[name].stop)
            for generator in self._generators.values():
                await eventually(generator.lines)
            yield
            await eventually(self.has_done_a_round, seconds=PATIENCE)
            self.outcomes = {name: Counter() for name in acts}
            for name, generator in self._generators.items():
                self.outcomes[name] = sum(map(Counter, generator.lines()), Counter())
        for name, act in acts.items():
            await act.check(self.outcomes[name])
        if _NEEDS_NAME_SERVER in acts:
            unanswered = self._name_server.queries - queries
            assert unanswered, "Envoy has looked no name up"
            self.outcomes[_NEEDS_NAME_SERVER]["unanswered"] = unanswered
        for act in reversed(acts.values()):
            await act.clean_up()

    def summary(self):
        return {
            name: ", ".join(f"{what}: {count:,}" for what, count in sorted(tally.items()))
            for name, tally in self.outcomes.items()
        }
