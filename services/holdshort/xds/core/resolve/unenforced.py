"""NotEnforced: whether another controller's policy is meant for a route or a Gateway of ours."""

from collections.abc import Iterable

from holdshort.contracts.health import Condition
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.xds.core.resolve.conditions import condition
from holdshort.xds.core.resolve.inputs import Inputs


def unenforced_on(key: Key, uses: Iterable[Key], inputs: Inputs) -> Condition | None:
    """A policy for a route's Gateway or Service is meant for the route's requests too."""
    for target in (key, *sorted(uses)) if inputs.unenforced else ():
        for policy, notice in sorted(inputs.unenforced.get(target.namespace, {}).items()):
            if any(one.selects(target, inputs.labels(target)) for one in notice.targets):
                whom = "it" if target == key else f"its {display_name(target.kind)} {target.path}"
                which = f"the {notice.kind} {policy.path}"
                message = f"nothing carries out {which}, which is meant for {whom}"
                return condition(XdsReason.NOT_ENFORCED, message, policy)
    return None
