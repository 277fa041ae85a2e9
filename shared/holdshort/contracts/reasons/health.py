"""The reason codes that the health-aggregator gives."""

from enum import StrEnum


class HealthReason(StrEnum):
    # Of components
    MISSING = "Missing"
    STALE = "Stale"
    TOO_FEW_REPLICAS = "TooFewReplicas"
    RECOVERING = "Recovering"
    OVER_LIMIT = "OverLimit"
    # Of resources
    NOT_FOUND = "NotFound"
    PENDING = "Pending"
    DELETING = "Deleting"
    DEPENDENCY_NOT_READY = "DependencyNotReady"
    AWAITING_PROBE = "AwaitingProbe"
    BUNDLE_FAILED = "BundleFailed"  # in an OPA that reports through its Status API
    # Of both, when the reporter gave no reason
    REPORTED = "Reported"
    # Of resources, groups and the whole
    COMPONENT_NOT_READY = "ComponentNotReady"
    UNKNOWN = "Unknown"  # given by the client, while it hears no aggregator
    DEGRADED = "Degraded"
    BUNDLES_NOT_READY = "BundlesNotReady"
    GATEWAYS_NOT_READY = "GatewaysNotReady"
    PLUGINS_NOT_OK = "PluginsNotOk"
