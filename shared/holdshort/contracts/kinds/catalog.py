"""All the kinds, and how to find one."""

from holdshort.contracts.kinds import binding, bundle, core
from holdshort.contracts.kinds.base import Kind, LooseName
from holdshort.contracts.kinds.gateway_api import gateway, httproute_checks
from holdshort.contracts.kinds.kuma import checks as kuma_checks

KINDS = {
    kind.token: kind
    for module in (core, gateway, httproute_checks, bundle, binding, kuma_checks)
    for kind in module.KINDS
}
GROUPS = frozenset(kind.group for kind in KINDS.values())
# These decide which route and policy take a request, so half of a change to them can open one.
BATCHED = (bundle.POLICY_BUNDLE, core.NAMESPACE, gateway.GATEWAY, httproute_checks.HTTP_ROUTE)
BATCHED_TOKENS = frozenset(kind.token for kind in BATCHED)


def find(api_version: str, name: str) -> Kind | None:
    """The kind that a document or a reference names, in whatever version.

    Any kind of another group is foreign: stored as it is, for bindings to name. In a group that
    we know, a kind that we do not know is None.
    """
    group, _, version = api_version.rpartition("/")
    if group not in GROUPS:
        return Kind(name, group, (version,), names=LooseName, foreign=True)
    kind = KINDS.get(name.lower())
    return kind if kind and (kind.name, kind.group) == (name, group) else None


def display_name(token: str) -> str:
    """`HTTPRoute` for `httproute`. A foreign kind's token stands for itself."""
    return KINDS[token].name if token in KINDS else token
