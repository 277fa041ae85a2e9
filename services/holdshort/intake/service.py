"""Wires intake: on each connection it opens the store, and follows the log of change events."""

import asyncio

from holdshort.contracts import streams
from holdshort.contracts.records import Recovery
from holdshort.intake.follower import LogFollower
from holdshort.intake.settings import Settings
from holdshort.intake.store import Store
from holdshort.runtime.connection import Connection
from holdshort.runtime.processes import ProcessGroup
from holdshort.runtime.service import Runtime
from holdshort.runtime.workers import Processes


async def run(runtime: Runtime, settings: Settings) -> None:
    store: Store | None = None

    async def work(connection: Connection) -> None:
        nonlocal store
        await runtime.leading()
        opened = Store(writer, connection, settings.quotas)
        await opened.open()
        known, store = store.ledger.resources() if store else set(), opened
        for key in known - store.ledger.resources():
            runtime.clear_readiness(key)
        for key in store.ledger.resources():
            runtime.set_readiness(key, store.ledger.readiness(key))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(store.follow_serving())
            await LogFollower(runtime, settings, store, connection, workers).run(caught_up.set)

    runtime.use_lease()
    runtime.bus.store.resumes_at = Recovery.LOST  # an export is restored through it
    writer, caught_up = runtime.writer(streams.ACCEPTED), asyncio.Event()
    runtime.on_connection(work)
    runtime.answer_quotas(lambda namespace: store.usage.quota_uses(namespace) if store else ())
    with ProcessGroup() as group:
        workers = Processes(group)
        await runtime.load()
        await caught_up.wait()
        await runtime.serve()
