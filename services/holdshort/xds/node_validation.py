"""Checks the node that a proxy names in its first request, and its version of Envoy."""

import asyncio

from holdshort.contracts.health import State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.kinds.kuma.checks import DATAPLANE
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.runtime.programs import ENVOY, dotted
from holdshort.runtime.reporter import Reporter
from holdshort.xds.core.ads.requests import Node


def key_of(node: Node) -> Key:
    if node.id.partition(".")[0] not in (GATEWAY.token, DATAPLANE.token):
        raise ValueError("the node id must be gateway.<namespace>.<name>, or dataplane.<...>")
    return Key.parse(node.id)


async def hold_if_too_old(node: Node, peer: str, health: Reporter) -> None:
    """Leaves a Gateway's old Envoy unanswered for as long as it stays. It keeps what it has."""
    if key_of(node).kind != GATEWAY.token or not any(node.version) or ENVOY.accepts(node.version):
        return
    message = (
        f"the proxy at {peer} is Envoy {dotted(node.version)}, and gets no configuration; "
        f"run {ENVOY.requirement}"
    )
    # Not an error, or one stray proxy would make every route unready.
    health.set(raiser := object(), State.WARN, XdsReason.PROXY_TOO_OLD, message)
    try:
        await asyncio.Future()
    finally:
        health.clear(raiser)
