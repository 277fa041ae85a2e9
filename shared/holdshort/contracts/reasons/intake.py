"""The reason codes that intake gives."""

from enum import StrEnum


class IntakeReason(StrEnum):
    INVALID = "Invalid"
    MALFORMED_SUBJECT = "MalformedSubject"
    NOT_ENFORCED = "NotEnforced"
    DELETED = "Deleted"
