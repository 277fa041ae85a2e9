"""Finds out whether the API server reaches the webhook, since it ignores a call that fails."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

import msgspec

from holdshort.binder.kubernetes.controller import KubernetesBinder
from holdshort.contracts.health import State
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.client import KubeClient
from holdshort.kube.errors import ApiUnavailableError, StatusError
from holdshort.kube.objects import Object, dig
from holdshort.runtime.reporter import Reporter

_ANNOTATION = "holdshort.dev/webhook-probe"
_INTERVAL_SECONDS = 30
_RETRY_SECONDS = 1
_PATIENCE_SECONDS = 10  # a pod that has just started is not behind its Service yet


def answered(binding: Object) -> Object:
    """The binding as the webhook gives it back in a dry run."""
    annotations = dig(binding, "metadata", "annotations") or {}
    if _ANNOTATION not in annotations:
        return binding
    changed = {"annotations": annotations | {_ANNOTATION: "answered"}}
    return binding | {"metadata": binding["metadata"] | changed}


async def run(
    client: KubeClient,
    binder: KubernetesBinder,
    url: str,
    health: Reporter,
    turn: Callable[[], Awaitable[None]],
) -> None:
    """Patches a binding in a dry run, which stores nothing, and looks for the webhook's change."""
    failing_since = None
    while True:
        await turn()
        path = binder.any_binding_path()
        reached = await _is_reached(client, path) if path else None
        if reached or not path:
            failing_since = None
            health.clear(run)
        elif reached is False:
            failing_since = failing_since or time.monotonic()
            if time.monotonic() > failing_since + _PATIENCE_SECONDS:
                message = (
                    f"the API server does not reach the webhook at {url}, so workloads start "
                    "unbound; check --webhook-url, and any firewall between the two"
                )
                health.set(run, State.WARN, BinderReason.WEBHOOK_UNREACHABLE, message)
        await asyncio.sleep(_INTERVAL_SECONDS if reached else _RETRY_SECONDS)


async def _is_reached(client: KubeClient, path: str) -> bool | None:
    with contextlib.suppress(ApiUnavailableError, StatusError):
        patch = {"metadata": {"annotations": {_ANNOTATION: "asked"}}}
        binding = msgspec.json.decode(await client.write("PATCH", path, patch, dryRun="All"))
        return bool(binding == answered(binding))
    return None
