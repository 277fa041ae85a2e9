"""The reason codes that the kubernetes-source gives."""

from enum import StrEnum


class KubernetesSourceReason(StrEnum):
    CLUSTER_UNAVAILABLE = "ClusterUnavailable"
    OBJECT_UNREADABLE = "ObjectUnreadable"
    STATUS_REFUSED = "StatusRefused"
