"""The replies of the JetStream API, with the fields that we read, under NATS's own names."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from holdshort.contracts.durations import SECOND

_TWO_HEARTBEATS = 2 * SECOND


class ApiError(Struct, frozen=True):
    err_code: int = 0
    description: str = "refused"


class ApiReply(Struct, frozen=True):
    """Any reply may hold an error in place of its other fields."""

    error: ApiError | None = None


class PubAck(Struct, frozen=True):
    seq: int


class PeerInfo(Struct, frozen=True):
    active: int = 0  # nanoseconds since the leader heard from it, or 0 for never

    @property
    def is_silent(self) -> bool:
        return not 0 < self.active < _TWO_HEARTBEATS


class ClusterInfo(Struct, frozen=True):
    leader: str | None = None  # None during an election
    replicas: tuple[PeerInfo, ...] = ()

    @property
    def has_quorum(self) -> bool:
        """A leader that is cut off keeps its title for some seconds, while another is elected."""
        return 2 * sum(follower.is_silent for follower in self.replicas) <= len(self.replicas)


class StreamConfig(Struct, frozen=True):
    name: str
    max_bytes: int
    num_replicas: int
    description: str = ""


class StreamState(Struct, frozen=True):
    bytes: int
    first_seq: int
    last_seq: int


class StreamInfo(Struct, frozen=True):
    config: StreamConfig
    state: StreamState
    cluster: ClusterInfo = ClusterInfo()


class WholeStreamConfig(Struct, frozen=True):
    """A stream's info with every setting, since an update resets those that it leaves out."""

    config: dict[str, Any]


class SequenceInfo(Struct, frozen=True):
    consumer_seq: int


class ConsumerInfo(Struct, frozen=True):
    stream_name: str
    name: str
    num_pending: int
    delivered: SequenceInfo
    cluster: ClusterInfo = ClusterInfo()


class ConsumerNames(Struct, frozen=True):
    consumers: tuple[str, ...] | None = None


class StoredMessage(Struct, frozen=True):
    seq: int
    time: datetime
    data: bytes = b""
    hdrs: bytes = b""


class MessageReply(Struct, frozen=True):
    message: StoredMessage
