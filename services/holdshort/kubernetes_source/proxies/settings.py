"""The settings of the proxies that Gateways get."""

from pathlib import Path
from typing import Annotated, Literal

from holdshort.runtime.settings import ServiceSettings, doc


class ProxySettings(ServiceSettings, frozen=True, kw_only=True):
    proxy_image: Annotated[
        str, doc("the Envoy image; without it, no proxies are made, and somebody else runs them")
    ] = ""
    bootstrap_image: Annotated[str, doc("the Holdshort image, which writes Envoy's bootstrap")] = ""
    proxy_xds: Annotated[str, doc("HOST:PORT at which proxies reach xds")] = (
        "xds.holdshort.svc:18000"
    )
    proxy_replicas: Annotated[int, doc("how many proxies a Gateway gets", ge=1)] = 1
    proxy_service_type: Annotated[
        Literal["LoadBalancer", "NodePort", "ClusterIP"], doc("the type of a Gateway's Service")
    ] = "LoadBalancer"
    authority: Annotated[
        Path | None, doc("a folder with ca.crt and ca.key, to sign the proxies' certificates")
    ] = None
    gateway_address: Annotated[
        str, doc("the address that each Gateway's status gives, where no proxies are made")
    ] = ""
