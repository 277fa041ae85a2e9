"""A route's targets: the backends and bundles whose observed problems are the route's too."""

import functools
from collections.abc import Callable

from holdshort.contracts.components import Component
from holdshort.contracts.health import Target, TargetGroup
from holdshort.contracts.keys import Key
from holdshort.xds.core import ir

_MAX_TARGETS = 512  # they have to fit in one readiness report


def targets_of(
    route: ir.Route, is_awaited: Callable[[Key, ir.ClusterKey], bool]
) -> tuple[TargetGroup, ...]:
    """A group for each rule's backends, as all its Gateways reach them, and one for each bundle.

    A mirror or a dry run fails no request, and is left out.
    """
    rules, groups = route.rules_of_any_port(), route.forwarded_clusters()
    most = _MAX_TARGETS // max(sum(map(len, groups)), 1)
    gateways = list(dict.fromkeys(at.gateway for at in route.rules))[:most]
    backends = (
        tuple(_target(at, cluster, is_awaited(at, cluster)) for at in gateways for cluster in group)
        for group in groups
    )
    checks = (check for rule in rules for check in rule.access if not check.options.dry_run)
    return *backends, *dict.fromkeys((Target(check.bundle),) for check in checks)


@functools.lru_cache(1024)
def _target(gateway: Key, cluster: ir.ClusterKey, awaited: bool) -> Target:
    return Target(cluster.resource, cluster.part(gateway), Component.XDS if awaited else None)
