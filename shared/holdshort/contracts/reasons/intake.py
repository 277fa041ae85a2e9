from enum import StrEnum


class IntakeReason(StrEnum):
    INVALID = "Invalid"
    DELETED = "Deleted"
