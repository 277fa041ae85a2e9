"""The kubernetes-source's settings."""

from pathlib import Path
from typing import Annotated

from holdshort.kubernetes_source.proxies.settings import ProxySettings
from holdshort.runtime.settings import HttpAddress, doc, loopback


class Settings(ProxySettings, frozen=True, kw_only=True):
    http: HttpAddress = loopback(7076)
    kubeconfig: Annotated[Path | None, doc("follow this file's current cluster")] = None
    in_cluster: Annotated[bool, doc("follow the cluster that this pod runs in")] = False
    controller_name: Annotated[
        str, doc("the controllerName of the GatewayClasses to serve", pattern=r"^[^\s/]+/\S+\Z")
    ] = "holdshort.dev/gateway-controller"
    max_watches: Annotated[
        int, doc("the most connections for named objects; past it, kinds are watched whole", ge=8)
    ] = 256
    watch_seconds: Annotated[int, doc("the longest life of a watch before it is renewed", ge=2)] = (
        600
    )
