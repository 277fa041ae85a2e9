"""mTLS between a proxy and the control plane.

A proxy's key never travels: its bootstrap names the files as static secrets, and the clusters that
xds sends refer to those. A listener's secrets have a slash in their names, so none can clash.
"""

from typing import NamedTuple

from holdshort.contracts.components import Component
from holdshort.contracts.identities import Identity, Role
from holdshort.xds.core.envoy import protos, static
from holdshort.xds.core.envoy.protos import Fields

_SOCKET = "envoy.transport_sockets.tls"
_CONTEXT = "extensions.transport_sockets.tls.v3.UpstreamTlsContext"
_OWN = "holdshort-identity"


class Files(NamedTuple):
    """Paths, as the proxy sees them."""

    authority: str
    certificate: str
    key: str


def static_secrets(files: Files) -> list[Fields]:
    def trust_in(service: Component) -> Fields:
        name = {"san_type": "URI", "matcher": {"exact": str(Identity(Role.SERVICE, service))}}
        validation = {
            "trusted_ca": {"filename": files.authority},
            "match_typed_subject_alt_names": [name],
        }
        return {"name": f"holdshort-{service}", "validation_context": validation}

    own = {
        "certificate_chain": {"filename": files.certificate},
        "private_key": {"filename": files.key},
    }
    return [
        {"name": _OWN, "tls_certificate": own},
        trust_in(Component.XDS),
        trust_in(Component.LOADER),
    ]


def to_xds() -> Fields:
    """A transport socket in JSON, for the bootstrap."""
    return static.extension(_SOCKET, _CONTEXT, _context(Component.XDS, "h2"))


def to_loaders() -> Fields:
    return protos.extension(_SOCKET, _CONTEXT, _context(Component.LOADER, "http/1.1"))


def _context(service: Component, protocol: str) -> Fields:
    common = {
        "alpn_protocols": [protocol],
        "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
        "tls_certificate_sds_secret_configs": [{"name": _OWN}],
        "validation_context_sds_secret_config": {"name": f"holdshort-{service}"},
    }
    return {"common_tls_context": common}
