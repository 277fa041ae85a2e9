"""Hears what every program says of itself and of resources, and publishes the verdicts."""

import asyncio

from holdshort.contracts.records import Recovery
from holdshort.health_aggregator import access, metrics
from holdshort.health_aggregator.announcer import QUERIES, Announcer
from holdshort.health_aggregator.core.view import View
from holdshort.health_aggregator.endpoints import Endpoints
from holdshort.health_aggregator.inputs import Inputs
from holdshort.health_aggregator.opa_receiver import OpaReceiver
from holdshort.health_aggregator.settings import Settings
from holdshort.runtime.connection import Connection
from holdshort.runtime.queries import answer_queries
from holdshort.runtime.service import Runtime


async def run(runtime: Runtime, settings: Settings) -> None:
    runtime.use_lease()
    runtime.bus.store.resumes_at = Recovery.LOST  # it has to say so
    view = View(settings.declarations, settings.recovery_hold, settings.forget_after)
    metrics.expose(view)
    timer = metrics.PropagationTimer(view)
    announcer = Announcer(view, timer, runtime.leading)
    inputs = Inputs(runtime, view, timer, announcer.wake)
    current = asyncio.Event()  # set while the view reflects the bus
    announced = asyncio.Event()

    async def speak(connection: Connection) -> None:
        await runtime.caught_up()
        withdrawn = inputs.resume()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(inputs.keep_time(connection))
                # A standby publishes nothing, and keeps its view current for those who ask by HTTP.
                listening = tasks.create_task(announcer.follow_silently(current.set))
                await runtime.leading()
                listening.cancel()
                await announcer.catch_up(connection, withdrawn)
                tasks.create_task(answer_queries(connection, QUERIES, announcer.answer))
                tasks.create_task(announcer.announce_changes(connection))
                tasks.create_task(announcer.announce_overall(connection))
                current.set()
                announced.set()
        finally:
            current.clear()

    runtime.on_connection(speak)
    if settings.opa_token:
        receiver = OpaReceiver(runtime.bus, view.resources, settings.opa_token, settings.opa_ttl)
        runtime.app.add_routes(receiver.routes())
    if settings.token_file:  # the routes so far are the probes, and OPA's, which have a token
        token = access.read_token(settings.token_file)
        runtime.app.middlewares.append(access.guard(token, set(runtime.app.router.routes())))
    runtime.app.add_routes(Endpoints(view, runtime.health, current).routes())
    await runtime.load()
    await announced.wait()
    await runtime.serve()
