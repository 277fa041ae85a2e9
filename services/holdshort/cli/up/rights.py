"""Asks the cluster of `--kubeconfig` whether a kubernetes-source could follow it."""

import asyncio
import contextlib
from http import HTTPStatus
from pathlib import Path

from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY_CLASS

_PATIENCE_SECONDS = 5


def is_denied_gateways(kubeconfig: Path) -> bool:
    """Whether the cluster says that this account may not read Gateway API, as a binder's may not.

    Any other failure is the kubernetes-source's to report.
    """
    return asyncio.run(_is_denied(kubeconfig))


async def _is_denied(kubeconfig: Path) -> bool:
    # Only a run with a cluster pays for its client.
    from holdshort.kube.client import KubeClient
    from holdshort.kube.errors import ApiUnavailableError, StatusError
    from holdshort.kube.signing_in import sign_in

    credentials = await sign_in(kubeconfig, in_cluster=False)
    client = KubeClient(
        credentials, user_agent="holdshort-up", max_requests=1, metric="holdshort.up.api.requests"
    )
    try:
        with contextlib.suppress(ApiUnavailableError, TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await client.get(f"/apis/{GATEWAY_CLASS.group}/v1/gatewayclasses", limit="1")
    except StatusError as error:
        return error.code == HTTPStatus.FORBIDDEN
    finally:
        await client.close()
    return False
