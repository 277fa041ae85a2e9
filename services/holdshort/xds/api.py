"""All of xds that the command may import. It uses xds's own code, so the two always agree."""

from holdshort.contracts.routes.hostnames import ANY_HOST
from holdshort.xds.core import ir, matching
from holdshort.xds.core.edge_headers import futile_matches
from holdshort.xds.core.envoy.bootstrap import bootstrap
from holdshort.xds.core.envoy.mtls import Files
from holdshort.xds.core.explain.listeners import owner as listener_for
from holdshort.xds.core.explain.near_misses import describe
from holdshort.xds.core.matching import Request
from holdshort.xds.core.resolve.gateways import listener_faults
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.resolve.unenforced import unenforced_on
from holdshort.xds.core.rollout.overlap import anchor_of, overrides, shadowed, winner
from holdshort.xds.core.rollout.preview import preview
from holdshort.xds.core.rollout.route_plan import RouteEntry

__all__ = [
    "ANY_HOST",
    "Files",
    "Inputs",
    "Request",
    "RouteEntry",
    "anchor_of",
    "bootstrap",
    "describe",
    "futile_matches",
    "ir",
    "listener_faults",
    "listener_for",
    "matching",
    "overrides",
    "preview",
    "shadowed",
    "unenforced_on",
    "winner",
]
