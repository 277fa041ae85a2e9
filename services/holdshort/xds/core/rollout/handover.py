"""A route and a bundle that change together: no request is decided by a revision not meant for it.

Requests that a bundle takes on wait for its newest revision. For those that it gives up, the loader
keeps the old revision until they have gone.
"""

from holdshort.contracts.authz import CheckOptions
from holdshort.contracts.kinds.gateway_api.httproute import HTTPRoute
from holdshort.contracts.records import Accepted, Serving
from holdshort.xds.core.resolve.inputs import Inputs


def joining_rules(
    record: Accepted[HTTPRoute], serving: Serving[HTTPRoute] | None, inputs: Inputs
) -> tuple[int, ...]:
    """The rules that would give a bundle new requests while it may run an older revision."""
    route = record.document
    updating = [
        (index, rule)
        for index, rule in enumerate(route.spec.rules)
        if (bundle := rule.bundle(route.metadata.namespace)) and inputs.is_updating(bundle)
    ]
    if not updating or CheckOptions.from_annotations(route.metadata.annotations).dry_run:
        return ()
    if serving is None:
        return tuple(index for index, _ in updating)
    old = serving.route.document
    decided = old.guards(r for n, r in enumerate(old.spec.rules) if n not in serving.joining)
    return tuple(index for index, rule in updating if not route.guards([rule]) <= decided)


def holds_up_a_bundle(old: HTTPRoute, new: HTTPRoute, inputs: Inputs) -> bool:
    """Whether the edit takes requests from a bundle whose next revision waits for that."""
    left = {bundle for bundle, *_ in old.guards() - new.guards()}
    return any(word.draining for bundle in left for word in inputs.loaders(bundle))
