"""Parses and merges policy confs as Kuma does. A conf is never changed in place."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import msgspec
from msgspec import Struct

from holdshort.contracts import durations
from holdshort.contracts.kinds.kuma import ToItem
from holdshort.contracts.kinds.kuma.confs import CONFS

Conf = dict[str, Any]

_DURATION_ENDINGS = ("timeout", "duration", "interval", "jitter", "ejectiontime", "ttl")
_FREE_FORM = ("labels", "tags")
# The only defaults that come before the merge: those inside lists, which are replaced whole.
_DEFAULTS: dict[str, Conf] = {
    "headers": {"type": "Exact"},
    "retriableRequestHeaders": {"type": "Exact"},
    "retriableResponseHeaders": {"type": "Exact"},
    "hostSelection": {"updateFrequency": 2},
    "backendRefs": {"weight": 1},
    "requestRedirect": {"statusCode": 302},
}


def of_item(policy_type: str, item: ToItem) -> Conf:
    if policy_type == "MeshHTTPRoute":
        return parse(policy_type, {"hostnames": item.hostnames, "rules": item.rules})
    if policy_type == "MeshTCPRoute":
        return parse(policy_type, item.rules[0] if item.rules else {})
    return parse(policy_type, item.default or {})


def parse(policy_type: str, conf: Conf) -> Conf:
    """Drops nulls and, where the type's fields are known, unknown ones. Normalises durations."""
    parsed: Conf = _parse(conf, "", CONFS.get(policy_type))
    return parsed


def _parse(value: Any, name: str, shape: type[Struct] | None) -> Any:
    if isinstance(value, list | tuple):
        return [_parse(item, name, shape) for item in value]
    if isinstance(value, dict) and name not in _FREE_FORM:
        fields = _fields(shape) if shape else dict.fromkeys(value)
        return _DEFAULTS.get(name, {}) | {
            key: _parse(item, "duration" if (name, key) == ("delay", "value") else key, fields[key])
            for key, item in value.items()
            if item is not None and key in fields
        }
    if isinstance(value, str) and name.lower().endswith(_DURATION_ENDINGS):
        with contextlib.suppress(ValueError):
            return normal_form(durations.nanoseconds(value))
    return value


# Kuma has these fields too. Admission refuses them, but an export may hold them.
_NOT_CARRIED_OUT = ("eventLogPath", "localZone", "crossZone", "tags")


@functools.cache
def _fields(shape: type[Struct]) -> dict[str, type[Struct] | None]:
    known = {field.encode_name: _struct_in(field.type) for field in msgspec.structs.fields(shape)}
    return dict.fromkeys(_NOT_CARRIED_OUT) | known


def _struct_in(annotation: Any) -> type[Struct] | None:
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return annotation
    return next(filter(None, map(_struct_in, get_args(annotation))), None)


def normal_form(nanoseconds: int) -> str:
    """A duration as Go prints it: `1m51s`, `1h0m0s`, `500ms`."""
    if nanoseconds <= 0:
        return "-" + normal_form(-nanoseconds) if nanoseconds else "0s"
    for unit, digits in (("ns", 0), ("\N{MICRO SIGN}s", 3), ("ms", 6)):
        if nanoseconds < 10 ** (digits + 3):
            return _decimal(nanoseconds, digits) + unit
    minutes, rest = divmod(nanoseconds, 60 * durations.SECOND)
    hours, minutes = divmod(minutes, 60)
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{larger}{_decimal(rest, 9)}s"


def _decimal(number: int, digits: int) -> str:
    whole, fraction = divmod(number, 10**digits)
    return f"{whole}.{fraction:0{digits}}".rstrip("0").rstrip(".")


def merge(policy_type: str, confs: Sequence[Conf]) -> Conf | list[Conf] | None:
    """Later confs win. Only a MeshHTTPRoute with several hostnames comes to a list."""
    if not confs:
        return None
    if policy_type != "MeshHTTPRoute":
        return functools.reduce(_overlay, confs)
    groups: dict[str | None, list[Conf]] = {}
    for conf in confs:
        for hostname in dict.fromkeys(conf["hostnames"] or [None]):
            groups.setdefault(hostname, []).append(conf)
    merged = [
        ({"hostnames": [hostname]} if hostname else {}) | _merge_routes(group)
        for hostname, group in groups.items()
    ]
    return merged if len(merged) > 1 else merged[0]


def _overlay(base: Conf, top: Conf) -> Conf:
    merged = dict(base)
    for key, value in top.items():
        below = base.get(key)
        if isinstance(value, dict) and isinstance(below, dict):
            value = _overlay(below, value)
        elif key.startswith("append") and isinstance(value, list) and isinstance(below, list):
            value = below + value
        merged[key] = value
    return merged


def _merge_routes(confs: list[Conf]) -> Conf:
    rules: dict[bytes, Conf] = {}
    for conf in reversed(confs):
        for rule in conf["rules"]:
            matches = msgspec.json.encode(rule.get("matches"), order="sorted")
            rules[matches] = _overlay(rule, rules.get(matches, {}))
    return {"rules": list(rules.values())} if rules else {}


def setters(policy_type: str, named_confs: Sequence[tuple[str, Conf]]) -> dict[str, list[str]]:
    """Which policy set each field. A list that is put together has all who added to it."""
    found: dict[str, list[str]] = {}
    remaining = set(_leaves(functools.reduce(_overlay, (conf for _, conf in named_confs), {}), ()))
    for name, conf in named_confs:
        for path in filter(remaining.__contains__, _leaves(conf, ())):
            adds = path[-1].startswith("append") or policy_type == "MeshHTTPRoute"
            earlier = found.get(".".join(path), []) if adds else []
            found[".".join(path)] = earlier if name in earlier else [*earlier, name]
    if policy_type == "MeshHTTPRoute":
        found.pop("hostnames", None)
    return found


def _leaves(conf: Conf, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for key, value in conf.items():
        if isinstance(value, dict) and value:  # an empty block, as in `http: {}`, is a setting
            yield from _leaves(value, (*path, key))
        else:
            yield *path, key
