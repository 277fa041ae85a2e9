"""The reason codes that `explain` gives."""

from enum import StrEnum


class ExplainReason(StrEnum):
    """Where a request ends although no resource is at fault."""

    NO_GATEWAY = "NoGateway"
    NO_LISTENER = "NoListener"
    MISDIRECTED = "Misdirected"
    PATH_REFUSED = "PathRefused"
    NO_ROUTE = "NoRoute"
    OTHER_NAMESPACE = "OtherNamespace"
    NO_DECISION = "NoDecision"
