import asyncio
from types import SimpleNamespace

from holdshort.contracts.health import Report, State
from holdshort.contracts.keys import Instance
from holdshort.health_aggregator.core.declarations import Declarations
from holdshort.health_aggregator.core.view import View
from holdshort.health_aggregator.inputs import Inputs
from holdshort.health_aggregator.metrics import PropagationTimer
from holdshort.runtime.feed import Follower
from tests.support.waiting import eventually


async def test_reports_expire_while_a_forgotten_instance_is_being_purged(monkeypatch):
    purging = asyncio.Event()

    async def purge_forever(connection, pattern):
        purging.set()
        await asyncio.Future()

    monkeypatch.setattr(Follower, "purge", staticmethod(purge_forever))
    runtime = SimpleNamespace(follow=Follower, add_follower=lambda _: None)
    view = View(Declarations.parse(["db"]), forget_after=0)
    inputs = Inputs(runtime, view, PropagationTimer(view), lambda: None)

    def report_as(component, report):
        view.registry.record(Instance(component, "a"), report, inputs.now(), inputs.now())

    report_as("job", Report(State.GONE))
    timers = asyncio.create_task(inputs.run_timers(SimpleNamespace(prefix="holdshort")))
    await purging.wait()
    report_as("db", Report(State.OK, ttl=0.1))
    await eventually(lambda: view.registry.status("db").reason == "Stale")
    timers.cancel()
