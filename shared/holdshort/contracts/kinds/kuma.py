"""kuma.io: meshes, proxies, services and policies, in universal or Kubernetes form."""

from typing import Any

from holdshort.contracts.kinds.base import Kind, Lenient, LooseName

GROUP = "kuma.io"
VERSIONS = ("v1alpha1",)


class Mesh(Lenient, frozen=True):
    spec: dict[str, Any] = {}


MESH = Kind("Mesh", GROUP, VERSIONS, Mesh, namespaced=False, names=LooseName, feeds_rules=True)

KINDS = (MESH,)
