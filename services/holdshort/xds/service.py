"""Wires the inputs to the engine, and the engine to the proxies."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from msgspec import Raw

from holdshort.contracts import subjects, tables
from holdshort.contracts.records import Recovery
from holdshort.contracts.streams import Table
from holdshort.runtime import telemetry
from holdshort.runtime.service import Runtime
from holdshort.xds import server
from holdshort.xds.engine import Engine
from holdshort.xds.explainer import Explainer
from holdshort.xds.inspector import Inspector
from holdshort.xds.settings import Settings

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


async def run(runtime: Runtime, settings: Settings) -> None:
    def follow(table: Table[K, V], apply: Callable[[K, V | None], None]) -> None:
        runtime.follow(table, lambda change: engine.submit(apply, change.key, change.value))

    runtime.bus.store.resumes_at = Recovery.DONE
    server.check_free(settings.grpc)
    engine = Engine(runtime, settings)
    for table, apply in engine.changes.by_table():
        follow(table, apply)
    runtime.follow(tables.serving(Raw), engine.compare)
    runtime.follow(tables.CHECKPOINT, engine.note_checkpoint)
    runtime.on_connection(engine.restore)
    runtime.answer(subjects.PROXIES_QUERY, lambda _: engine.fleet.statuses())
    for subject in (subjects.EXPLAIN_QUERY, subjects.explain_for("*")):
        runtime.answer(subject, Explainer(runtime, engine).answer)
    inspector = Inspector(engine)
    runtime.answer(subjects.INSPECT_QUERY, inspector.answer)
    description = "Proxies connected here, for each Gateway that has routes"
    telemetry.gauge("holdshort.gateway.proxies", description, "gateway", inspector.proxy_counts)

    await runtime.load()
    await engine.restored.wait()
    await runtime.start()
    await engine.planned.wait()
    # Only now, so that no proxy is ever given part of its configuration.
    observer = engine.observer
    handlers = server.Handlers(engine.serve_proxy, observer.serve_probes, observer.serve_load)
    async with server.serving(settings.grpc, handlers, settings.credentials):
        for work in (engine.mesh.report(), observer.run(), engine.expiry.run()):
            runtime.spawn(work)
        await runtime.serve()
