import asyncio

from holdshort.contracts.keys import Instance
from holdshort.docker_source import inventory
from holdshort.docker_source.core import labels
from holdshort.docker_source.core.containers import Container
from holdshort.docker_source.settings import Settings
from holdshort.runtime.reporter import Reporter
from tests.support.waiting import eventually


class QuietEngine:
    """It has many containers, and loses every event."""

    def __init__(self):
        self.status, self.lists = "running", 0

    async def containers(self):
        self.lists += 1
        return {f"c{n}": await self.inspect(f"c{n}") for n in range(100)}

    async def inspect(self, name):
        return Container(name, labels.read(name, {"holdshort.dev/port": "80"}), 0, self.status)

    async def follow(self, _):
        await asyncio.Future()

    async def aclose(self):
        pass


async def test_a_relist_announces_only_changes_and_those_together(monkeypatch):
    engine, announced = QuietEngine(), []
    monkeypatch.setattr(inventory, "Engine", lambda _: engine)
    followed = inventory.Inventory(
        Settings(relist_seconds=1),
        Reporter(Instance("docker-source", "test")),
        lambda: announced.append({one.status for one in followed.containers()}),
    )
    running = asyncio.create_task(followed.run())
    await followed.is_current.wait()
    announced.clear()
    await eventually(lambda: engine.lists > 2)
    engine.status = "paused"
    await eventually(lambda: announced)
    running.cancel()
    assert announced == [{"paused"}]
