"""Refuses a key without a value where reading it as absent or empty could drop a protection.

That is what a template leaves when it lacks a value. A written `null` is taken to be meant.
"""

from collections.abc import Iterator, Sequence

from holdshort.admission.composer import Parsed
from holdshort.contracts.kinds.base import Kind
from holdshort.contracts.kinds.binding import SERVICE_BINDING
from holdshort.contracts.kinds.bundle import POLICY_BUNDLE
from holdshort.contracts.kinds.catalog import ROUTE_KINDS
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.kinds.gateway_api.backend_tls import BACKEND_TLS_POLICY
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, LISTENER_SET, REFERENCE_GRANT
from holdshort.contracts.kinds.operator_binding import OPERATOR_BINDING
from holdshort.contracts.problems import FieldPath, Problem

_EACH = "*"
_MESSAGE = "has no value, which could drop a protection; give it one, or remove it"


def _selector(path: str) -> list[str]:
    return [f"{path}.matchLabels", f"{path}.matchExpressions"]


_ALLOWED_ROUTES = _selector("listeners.*.allowedRoutes.namespaces.selector")
# The paths under `spec`.
_GUARDS = {
    **{token: ["rules.*.filters"] for token in ROUTE_KINDS},
    GATEWAY.token: [
        "tls",
        "tls.frontend",
        "tls.frontend.default",
        "tls.frontend.default.validation",
        "tls.frontend.perPort",
        "tls.frontend.perPort.*.tls.validation",
        *_ALLOWED_ROUTES,
        *_selector("allowedListeners.namespaces.selector"),
    ],
    LISTENER_SET.token: _ALLOWED_ROUTES,
    REFERENCE_GRANT.token: ["to.*.name"],
    BACKEND_TLS_POLICY.token: ["validation.subjectAltNames"],
    POLICY_BUNDLE.token: [
        *("verification", "verification.scope", "decision", "maxStaleness"),
        *("include", "include.*.verification", "include.*.verification.scope", "data"),
    ],
    SERVICE_BINDING.token: ["workload.containers", *_selector("workload.selector")],
    OPERATOR_BINDING.token: _selector("application.labelSelector"),
}


def missing_values(source: Parsed, kind: Kind) -> Iterator[Problem]:
    """Call it before validation, which leaves no nulls."""
    for guard in _GUARDS.get(kind.token, ()):
        for path in _nulls(source.value, ("spec", *guard.split("."))):
            if source.spelling_of(path) == "":
                yield Problem(path, _MESSAGE)
    # An empty one stands for the system's authorities, so here `null` is refused too.
    for field in ("data", "stringData") if kind is SECRET else ():
        yield from (Problem(path, _MESSAGE) for path in _nulls(source.value, (field, "ca.crt")))


def _nulls(value: object, steps: Sequence[str], path: FieldPath = ()) -> Iterator[FieldPath]:
    if not steps:
        if value is None:
            yield path
    elif isinstance(value, list) and steps[0] == _EACH:
        for index, item in enumerate(value):
            yield from _nulls(item, steps[1:], (*path, index))
    elif isinstance(value, dict) and steps[0] in value:
        yield from _nulls(value[steps[0]], steps[1:], (*path, steps[0]))
