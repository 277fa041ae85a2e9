"""Handover: when a route and a bundle change together, no revision decides the other's requests.

Requests that a bundle takes on wait for its newest revision. For those that it gives up, the loader
keeps the old revision until they have gone.
"""

from holdshort.contracts.records import Serving
from holdshort.contracts.routes import Route
from holdshort.xds.core.resolve.inputs import Inputs


def joining_rules(route: Route, serving: Serving[Route] | None, inputs: Inputs) -> tuple[int, ...]:
    """The rules that would give a bundle new requests while it may run an older revision."""
    updating = [
        (index, rule)
        for index, rule in enumerate(route.rules)
        if any(check.is_enforced and inputs.is_updating(check.bundle) for check in rule.access)
    ]
    if serving is None or not updating:
        return tuple(index for index, _ in updating)
    old = serving.route.document
    decided = old.checked_matches(r for n, r in enumerate(old.rules) if n not in serving.joining)
    return tuple(index for index, rule in updating if not route.checked_matches([rule]) <= decided)


def holds_up_a_bundle(old: Route, new: Route, inputs: Inputs) -> bool:
    """Whether the edit takes requests from a bundle whose next revision waits for that."""
    left = {bundle for bundle, *_ in old.checked_matches() - new.checked_matches()}
    return any(loader.draining for bundle in left for loader in inputs.loaders(bundle))
