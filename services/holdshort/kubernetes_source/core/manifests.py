"""The objects that make up a Gateway's proxies. All have one name, in the Gateway's namespace."""

import base64
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, GROUP
from holdshort.kube.objects import Object, dig
from holdshort.kube.scopes import ApiResource
from holdshort.kubernetes_source.core import pods
from holdshort.kubernetes_source.core.infrastructure import GATEWAY_NAME, MANAGED_BY, Infrastructure
from holdshort.kubernetes_source.core.provision import Fault

SECRET = ApiResource("v1", "Secret", "secrets")
DEPLOYMENT = ApiResource("apps/v1", "Deployment", "deployments")
SERVICE = ApiResource("v1", "Service", "services")
BUDGET = ApiResource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
RESOURCES = (SECRET, DEPLOYMENT, SERVICE, BUDGET)

MANAGER = "holdshort"
# It keeps two installations in one cluster from removing each other's objects.
CONTROLLER = "holdshort.dev/controller"

_PROXIES = "holdshort.dev/proxies"
_CERTIFICATE = "holdshort.dev/certificate"


def name_for(gateway: str) -> str:
    """A name that a Service can have. The two forms end differently, so they cannot collide."""
    if re.fullmatch(r"[a-z][-a-z0-9]{0,52}", gateway):
        return f"{gateway}-holdshort"
    digest = hashlib.sha256(gateway.encode()).hexdigest()[:20]
    return f"gateway-{gateway[:34].replace('.', '-')}-{digest}"


def owner(found: Object | None) -> Object | None:
    """The reference to the Gateway that controls an object."""
    for reference in dig(found, "metadata", "ownerReferences") or ():
        is_gateway = reference["kind"] == GATEWAY.name and reference["apiVersion"].startswith(GROUP)
        if is_gateway and reference.get("controller"):
            return dict(reference)
    return None


def ports(gateway: Object) -> list[int]:
    listeners = gateway["spec"]["listeners"]
    return sorted({each["port"] for each in listeners if each["protocol"] in ("HTTP", "HTTPS")})


def secret_data(files: Mapping[str, bytes]) -> Object:
    return {"data": {name: base64.b64encode(data).decode() for name, data in files.items()}}


def certificate_mark(secret: Object) -> dict[str, str]:
    """A pod annotation. Envoy reads its certificate only once, so a new one must roll the pods."""
    return {_CERTIFICATE: hashlib.sha256(secret["data"]["tls.crt"].encode()).hexdigest()[:16]}


def deployment_fault(deployment: Object) -> Fault | None:
    name, status = deployment["metadata"]["name"], deployment.get("status", {})
    if status.get("availableReplicas"):
        return None
    message = f"the Deployment {name} has no available replica"
    for condition in status.get("conditions", ()):
        if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
            return Fault("NoResources", f"{message}: {condition.get('message', '')[:500]}")
    return Fault("Pending", message)


@dataclass(frozen=True)
class Manifests:
    gateway: Object
    infrastructure: Infrastructure
    controller: str

    def secret(self, files: Mapping[str, bytes]) -> Object:
        return self._object(SECRET) | {"type": "kubernetes.io/tls"} | secret_data(files)

    def deployment(self, how: pods.PodSettings, secret: Object | None) -> Object:
        """It has `replicas` only if the Gateway's parameters do, so an autoscaler may set them."""
        parameters, metadata = self.infrastructure.parameters, self.gateway["metadata"]
        key = GATEWAY.key(metadata["namespace"], metadata["name"])
        mounted = self._name if secret else None
        pod = pods.spec(key, ports(self.gateway), parameters.concurrency, mounted, how)
        spread = {
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": self._selector},
        }
        annotations = self.infrastructure.annotations | (certificate_mark(secret) if secret else {})
        spec = {
            "selector": {"matchLabels": self._selector},
            "strategy": {
                "type": "RollingUpdate",
                "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"},
            },
            "template": {
                "metadata": {"labels": self._labels, "annotations": annotations},
                "spec": pod | {"topologySpreadConstraints": [spread]},
            },
        }
        return self._object(DEPLOYMENT) | {"spec": spec | _given(replicas=parameters.replicas)}

    def service(self, address: str | None) -> Object:
        kind = self.infrastructure.service_type
        listed = [
            {"name": f"port-{n}", "protocol": "TCP", "port": n, "targetPort": pods.target_port(n)}
            for n in ports(self.gateway)
        ]
        spec = {"type": kind, "selector": self._selector, "ports": listed} | _given(
            loadBalancerIP=address if kind == "LoadBalancer" else None,
            externalTrafficPolicy=self.infrastructure.parameters.external_traffic_policy,
        )
        return self._object(SERVICE) | {"spec": spec}

    def budget(self) -> Object:
        spec = {
            "selector": {"matchLabels": self._selector},
            "maxUnavailable": 1,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        }
        return self._object(BUDGET) | {"spec": spec}

    @property
    def _name(self) -> str:
        return name_for(self.gateway["metadata"]["name"])

    @property
    def _selector(self) -> dict[str, str]:
        return {_PROXIES: self._name}

    @property
    def _labels(self) -> dict[str, str]:
        name = self.gateway["metadata"]["name"]
        own = {MANAGED_BY: MANAGER, GATEWAY_NAME: name if len(name) <= 63 else self._name}
        return self.infrastructure.labels | own | self._selector

    def _object(self, resource: ApiResource) -> Object:
        of_gateway = self.gateway["metadata"]
        reference = {"apiVersion": f"{GROUP}/v1", "kind": GATEWAY.name, "controller": True}
        metadata = {
            "name": self._name,
            "namespace": of_gateway["namespace"],
            "labels": self._labels,
            "annotations": self.infrastructure.annotations | {CONTROLLER: self.controller},
            "ownerReferences": [reference | {"name": of_gateway["name"], "uid": of_gateway["uid"]}],
        }
        return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}


def _given(**fields: object) -> Object:
    return {name: value for name, value in fields.items() if value is not None}
