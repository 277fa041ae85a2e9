"""The kubernetes-source's settings."""

from pathlib import Path
from typing import Annotated

from holdshort.kubernetes_source.proxies.settings import ProxySettings
from holdshort.runtime.settings import HttpAddress, doc, loopback


class Settings(ProxySettings, frozen=True, kw_only=True):
    http: HttpAddress = loopback(7076)
    kubeconfig: Annotated[Path | None, doc("follow this file's current cluster")] = None
    in_cluster: Annotated[bool, doc("follow the cluster that this pod runs in")] = False
