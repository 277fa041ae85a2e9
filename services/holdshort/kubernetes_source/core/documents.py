"""A cluster's objects as the documents that are published.

Nothing that changes without meaning is kept, so a status or a resourceVersion causes no event.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec

from holdshort.admission.documents import LAST_APPLIED, MAX_DOCUMENT_BYTES, too_large
from holdshort.contracts.kinds.base import Kind
from holdshort.contracts.kinds.core import (
    ENDPOINT_SLICE,
    NAMESPACE,
    SECRET,
    SERVICE,
    SERVICE_NAME_LABEL,
)
from holdshort.kube.objects import Object, dig

_PROVISIONED = ("addresses", "infrastructure")  # carried out here, and unknown to xds
_TOKEN = "kubernetes.io/service-account-token"


class Document(NamedTuple):
    fields: Object
    created_at: int = 0
    error: str | None = None


def plain(kind: Kind, found: Object) -> Document:
    """Unknown fields are kept, so that intake rejects a misplaced one."""
    fields = {name: value for name, value in found.items() if name != "status"}
    return Document(fields | _head(kind, found))


def gateway(kind: Kind, found: Object) -> Document:
    spec = {name: value for name, value in found["spec"].items() if name not in _PROVISIONED}
    return Document(_head(kind, found) | {"spec": spec})


def route(kind: Kind, found: Object, parents: list[Object]) -> Document:
    """`parents` are those of its parentRefs that are ours. Without any it is not published."""
    fields = _head(kind, found) | {"spec": found["spec"] | {"parentRefs": parents}}
    created_at = int(datetime.fromisoformat(found["metadata"]["creationTimestamp"]).timestamp())
    if (size := len(msgspec.json.encode(fields))) <= MAX_DOCUMENT_BYTES:
        return Document(fields, created_at)
    # Enough of it for intake to close what it was to protect.
    fields["spec"]["rules"] = [_outline(rule) for rule in found["spec"].get("rules", ())]
    return Document(fields, created_at, too_large(size))


def _outline(rule: Object) -> Object:
    return {
        "matches": [_only(match, ("path", "method")) for match in rule.get("matches", ())],
        "filters": [one for one in rule.get("filters", ()) if one.get("type") == "ExtensionRef"],
    }


def service(found: Object) -> Object:
    spec = found.get("spec") or {}
    fields = ("name", "port", "protocol", "appProtocol")
    ports = [_only(port, fields) for port in spec.get("ports") or ()]
    return _head(SERVICE, found) | {
        "spec": _only(spec, ("type", "externalName")) | {"ports": ports}
    }


def endpoint_slice(found: Object) -> Object | None:
    """None for the deprecated slices of host names, which no proxy uses."""
    if found["addressType"] not in ("IPv4", "IPv6"):
        return None
    # Only those that take requests, so that a pod's other changes cause no event.
    endpoints = found.get("endpoints") or ()
    ready = (one["addresses"] for one in endpoints if dig(one, "conditions", "ready") is not False)
    labels = _only(found["metadata"]["labels"], [SERVICE_NAME_LABEL])
    return _bare(ENDPOINT_SLICE, found, labels=labels) | {
        "addressType": found["addressType"],
        "ports": [_only(port, ("name", "port")) for port in found.get("ports") or ()],
        "endpoints": [{"addresses": addresses} for addresses in sorted(ready)],
    }


def secret(found: Object) -> Object | None:
    """None for a ServiceAccount's token, which a bundle could otherwise send to any server."""
    if found.get("type") == _TOKEN:
        return None
    return _bare(SECRET, found) | _only(found, ("type", "data"))


def namespace(found: Object) -> Object:
    return _bare(NAMESPACE, found, **_only(found["metadata"], ["labels"]))


def _head(kind: Kind, found: Object) -> Object:
    metadata = _only(found["metadata"], ["labels"])
    annotations = dig(found, "metadata", "annotations") or {}
    if kept := {name: text for name, text in annotations.items() if name != LAST_APPLIED}:
        metadata["annotations"] = kept
    return _bare(kind, found, **metadata)


def _bare(kind: Kind, found: Object, **metadata: object) -> Object:
    return {
        "apiVersion": f"{kind.group}/{kind.versions[0]}".removeprefix("/"),
        "kind": kind.name,
        "metadata": _only(found["metadata"], ("name", "namespace")) | metadata,
    }


def _only(fields: Object, names: Iterable[str]) -> Object:
    return {name: fields[name] for name in names if fields.get(name) is not None}
