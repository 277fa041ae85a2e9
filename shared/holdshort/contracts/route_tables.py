"""The tables of routes of every kind, read as Routes. What is stored stays in its own dialect."""

import dataclasses
import sys
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from holdshort.contracts import tables
from holdshort.contracts.kinds.catalog import ROUTE_KINDS, lower
from holdshort.contracts.records import Accepted, Serving
from holdshort.contracts.routes import Route

_decode_accepted = tables.accepted(Raw).decoder()
_decode_serving = tables.serving(Raw).decoder()


def _lowered(record: Accepted[Any]) -> Accepted[Route]:
    # Without a copy, the route would keep the whole message alive.
    return replace(
        record, kind=sys.intern(record.kind), document=lower(record.kind, record.document.copy())
    )


def _read_accepted(data: bytes) -> Accepted[Route]:
    return _lowered(_decode_accepted(data))


def _read_serving(data: bytes) -> Serving[Route]:
    stored: Serving[Any] = _decode_serving(data)
    return replace(stored, route=_lowered(stored.route))


def as_stored(serving: Serving[Any]) -> Serving[Raw]:
    return replace(serving, route=replace(serving.route, document=serving.route.document.source))


ACCEPTED_ROUTES = tuple(
    dataclasses.replace(tables.accepted(Route), read=_read_accepted).under(token)
    for token in ROUTE_KINDS
)
SERVING_ROUTES = dataclasses.replace(tables.serving(Route), read=_read_serving)
