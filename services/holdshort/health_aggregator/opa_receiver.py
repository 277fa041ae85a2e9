"""Receives OPA's Status API, and publishes each OPA's heartbeat and readiness on the bus."""

import hmac
import logging

import msgspec
from aiohttp import web

from holdshort.contracts import tables
from holdshort.contracts.keys import Instance, ReportKey
from holdshort.health_aggregator.core import opa_status
from holdshort.health_aggregator.core.resources import Resources
from holdshort.runtime import jetstream
from holdshort.runtime.bus import Bus
from holdshort.runtime.connection import Headers
from holdshort.runtime.errors import BusError

log = logging.getLogger(__name__)


class OpaReceiver:
    def __init__(self, bus: Bus, resources: Resources, token: str, ttl: float) -> None:
        self._bus = bus
        self._resources = resources
        self._authorization = _octets(f"Bearer {token}")
        self._ttl = ttl

    def routes(self) -> list[web.RouteDef]:
        paths = ("/status", "/status/", "/status/{partition:[-A-Za-z0-9_]{1,59}}")
        return [web.post(path, self._receive) for path in paths]

    async def _receive(self, request: web.Request) -> web.Response:
        given = _octets(request.headers.get("Authorization", ""))
        if not hmac.compare_digest(given, self._authorization):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        # The prefix is fixed, so that the token cannot report as any other component.
        component = "-".join(["opa", *request.match_info.values()])
        try:
            update = msgspec.json.decode(await request.read(), type=opa_status.Update)
            messages = self._messages(Instance(component, update.labels.id), update)
        except (ValueError, RecursionError) as error:
            log.warning("refused a status update of %s: %.200s", component, error)
            raise web.HTTPBadRequest(text=f"not a status update of OPA: {error}") from None
        try:
            if (connection := self._bus.connection) is None:
                raise BusError("the bus is unreachable")
            for outcome in await jetstream.store(connection, messages):
                if isinstance(outcome, BusError):
                    raise outcome
        except BusError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        return web.Response()

    def _messages(
        self, instance: Instance, update: opa_status.Update
    ) -> list[tuple[str, bytes, Headers | None]]:
        parts = opa_status.readiness_by_key(update, instance.component)
        report = opa_status.report(parts, self._ttl)
        dropped = set(self._resources.reported_by(instance)) - parts.keys()
        encode, subject = msgspec.json.encode, tables.READINESS.subject
        tombstone = {jetstream.TOMBSTONE_HEADER: "true"}
        return [
            (tables.REPORTS.subject(instance), encode(report), None),
            *(
                (subject(ReportKey(instance, key)), encode(readiness), None)
                for key, readiness in parts.items()
            ),
            *((subject(ReportKey(instance, key)), b"", tombstone) for key in dropped),
        ]


def _octets(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
