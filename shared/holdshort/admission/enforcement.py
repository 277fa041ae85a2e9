"""Finds the resources that look as if they governed traffic, and that nothing carries out."""

from collections.abc import Iterator
from typing import Any

import msgspec

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import LabelSelector, Name
from holdshort.contracts.kinds.catalog import KINDS, ROUTE_KINDS
from holdshort.contracts.kinds.core import SERVICE
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, GROUP
from holdshort.contracts.kinds.kuma.checks import MESH
from holdshort.contracts.records import PolicyTarget, Unenforced

MAX_TARGETS = 256

_TARGETS = {kind.name: kind for kind in (*ROUTE_KINDS.values(), GATEWAY, SERVICE)}
# Every kind of these groups routes or restricts traffic, through a controller that is not ours.
_TRAFFIC_GROUPS = [
    "cilium.io",
    "configuration.konghq.com",
    "gateway.envoyproxy.io",
    "gateway.kgateway.dev",
    "gateway.networking.x-k8s.io",
    "gateway.nginx.org",
    "getambassador.io",
    "k8s.nginx.org",
    "kuadrant.io",
    "networking.istio.io",
    "policy.linkerd.io",
    "policy.networking.k8s.io",
    "projectcalico.org",
    "projectcontour.io",
    "route.openshift.io",
    "security.istio.io",
    "traefik.containo.us",
    "traefik.io",
]
_REMEDIES = {
    ("networking.k8s.io", "Ingress"): "no proxy serves an Ingress; write an HTTPRoute",
    ("networking.k8s.io", "NetworkPolicy"): "nothing here restricts connections by it",
    ("zalando.org", "RouteGroup"): "no proxy serves a RouteGroup; write an HTTPRoute",
}
_MESH_SETTINGS = ("mtls", "constraints", "networking", "routing", "logging", "tracing", "metrics")


def may_be_unenforced(key: Key) -> bool:
    return key.kind == MESH.token or key.kind not in KINDS


def unenforced(key: Key, document: bytes) -> Unenforced | None:
    """For an accepted document. The rules-compiler speaks of Kuma's policies itself."""
    if not may_be_unenforced(key):
        return None
    fields: dict[str, Any] = msgspec.json.decode(document)
    spec = fields["spec"] if isinstance(fields.get("spec"), dict) else {}
    if key.kind == MESH.token:
        given = ", ".join(name for name in _MESH_SETTINGS if spec.get(name) or fields.get(name))
        message = f"no proxy carries out the {given} of a Mesh"
        return Unenforced(MESH.name, message) if given else None
    kind, group = fields["kind"], fields["apiVersion"].rpartition("/")[0]
    references = list(_references(spec))
    if aimed := [one for one in references if one["kind"] in _TARGETS or one.get("group") == GROUP]:
        names = ", ".join(f"{one['kind']} {one.get('name', 'by labels')}"[:80] for one in aimed[:5])
        message = f"it is another controller's policy, and nothing carries it out for {names}"
        targets = (_target(one, key.namespace) for one in aimed[:MAX_TARGETS])
        return Unenforced(kind, message, tuple(filter(None, targets)))
    if remedy := _REMEDIES.get(("networking.k8s.io" if group == "extensions" else group, kind)):
        return Unenforced(kind, remedy)
    if group.removeprefix("crd.") in _TRAFFIC_GROUPS:
        return Unenforced(kind, f"it is for the controller of {group}, and nothing carries it out")
    return None


def _references(spec: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name in ("targetRef", "targetRefs", "targetSelectors"):
        given = spec.get(name)
        for one in given if isinstance(given, list) else [given]:
            if isinstance(one, dict) and isinstance(one.get("kind"), str):
                yield one


def _target(reference: dict[str, Any], namespace: str) -> PolicyTarget | None:
    """Only in the policy's own namespace, or one team could mark another's routes."""
    kind = _TARGETS.get(reference["kind"])
    if kind is None or (reference.get("namespace") or namespace) != namespace:
        return None
    try:
        if "name" in reference:
            return PolicyTarget(kind.token, msgspec.convert(reference["name"], Name))
        labels = {name: value for name, value in reference.items() if name.startswith("match")}
        return PolicyTarget(kind.token, selector=msgspec.convert(labels, LabelSelector))
    except msgspec.ValidationError:
        return None
