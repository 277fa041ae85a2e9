"""Small Kuma documents. One with a namespace is in Kubernetes form, one without in universal."""

from tests.support.documents import document

MESH = {"kind": "Mesh"}


def kuma(kind, name, namespace=None, labels=None, mesh="default", **spec):
    if namespace:
        labels = (labels or {}) | ({} if mesh == "default" else {"kuma.io/mesh": mesh})
        return document("kuma.io/v1alpha1", kind, name, namespace, labels, spec=spec)
    head = {"type": kind, "name": name, "mesh": mesh, "labels": labels or {}}
    return head | (spec if kind == "Dataplane" else {"spec": spec})


def to_service(name, **fields):
    return {"kind": "MeshService", "name": name, **fields}


def policy(kind, name, namespace, target, conf, *, selects=None, **head):
    """A policy with one `to` item."""
    spec = {"targetRef": selects} if selects else {}
    return kuma(kind, name, namespace, **head, **spec, to=[{"targetRef": target, "default": conf}])


def timeout(name, namespace, target, request, **fields):
    conf = {"http": {"requestTimeout": request}}
    return policy("MeshTimeout", name, namespace, target, conf, **fields)


def dataplane(name, namespace=None, tags=None, outbound=(), **head):
    inbound = [{"port": 8080, "tags": tags or {"kuma.io/service": name}}]
    networking = {"address": "127.0.0.1", "inbound": inbound, "outbound": list(outbound)}
    return kuma("Dataplane", name, namespace, **head, networking=networking)


def outbound(port, service, service_port=80):
    return {"port": port, "backendRef": to_service(service, port=service_port)}
