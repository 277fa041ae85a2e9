"""Envoy's messages, from descriptors that the build puts beside this package.

They live in a pool of their own, so they clash with no other package's generated code.
"""

import functools
from importlib import resources
from typing import Any

from holdshort.contracts.durations import SECOND

HTTP_OPTIONS = "extensions.upstreams.http.v3.HttpProtocolOptions"

# A message's fields, as its constructor takes them.
Fields = dict[str, Any]

ADS: Fields = {"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": {}}


@functools.cache
def _pool() -> Any:
    # Imported late, as commands such as `check` use the rest of xds and encode nothing.
    from google.protobuf import descriptor_pb2, descriptor_pool

    pool = descriptor_pool.DescriptorPool()
    packed = resources.files("holdshort.xds").joinpath("envoy.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(packed).file:
        pool.Add(file)
    return pool


@functools.cache
def message(name: str) -> Any:
    """The class of a message, named without the leading `envoy.`."""
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"envoy.{name}"))


def type_url(name: str) -> str:
    return f"type.googleapis.com/envoy.{name}"


def encode(name: str, fields: Fields) -> bytes:
    encoded: bytes = message(name)(**fields).SerializeToString(deterministic=True)
    return encoded


def packed(name: str, fields: Fields) -> Fields:
    """The value of an `Any` field."""
    return {"type_url": type_url(name), "value": encode(name, fields)}


def extension(name: str, config_type: str, fields: Fields) -> Fields:
    """A filter, logger or transport socket."""
    return {"name": name, "typed_config": packed(config_type, fields)}


def as_field(number: int, encoded: bytes) -> bytes:
    """An encoded message as a field of its parent, so that cached parts can simply be joined."""
    head, length = bytearray([number << 3 | 2]), len(encoded)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return bytes(head) + encoded


def duration(nanoseconds: int) -> Fields:
    return {"seconds": nanoseconds // SECOND, "nanos": nanoseconds % SECOND}


def socket_address(host: str, port: int) -> Fields:
    return {"socket_address": {"address": host, "port_value": port}}
