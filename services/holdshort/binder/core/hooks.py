"""The entries of the MutatingWebhookConfiguration, and the JSON patch that answers a call."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from holdshort.binder.core import workloads
from holdshort.contracts.kinds.binding import SERVICE_BINDING
from holdshort.contracts.kinds.operator_binding import OPERATOR_BINDING
from holdshort.kube.objects import Object, dig, objects_at

TIMEOUT_SECONDS = 5
BINDING_GROUPS = (SERVICE_BINDING.group, OPERATOR_BINDING.group)

_ON_BINDINGS = "servicebindings.holdshort.dev"
_NAMESPACE_LABEL = "kubernetes.io/metadata.name"
_NEW_SPEC = "oldObject == null || object.spec != oldObject.spec"


class Target(NamedTuple):
    """A kind of workload in one namespace, for which the API server calls the webhook."""

    api_version: str
    plural: str
    namespace: str


def client_config(url: str, token: str, bundle: str) -> Object:
    """The API server may lack the cluster's DNS, so a Service's name becomes a reference."""
    parts = urlsplit(url)
    match (parts.hostname or "").split("."):
        case [name, namespace, "svc"]:
            port = parts.port or 443
            service = {"name": name, "namespace": namespace, "port": port, "path": f"/{token}"}
            return {"service": service, "caBundle": bundle}
    return {"url": f"https://{parts.netloc}/{token}", "caBundle": bundle}


def client_config_in(configuration: Object | None) -> Object:
    hooks = objects_at(configuration, "webhooks")
    return hooks[0]["clientConfig"] if hooks else {}


def build(client: Object, targets: Iterable[Target], served: Collection[str]) -> list[Object]:
    """One webhook for the bindings of the `served` namespaces, and one for each workload kind.

    The first holds a binding back until its workloads' kind is among the others.
    """
    rule = _rule(BINDING_GROUPS, "*", "servicebindings", ["CREATE", "UPDATE"])
    hooks = [_hook(_ON_BINDINGS, client, rule, served, f"request.dryRun || {_NEW_SPEC}")]
    kinds = defaultdict(list)
    for target in sorted(targets):
        kinds[target.api_version, target.plural].append(target.namespace)
    for (api_version, plural), namespaces in kinds.items():
        group, _, version = api_version.rpartition("/")
        updates = [] if workloads.is_immutable(api_version, plural) else ["UPDATE"]
        rule = _rule([group], version, plural, ["CREATE", *updates])
        name = f"{plural}.{version}.{group or 'core'}.holdshort.dev"
        hooks.append(_hook(name, client, rule, namespaces, _NEW_SPEC))
    return hooks


def targets_in(configuration: Object | None) -> set[Target]:
    return {
        Target(f"{group}/{version}".removeprefix("/"), plural, namespace)
        for hook in objects_at(configuration, "webhooks")
        if hook["name"] != _ON_BINDINGS
        for rule in objects_at(hook, "rules")
        for group in rule["apiGroups"]
        for version in rule["apiVersions"]
        for plural in rule["resources"]
        for term in objects_at(hook, "namespaceSelector", "matchExpressions")
        for namespace in dig(term, "values") or ()
    }


def json_patch(before: Object, after: Object, path: str = "") -> Iterator[Object]:
    """Yields the operations (RFC 6902) that turn `before` into `after`. Lists are set whole."""
    for name in sorted(before.keys() | after.keys()):
        at = f"{path}/{name.replace('~', '~0').replace('/', '~1')}"
        if name not in after:
            yield {"op": "remove", "path": at}
        elif isinstance(before.get(name), dict) and isinstance(after[name], dict):
            yield from json_patch(before[name], after[name], at)
        elif name not in before or before[name] != after[name]:
            yield {"op": "add", "path": at, "value": after[name]}


def _rule(groups: Iterable[str], version: str, plural: str, operations: list[str]) -> Object:
    return {
        "apiGroups": list(groups),
        "apiVersions": [version],
        "resources": [plural],
        "operations": operations,
        "scope": "Namespaced",
    }


def _hook(
    name: str, client: Object, rule: Object, namespaces: Collection[str], when: str
) -> Object:
    # With the server's defaults written out, what we send equals what we read back.
    among = {"key": _NAMESPACE_LABEL, "operator": "In", "values": list(namespaces)}
    return {
        "name": name,
        "clientConfig": client,
        "rules": [rule],
        "namespaceSelector": {"matchExpressions": [among]} if namespaces else {},
        "objectSelector": {},
        "matchConditions": [{"name": "needed", "expression": when}],
        "matchPolicy": "Equivalent",
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",  # so that a container which another webhook adds is bound
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": TIMEOUT_SECONDS,
        "admissionReviewVersions": ["v1"],
    }
