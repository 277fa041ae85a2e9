"""The reason codes that the runtime of any service gives."""

from enum import StrEnum


class RuntimeReason(StrEnum):
    STARTING = "Starting"
    STOPPED = "Stopped"
    BUS_UNREACHABLE = "BusUnreachable"
    CATCHING_UP = "CatchingUp"
    WRITE_REFUSED = "WriteRefused"
    WRITE_UNANSWERED = "WriteUnanswered"
    REPORT_TOO_LARGE = "ReportTooLarge"  # of a resource
    STANDBY = "Standby"
    STORE_LOST = "StoreLost"
    STORE_UNREADABLE = "StoreUnreadable"
