"""The public subjects. They are relative: the connection adds the configured prefix."""

from holdshort.contracts.keys import Key

APPLY = "apply"
REPORT = "report"
READINESS = "readiness"
HEALTH = "health"
QUERY = "query"
DECISION = "decision"

OVERALL = f"{HEALTH}.overall"
PROXIES_QUERY = f"{QUERY}.proxies"
RULES_QUERY = f"{QUERY}.rules"
EXPLAIN_QUERY = f"{QUERY}.explain"
INSPECT_QUERY = f"{QUERY}.inspect"
DECISION_QUERY = f"{QUERY}.decision"
QUOTAS_QUERY = f"{QUERY}.quotas"
NAMESPACE_QUERY = f"{QUERY}.namespace"
ALL_NAMESPACES = "_all"

# A change event with this header counts only while that revision is the accepted one; 0 is none.
IF_REVISION_HEADER = "Holdshort-If-Revision"
# Events that give one id take effect together. The last also gives their number, and commits them.
BATCH_HEADER = "Holdshort-Batch"
COMMIT_HEADER = "Holdshort-Batch-Commit"
# A source names itself in each event, and then owns the resource. The other three are optional:
# its own name for this content, when the original was made, and why the event is to be rejected.
SOURCE_HEADER = "Holdshort-Source"
SOURCE_VERSION_HEADER = "Holdshort-Source-Version"
SOURCE_CREATED_HEADER = "Holdshort-Source-Created"
SOURCE_ERROR_HEADER = "Holdshort-Source-Error"


def apply(key: Key) -> str:
    return f"{APPLY}.{key}"


def component_health(name: str) -> str:
    return f"{HEALTH}.component.{name}"


def group_health(name: str) -> str:
    return f"{HEALTH}.group.{name}"


def resource_health(key: Key) -> str:
    return f"{HEALTH}.resource.{key}"


def decisions(bundle: Key) -> str:
    return f"{DECISION}.{bundle.namespace}.{bundle.name}"


def quotas(component: str, namespace: str = ALL_NAMESPACES) -> str:
    return f"{QUOTAS_QUERY}.{component}.{namespace}"


def namespace_query(namespace: str, operation: str) -> str:
    """Where a publisher's commands ask the query-server."""
    return f"{NAMESPACE_QUERY}.{namespace}.{operation}"


def explain_for(namespace: str) -> str:
    """Where the query-server asks for what that namespace may know of a request."""
    return f"{EXPLAIN_QUERY}.{namespace}"


def query(subject: str) -> str:
    """Where to ask for the current value of a subject."""
    return f"{QUERY}.{subject}"
