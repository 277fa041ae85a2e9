"""What a proxy says of itself in its first request, and whether it may be served."""

import asyncio
from typing import Any

from holdshort.contracts.health import State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.kinds.kuma.checks import DATAPLANE
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.runtime.programs import ENVOY, dotted
from holdshort.runtime.reporter import Reporter
from holdshort.xds.core.envoy.bootstrap import ADMIN_PORT


def key_of(node: Any) -> Key:
    if node.id.partition(".")[0] not in (GATEWAY.token, DATAPLANE.token):
        raise ValueError("the node id must be gateway.<namespace>.<name>, or dataplane.<...>")
    return Key.parse(node.id)


def admin_port(node: Any) -> int | None:
    field = node.metadata.fields.get(ADMIN_PORT)
    return int(field.number_value) if field and 1 <= field.number_value <= 65535 else None


async def hold_if_too_old(node: Any, peer: str, health: Reporter) -> None:
    """Leaves a Gateway's old Envoy unanswered for as long as it stays. It keeps what it has."""
    built = node.user_agent_build_version.version
    version = built.major_number, built.minor_number, built.patch
    if key_of(node).kind != GATEWAY.token or not any(version) or ENVOY.accepts(version):
        return
    message = (
        f"the proxy at {peer} is Envoy {dotted(version)}, and gets no configuration; "
        f"run {ENVOY.requirement}"
    )
    # Not an error, or one stray proxy would make every route unready.
    health.set(raiser := object(), State.WARN, XdsReason.PROXY_TOO_OLD, message)
    try:
        await asyncio.Future()
    finally:
        health.clear(raiser)
