"""How Envoy asks a loader for a decision.

The filter is on by default and points at a cluster with no endpoints, so a route that says
nothing answers 503. Public routes turn it off; protected ones point it at their bundle.
"""

import functools

from holdshort.contracts.durations import SECOND
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.httproute import HTTPRoute
from holdshort.xds.core import protos
from holdshort.xds.core.backends import Upstream
from holdshort.xds.core.protos import Fields

NOBODY = "authz/nobody"

# Fields of the cluster of a bundle's loaders.
CLUSTER: Fields = {"connect_timeout": protos.duration(SECOND)}

_FILTER = "envoy.filters.http.ext_authz"
_PACKAGE = "extensions.filters.http.ext_authz.v3"
_TIMEOUT = protos.duration(5 * SECOND)


def _server(cluster: str) -> Fields:
    return {"uri": "http://loader", "cluster": cluster, "timeout": _TIMEOUT}


def http_filters() -> list[Fields]:
    config = {
        "http_service": {"server_uri": _server(NOBODY)},
        "status_on_error": {"code": 503},
        "allowed_headers": {"patterns": [{"safe_regex": {"regex": ".*"}}]},
    }
    return [protos.extension(_FILTER, f"{_PACKAGE}.ExtAuthz", config)]


@functools.cache
def unchecked() -> Fields:
    """The `typed_per_filter_config` of a public route."""
    # Envoy's generic FilterConfig{disabled} is judged before the shard is known, and fails open.
    return {_FILTER: protos.packed(f"{_PACKAGE}.ExtAuthzPerRoute", {"disabled": True})}


def checked_by(bundle: Key, route: HTTPRoute) -> Fields:
    """The `typed_per_filter_config` of a protected route."""
    service = {
        "server_uri": _server(Upstream(bundle).cluster),
        "path_prefix": f"/{bundle.namespace}/{bundle.name}",
        "authorization_request": {
            "headers_to_add": [
                {"key": "x-holdshort-scheme", "value": "%REQ(:SCHEME)%"},
                {"key": "x-holdshort-client", "value": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"},
            ]
        },
    }
    settings = {"check_settings": {"http_service": service}}
    return {_FILTER: protos.packed(f"{_PACKAGE}.ExtAuthzPerRoute", settings)}
