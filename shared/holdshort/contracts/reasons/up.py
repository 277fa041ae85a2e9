"""The reason codes that `holdshort up` gives. Both are Gateway API's own names."""

from enum import StrEnum


class UpReason(StrEnum):
    PORT_UNAVAILABLE = "PortUnavailable"
    NO_RESOURCES = "NoResources"
