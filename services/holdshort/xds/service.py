"""Wires the inputs to the engine, and the engine to the proxies."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from msgspec import Raw

from holdshort.contracts import subjects, tables
from holdshort.contracts.kinds import core
from holdshort.contracts.kinds.base import Document
from holdshort.contracts.kinds.bundle import POLICY_BUNDLE
from holdshort.contracts.kinds.gateway_api import gateway
from holdshort.contracts.kinds.gateway_api.httproute import HTTPRoute
from holdshort.contracts.kinds.gateway_api.httproute_checks import HTTP_ROUTE
from holdshort.contracts.kinds.kuma import Dataplane
from holdshort.contracts.kinds.kuma.checks import DATAPLANE
from holdshort.contracts.records import Recovery, Unread
from holdshort.contracts.streams import Table
from holdshort.contracts.tables import accepted
from holdshort.runtime.service import Runtime
from holdshort.xds import server
from holdshort.xds.engine import Engine
from holdshort.xds.explainer import Explainer
from holdshort.xds.settings import Settings

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


async def run(runtime: Runtime, settings: Settings) -> None:
    def follow(table: Table[K, V], apply: Callable[[K, V | None], None]) -> None:
        runtime.follow(table, lambda change: engine.submit(apply, change.key, change.value))

    runtime.bus.store.resumes_at = Recovery.DONE
    server.check_free(settings.grpc)
    engine = Engine(runtime, settings)
    changes = engine.changes
    follow(accepted(HTTPRoute).under(HTTP_ROUTE.token), changes.route)
    follow(tables.REJECTIONS.under(HTTP_ROUTE.token), changes.rejection)
    follow(tables.UNENFORCED, changes.unenforced)
    follow(accepted(gateway.Gateway).under(gateway.GATEWAY.token), changes.gateway)
    follow(accepted(gateway.ReferenceGrant).under(gateway.REFERENCE_GRANT.token), changes.grant)
    follow(accepted(core.Service).under(core.SERVICE.token), changes.service)
    follow(accepted(core.EndpointSlice).under(core.ENDPOINT_SLICE.token), changes.endpoint_slice)
    follow(accepted(Document).under(core.NAMESPACE.token), changes.namespace)
    follow(accepted(Dataplane).under(DATAPLANE.token), changes.sidecars.dataplane)
    follow(accepted(Unread).under(POLICY_BUNDLE.token), changes.bundle_revision)
    follow(tables.SERVING_BUNDLES, changes.bundle)
    follow(tables.BINDING_ADDRESSES, changes.binding)
    follow(tables.PROXY_CLASSES, changes.proxy_class)
    follow(tables.RULES, changes.rules)
    follow(tables.RULES_WATERMARK, changes.watermark)
    runtime.follow(tables.serving(Raw), engine.compare)
    runtime.follow(tables.CHECKPOINT, engine.note_checkpoint)
    runtime.on_connection(engine.restore)
    runtime.answer(subjects.PROXIES_QUERY, lambda _: engine.fleet.statuses())
    runtime.answer(subjects.EXPLAIN_QUERY, Explainer(runtime, engine).answer)

    await runtime.load()
    await engine.restored.wait()
    await runtime.start()
    await engine.planned.wait()
    # Only now, so that no proxy is ever given part of its configuration.
    async with server.serving(settings.grpc, engine.serve_proxy, settings.credentials):
        runtime.spawn(engine.mesh.report())
        await runtime.serve()
