"""The kinds that are read from a cluster, by how they are watched."""

from holdshort.contracts.kinds.bundle import POLICY_BUNDLE
from holdshort.contracts.kinds.catalog import ROUTE_KINDS
from holdshort.contracts.kinds.core import ENDPOINT_SLICE, NAMESPACE, SECRET, SERVICE
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, GATEWAY_CLASS, REFERENCE_GRANT
from holdshort.contracts.kinds.kuma.checks import MESH, POLICIES

# Together these decide who may send which request where, so none is published without the others.
ROUTING = (GATEWAY_CLASS, GATEWAY, *ROUTE_KINDS.values(), REFERENCE_GRANT, POLICY_BUNDLE)
KUMA = (MESH, *POLICIES)
# Watched only where something names them. A Service brings its EndpointSlices.
NAMED = (SERVICE, ENDPOINT_SLICE, SECRET, NAMESPACE)

ROUTING_TOKENS = frozenset(kind.token for kind in ROUTING)
PUBLISHED = tuple(kind for kind in (*ROUTING, *KUMA, *NAMED) if kind is not GATEWAY_CLASS)
# Their status holds our verdict.
JUDGED = (GATEWAY, *ROUTE_KINDS.values(), POLICY_BUNDLE)
JUDGED_TOKENS = frozenset(kind.token for kind in JUDGED)
