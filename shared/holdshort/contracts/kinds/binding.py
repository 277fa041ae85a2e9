"""servicebinding.io: ServiceBinding."""

from holdshort.contracts.components import Component
from holdshort.contracts.kinds.base import Kind, KindName, Name, Strict, StrictDocument

GROUP = "servicebinding.io"
VERSIONS = ("v1", "v1beta1")


class Reference(Strict, frozen=True):
    api_version: str
    kind: KindName
    name: Name


class ServiceBindingSpec(Strict, frozen=True):
    service: Reference
    workload: Reference


class ServiceBinding(StrictDocument, frozen=True):
    spec: ServiceBindingSpec


SERVICE_BINDING = Kind("ServiceBinding", GROUP, VERSIONS, ServiceBinding, owner=Component.BINDER)

KINDS = (SERVICE_BINDING,)
