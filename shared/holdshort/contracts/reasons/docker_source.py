"""The reason codes that the docker-source gives."""

from enum import StrEnum


class DockerSourceReason(StrEnum):
    ENGINE_UNAVAILABLE = "EngineUnavailable"
    CONTAINER_UNREADABLE = "ContainerUnreadable"
    NO_ADDRESS = "NoAddress"
    NO_READY_CONTAINER = "NoReadyContainer"
