"""What `check`, `plan` and `apply` say of valid documents that nothing carries out."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from holdshort.admission.documents import Admitted
from holdshort.admission.enforcement import unenforced
from holdshort.cli.common.terminal import complain
from holdshort.contracts.edge import Edge
from holdshort.contracts.health import ResourceVerdict, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import ROUTE_KINDS, lower
from holdshort.contracts.kinds.edge_policy import EDGE_POLICY, EdgePolicy
from holdshort.contracts.kinds.gateway_api.gateway import (
    GATEWAY,
    LISTENER_SET,
)
from holdshort.contracts.kinds.kuma import Policy
from holdshort.contracts.kinds.kuma.checks import POLICIES
from holdshort.contracts.reasons.intake import IntakeReason
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.rules_compiler.api import inbound_not_enforced, never_carried_out
from holdshort.xds.api import futile_matches, listener_faults

_MOST_LINES = 50


class NotEnforced(Struct, frozen=True):
    kind: str
    namespace: str
    name: str
    message: str
    reason: str = IntakeReason.NOT_ENFORCED

    def __str__(self) -> str:
        path = Key(self.kind, self.namespace, self.name).path
        return f"warning: {self.kind} {path}: {self.reason}: {self.message}"


def about(documents: Sequence[Admitted]) -> list[NotEnforced]:
    policies = (one.document for one in documents if one.kind is EDGE_POLICY)
    edges: list[Edge] = [msgspec.json.decode(one, type=EdgePolicy).spec for one in policies]
    return [
        NotEnforced(one.kind.name, one.key.namespace, one.key.name, message, reason)
        for one in documents
        for reason, message in _findings(one, edges or [Edge()])
    ]


def in_verdicts(verdicts: Iterable[ResourceVerdict]) -> list[NotEnforced]:
    """What is ready and yet amiss, such as a closed listener, but for what `about` has told of."""
    return [
        NotEnforced(one.kind, one.namespace, one.name, one.message or "", one.reason or "")
        for one in verdicts
        if one.state is State.WARN
        and one.reason != XdsReason.AWAITING_PROXY
        and (one.cause or one.reason != IntakeReason.NOT_ENFORCED)
    ]


def complain_of(found: Sequence[NotEnforced]) -> None:
    for one in found[:_MOST_LINES]:
        complain(str(one))
    if len(found) > _MOST_LINES:
        complain(f"and {len(found) - _MOST_LINES} more warnings")


def _findings(admitted: Admitted, edges: Sequence[Edge]) -> Iterator[tuple[str, str]]:
    yield from ((IntakeReason.NOT_ENFORCED, message) for message in _messages(admitted, edges))
    if admitted.kind in (GATEWAY, LISTENER_SET):
        parent: Any = msgspec.json.decode(admitted.document, type=admitted.kind.document)
        faults = listener_faults(parent)
        yield from ((fault.reason, fault.message) for fault in faults)


def _messages(admitted: Admitted, edges: Sequence[Edge]) -> Iterator[str]:
    if notice := unenforced(admitted.key, admitted.document):
        yield notice.message
    elif admitted.key.kind in ROUTE_KINDS and b'"headers"' in admitted.document:
        yield from futile_matches(lower(admitted.kind.name, msgspec.Raw(admitted.document)), edges)
    elif admitted.kind in POLICIES:
        spec = msgspec.json.decode(admitted.document, type=Policy).spec
        targets = [item.target_ref.kind for item in spec.to]
        message = never_carried_out(admitted.kind.name, spec.target_ref.kind, targets)
        if message := message or inbound_not_enforced(spec.inbound_fields, bool(spec.to)):
            yield message
