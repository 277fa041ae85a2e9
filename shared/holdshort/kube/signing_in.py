"""Turns a service's --kubeconfig or --in-cluster into credentials."""

import asyncio
from pathlib import Path

from holdshort.kube import kubeconfig
from holdshort.kube.credentials import KubeCredentials
from holdshort.kube.errors import CredentialsError
from holdshort.runtime.errors import StartupError


async def sign_in(path: Path | None, in_cluster: bool) -> KubeCredentials:
    """Raises StartupError."""

    def load() -> KubeCredentials:
        return KubeCredentials(kubeconfig.load(path) if path else kubeconfig.in_cluster())

    if bool(path) == in_cluster:
        raise StartupError(f"give --kubeconfig or --in-cluster{', not both' if path else ''}")
    try:
        return await asyncio.to_thread(load)
    except CredentialsError as error:
        raise StartupError(f"--in-cluster: {error}" if in_cluster else error) from None
