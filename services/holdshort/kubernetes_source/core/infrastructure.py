"""Reads a Gateway's `spec.infrastructure`. What cannot be honoured raises FaultError."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta

from holdshort.contracts.kinds.base import Name, Strict
from holdshort.kube.objects import Object, dig
from holdshort.kubernetes_source.core.provision import FaultError

MANAGED_BY = "app.kubernetes.io/managed-by"
GATEWAY_NAME = "gateway.networking.k8s.io/gateway-name"
MAX_REPLICAS = 100

ServiceType = Literal["LoadBalancer", "NodePort", "ClusterIP"]

_INVALID_PARAMETERS = "InvalidParameters"
# Kubernetes acts on keys in its own domains: one turns AppArmor off.
_RESERVED_DOMAINS = (".kubernetes.io", ".k8s.io", ".holdshort.dev")
# These are for users and add-ons, and are left to --proxy-refused-keys.
_OPEN_DOMAINS = (
    "app.kubernetes.io",
    "service.kubernetes.io",
    "service.beta.kubernetes.io",
    "cluster-autoscaler.kubernetes.io",
    "external-dns.alpha.kubernetes.io",
)


class Parameters(Strict, frozen=True):
    """The keys of the ConfigMap that `parametersRef` names."""

    replicas: Annotated[int, Meta(ge=1, le=MAX_REPLICAS)] | None = None
    concurrency: Annotated[int, Meta(ge=1, le=64)] = 2
    service_type: ServiceType | None = None
    external_traffic_policy: Literal["Cluster", "Local"] | None = None


class Infrastructure(NamedTuple):
    labels: dict[str, str]
    annotations: dict[str, str]
    parameters: Parameters
    service_type: ServiceType


def config_map_name(gateway: Object) -> str | None:
    reference = dig(gateway, "spec", "infrastructure", "parametersRef")
    if reference is None:
        return None
    if (reference["group"], reference["kind"]) != ("", "ConfigMap"):
        kind = f"{reference['kind']}.{reference['group']}".removesuffix(".")
        raise FaultError(_INVALID_PARAMETERS, f"parametersRef must name a ConfigMap, not a {kind}")
    try:
        return msgspec.convert(reference["name"], Name)
    except msgspec.ValidationError:
        message = f"parametersRef: no ConfigMap can have the name {reference['name']!r}"
        raise FaultError(_INVALID_PARAMETERS, message) from None


def read(
    gateway: Object,
    config_map: Object | None,
    service_type: ServiceType,
    refused_keys: Sequence[str],
) -> Infrastructure:
    """`config_map` is the one that the Gateway names, if that exists."""
    given = dig(gateway, "spec", "infrastructure") or {}
    for field in ("labels", "annotations"):
        for key in given.get(field, ()):
            if _is_reserved(key) or key.startswith(tuple(refused_keys)):
                raise FaultError("Invalid", f"spec.infrastructure.{field} may not set {key}")
    name = config_map_name(gateway)
    parameters = _parameters(name, config_map) if name else Parameters()
    service_type = parameters.service_type or service_type
    if parameters.external_traffic_policy and service_type == "ClusterIP":
        message = f"the ConfigMap {name}: a ClusterIP Service has no externalTrafficPolicy"
        raise FaultError(_INVALID_PARAMETERS, message)
    labels, annotations = given.get("labels", {}), given.get("annotations", {})
    return Infrastructure(labels, annotations, parameters, service_type)


def _is_reserved(key: str) -> bool:
    domain = key.rpartition("/")[0]
    if key in (MANAGED_BY, "pod-template-hash"):
        return True
    return f".{domain}".endswith(_RESERVED_DOMAINS) and domain not in _OPEN_DOMAINS


def _parameters(name: str, config_map: Object | None) -> Parameters:
    if config_map is None:
        raise FaultError(_INVALID_PARAMETERS, f"the ConfigMap {name} does not exist")
    if config_map.get("binaryData"):
        raise FaultError(_INVALID_PARAMETERS, f"the ConfigMap {name} may not have binaryData")
    try:
        return msgspec.convert(config_map.get("data", {}), Parameters, strict=False)
    except msgspec.ValidationError as error:
        message = f"the ConfigMap {name}: {str(error)[:200]}"
        raise FaultError(_INVALID_PARAMETERS, message) from None
