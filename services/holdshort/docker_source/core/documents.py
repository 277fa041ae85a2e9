"""The Service, the EndpointSlice and the HTTPRoute of a plan."""

from typing import Any

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.bundle import POLICY_BUNDLE
from holdshort.contracts.kinds.catalog import KINDS
from holdshort.contracts.kinds.core import ENDPOINT_SLICE, SERVICE, SERVICE_NAME_LABEL
from holdshort.docker_source.core.plans import Plan, route_key

Document = dict[str, Any]

PUBLISHED = (SERVICE, ENDPOINT_SLICE, KINDS["httproute"])

_SLICE_SUFFIX = "-docker"
_PORT_NAME = "http"


def slice_key(service: Key) -> Key:
    return ENDPOINT_SLICE.key(service.namespace, service.name + _SLICE_SUFFIX)


def service_key(key: Key) -> Key:
    """The Service that a resource of any of the three kinds is published for."""
    name = key.name.removesuffix(_SLICE_SUFFIX) if key.kind == ENDPOINT_SLICE.token else key.name
    return SERVICE.key(key.namespace, name)


def service(key: Key, plan: Plan) -> Document:
    return _head(key) | {"spec": {"ports": _ports(plan)}}


def endpoint_slice(key: Key, plan: Plan) -> Document:
    return _head(slice_key(key), labels={SERVICE_NAME_LABEL: key.name}) | {
        "addressType": "IPv4",
        "ports": _ports(plan),
        "endpoints": [{"addresses": [address]} for address in plan.addresses],
    }


def route(key: Key, plan: Plan) -> Document:
    rule: Document = {"matches": [{"path": {"type": "PathPrefix", "value": p}} for p in plan.paths]}
    if plan.fault:
        # Intake closes a rule whose ExtensionRef leads nowhere, even over an earlier revision.
        rule["filters"] = [{"type": "ExtensionRef"}]
    else:
        rule["backendRefs"] = [{"name": key.name, "port": plan.port}]
        if plan.bundle:
            bundle = {"group": POLICY_BUNDLE.group, "kind": POLICY_BUNDLE.name, "name": plan.bundle}
            rule["filters"] = [{"type": "ExtensionRef", "extensionRef": bundle}]
    hostnames = {"hostnames": plan.hosts} if plan.hosts else {}
    return _head(route_key(key)) | {"spec": hostnames | {"rules": [rule]}}


def _ports(plan: Plan) -> list[Document]:
    return [{"name": _PORT_NAME, "port": plan.port}] if plan.port else []


def _head(key: Key, **metadata: object) -> Document:
    kind = KINDS[key.kind]
    return {
        "apiVersion": f"{kind.group}/v1".removeprefix("/"),
        "kind": kind.name,
        "metadata": {"name": key.name, "namespace": key.namespace, **metadata},
    }
