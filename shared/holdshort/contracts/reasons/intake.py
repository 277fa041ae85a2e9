"""The reason codes that intake gives."""

from enum import StrEnum


class IntakeReason(StrEnum):
    INVALID = "Invalid"
    OWNED_ELSEWHERE = "OwnedElsewhere"
    QUOTA_EXCEEDED = "QuotaExceeded"
    MALFORMED_SUBJECT = "MalformedSubject"
    NOT_ENFORCED = "NotEnforced"
    DELETED = "Deleted"


# The newest revision of a resource with one of these was rejected.
REJECTED = frozenset(
    {IntakeReason.INVALID, IntakeReason.OWNED_ELSEWHERE, IntakeReason.QUOTA_EXCEEDED}
)
