"""A listener's certificateRefs as Envoy's secrets."""

from holdshort.contracts import key_pairs
from holdshort.contracts.health import State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY, CertificateRef, Gateway
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.xds.core.envoy import resources
from holdshort.xds.core.envoy.resources import Resource, Type
from holdshort.xds.core.resolve.conditions import Trouble
from holdshort.xds.core.resolve.inputs import Inputs


def _key(ref: CertificateRef, namespace: str) -> Key | None:
    is_secret = (ref.group, ref.kind) == (SECRET.group, SECRET.name)
    return SECRET.key(ref.namespace or namespace, ref.name) if is_secret else None


def named_by(gateway: Gateway) -> set[Key]:
    keys = (
        _key(ref, gateway.metadata.namespace)
        for listener in gateway.spec.listeners
        if listener.tls
        for ref in listener.tls.certificate_refs
    )
    return {key for key in keys if key}


def resolve(ref: CertificateRef, namespace: str, inputs: Inputs) -> Resource | Trouble:
    if (key := _key(ref, namespace)) is None:
        return _invalid(f"{ref.name} is a {ref.kind}; a certificate comes from a Secret")
    if not inputs.permits(GATEWAY, namespace, SECRET, key):
        message = f"no ReferenceGrant lets Gateways of {namespace} use the Secret {key.path}"
        return Trouble(State.ERROR, XdsReason.REF_NOT_PERMITTED, message)
    if (secret := inputs.certificates.get(key)) is None:
        return _invalid(f"the Secret {key.path} does not exist; apply it", key)
    values = secret.values()
    if problems := key_pairs.check(values):
        return _invalid(f"in the Secret {key.path}, {problems[0].path[-1]} {problems[0].message}")
    certificate = {
        "certificate_chain": {"inline_bytes": values["tls.crt"]},
        "private_key": {"inline_bytes": values["tls.key"]},
    }
    return resources.build(Type.SECRET, {"name": key.path, "tls_certificate": certificate})


def _invalid(message: str, cause: Key | None = None) -> Trouble:
    return Trouble(State.ERROR, XdsReason.INVALID_CERTIFICATE_REF, message, cause)
