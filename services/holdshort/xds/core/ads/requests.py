"""A DeltaDiscoveryRequest, converted once from protobuf."""

from typing import Self

from msgspec import Struct

from holdshort.xds.core.envoy import protos
from holdshort.xds.core.envoy.bootstrap import ADMIN_PORT

_MAX_NACK_LENGTH = 1000


class Node(Struct, frozen=True):
    """What a proxy says of itself. Only its first request has it."""

    id: str
    version: tuple[int, int, int]  # all zero for a client that is not Envoy
    admin_port: int | None


class DiscoveryRequest(Struct, frozen=True):
    node: Node
    type_url: str
    subscribe: list[str]
    unsubscribe: list[str]
    initial_versions: dict[str, str]
    nonce: str  # of the response that it answers
    nack: str | None  # Envoy's message; None in an ACK

    @classmethod
    def decode(cls, data: bytes) -> Self:
        request = protos.message("service.discovery.v3.DeltaDiscoveryRequest").FromString(data)
        built = request.node.user_agent_build_version.version
        field = request.node.metadata.fields.get(ADMIN_PORT)
        port = int(field.number_value) if field and 1 <= field.number_value <= 65535 else None
        is_nack = request.HasField("error_detail")
        return cls(
            Node(request.node.id, (built.major_number, built.minor_number, built.patch), port),
            request.type_url,
            list(request.resource_names_subscribe),
            list(request.resource_names_unsubscribe),
            dict(request.initial_resource_versions),
            request.response_nonce,
            request.error_detail.message[:_MAX_NACK_LENGTH] if is_nack else None,
        )
