"""The request headers that a gateway drops as they arrive, because a client could forge them."""

import re
from collections.abc import Iterator

from holdshort.contracts.authz import OUR_HEADERS
from holdshort.contracts.routes import Route

# Envoy sets these anew, after it has dropped the client's.
_OWN = ("x-forwarded-for", "x-forwarded-proto")

# What backends believe of a proxy: the client's address, and the host and path that it asked for.
PREFIXES = (OUR_HEADERS, "x-forwarded-", "x-original-")
NAMES = (
    *("forwarded", "forwarded-for", "x-forwarded", "x-host", "x-rewrite-url", "x-real-ip"),
    *("client-ip", "x-client-ip", "x-cluster-client-ip", "true-client-ip"),
    *("fastly-client-ip", "cf-connecting-ip"),
    "proxy",  # CGI makes it HTTP_PROXY
)
# CGI, WSGI and PHP read `x_role` or `x.role` as `x-role`, which a policy may have removed.
WITH_A_SYMBOL = ".*[^-:a-z0-9].*"


def is_dropped(name: str) -> bool:
    """The name is in lower case."""
    return name in NAMES or name.startswith(PREFIXES) or bool(re.fullmatch(WITH_A_SYMBOL, name))


def futile_matches(route: Route) -> Iterator[str]:
    """Says of each match on a dropped header that it cannot hold."""
    matches = (match for rule in route.rules for match in rule.matches)
    for name in sorted({header.name.lower() for match in matches for header in match.headers}):
        if is_dropped(name) and name not in _OWN:
            yield f"the gateway drops a client's {name} header, so no request matches on it"
