"""Kuma's values as protobuf's."""

from typing import TypeVar

import msgspec

from holdshort.contracts import durations
from holdshort.contracts.kinds.kuma.confs import CONFS, Conf
from holdshort.xds.core.envoy import protos
from holdshort.xds.core.envoy.protos import Fields
from holdshort.xds.core.ir import Confs

C = TypeVar("C", bound=Conf)

_TYPE_NAMES = {shape: name for name, shape in CONFS.items()}
_MILLISECOND = 10**6
_LONGEST = 100 * 365 * 86400 * durations.SECOND  # Envoy's timers overflow before Go's do


def read(confs: Confs, shape: type[C]) -> C | None:
    conf = confs.get(_TYPE_NAMES[shape])
    return None if conf is None else msgspec.convert(conf, shape)


def duration(text: str | None) -> Fields | None:
    """Rounded up to Envoy's milliseconds, or a very short limit would turn into none."""
    if text is None:
        return None
    milliseconds = -(-min(durations.nanoseconds(text), _LONGEST) // _MILLISECOND)
    return protos.duration(milliseconds * _MILLISECOND)


def wrapped(value: object) -> Fields | None:
    return None if value is None else {"value": value}


def present(**fields: object) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}
