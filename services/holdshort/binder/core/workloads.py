"""What sets the built-in kinds of workload apart: Jobs and Pods are bound only at creation."""

from holdshort.kube.objects import Object, dig, objects_at


def is_immutable(api_version: str, plural: str) -> bool:
    return (api_version, plural) in (("batch/v1", "jobs"), ("v1", "pods"))


def has_finished(workload: Object) -> bool:
    """Whether a Job or a Pod will start no more containers."""
    conditions = objects_at(workload, "status", "conditions")
    ended = {one.get("type") for one in conditions if one.get("status") == "True"}
    return (
        "deletionTimestamp" in workload["metadata"]
        or dig(workload, "status", "phase") in ("Succeeded", "Failed")
        or not ended.isdisjoint(("Complete", "Failed"))
    )


def deployment_of(workload: Object) -> str | None:
    """A Deployment replaces a ReplicaSet whose template was changed, as often as that happens."""
    if (workload.get("apiVersion"), workload.get("kind")) != ("apps/v1", "ReplicaSet"):
        return None
    owners = objects_at(workload, "metadata", "ownerReferences")
    return next((owner["name"] for owner in owners if owner.get("kind") == "Deployment"), None)
