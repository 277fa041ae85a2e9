"""The reason codes that the binder gives."""

from enum import StrEnum


class BinderReason(StrEnum):
    # Of a binding that works.
    BOUND = "Bound"
    BOUND_ONCE = "BoundOnce"
    NO_WORKLOADS = "NoWorkloads"

    # Of a binding that waits for something to appear.
    RESOLVING = "Resolving"
    KIND_NOT_FOUND = "KindNotFound"
    SERVICE_NOT_FOUND = "ServiceNotFound"
    SERVICE_NOT_BINDABLE = "ServiceNotBindable"
    SECRET_NOT_FOUND = "SecretNotFound"
    CONFIG_MAP_NOT_FOUND = "ConfigMapNotFound"
    WORKLOAD_NOT_FOUND = "WorkloadNotFound"

    # Of a binding that needs a person.
    INVALID = "Invalid"
    INVALID_ANNOTATION = "InvalidAnnotation"
    INVALID_MAPPING = "InvalidMapping"
    NOT_ALLOWED = "NotAllowed"
    FORBIDDEN = "Forbidden"
    TYPE_MISSING = "TypeMissing"
    KEY_MISSING = "KeyMissing"
    NO_ADDRESS = "NoAddress"
    CONFLICT = "Conflict"
    NAMESAKE = "Namesake"
    WORKLOAD_NOT_BINDABLE = "WorkloadNotBindable"
    WORKLOAD_IMMUTABLE = "WorkloadImmutable"
    WRITE_FAILED = "WriteFailed"
    QUOTA_EXCEEDED = "QuotaExceeded"
    TOO_MANY_WATCHES = "TooManyWatches"

    # Of the binder itself.
    CLUSTER_UNAVAILABLE = "ClusterUnavailable"
    WEBHOOK_UNAVAILABLE = "WebhookUnavailable"
    WEBHOOK_UNREACHABLE = "WebhookUnreachable"
