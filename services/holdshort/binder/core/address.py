"""The backend address of a binding, to which a route's backendRef sends traffic."""

import ipaddress
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from holdshort.binder.core.problems import BindingError
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.contracts.records import BindingAddress

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_TLS_SCHEMES = ("https", "wss")
_HOST_NAME = re.compile(r"(?:[a-z0-9_][-a-z0-9_]{0,62}\.)*[a-z_][-a-z0-9_]{0,62}\.?")


def address_of(entries: Mapping[str, bytes], revision: int) -> BindingAddress | None:
    """Reads `uri`, or else `host` and `port`. A URI's credentials and path are dropped."""
    uri, host, port = (
        entries.get(key, b"").decode(errors="replace").strip() for key in ("uri", "host", "port")
    )
    try:
        parts = urlsplit(uri)
        # An '@' further on means an unescaped password, a piece of which would pass for the host.
        if parts.hostname and "@" not in parts.path + parts.query + parts.fragment:
            number = _DEFAULT_PORTS.get(parts.scheme, 0) if parts.port is None else parts.port
            if found := _checked(revision, parts.hostname, number, parts.scheme in _TLS_SCHEMES):
                return found
    except ValueError:
        pass
    # A web URI that cannot be read must not fall back to a connection without TLS.
    if uri.lower().startswith(_TLS_SCHEMES) or not re.fullmatch(r"[0-9]{1,5}", port):
        return None
    return _checked(revision, host.lower().strip("[]"), int(port), tls=False)


def no_address() -> BindingError:
    message = "a binding for a route needs a valid uri entry, or host and port entries"
    return BindingError(BinderReason.NO_ADDRESS, message)


def _checked(revision: int, host: str, port: int, tls: bool) -> BindingAddress | None:
    try:
        host = str(ipaddress.ip_address(host.replace("%", "!")))  # Envoy cannot use a zone
    except ValueError:
        if len(host) > 253 or not _HOST_NAME.fullmatch(host):
            return None
    return BindingAddress(revision, host, port, tls) if 1 <= port <= 65535 else None
