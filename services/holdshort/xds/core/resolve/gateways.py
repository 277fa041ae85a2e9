"""Resolves a Gateway's listeners. A fault of one is a condition on it, and the others serve."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from holdshort.contracts import key_pairs
from holdshort.contracts.attachment import ROUTE_TOKENS, SUPPORTED_PROTOCOLS
from holdshort.contracts.health import Condition, ConditionType, worst_first
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.gateway import CertificateRef, Gateway, Listener
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.contracts.routes.hostnames import ANY_HOST
from holdshort.xds.core import ir
from holdshort.xds.core.resolve.conditions import as_warning, condition
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.resolve.unenforced import unenforced_on

# Listeners can share a TCP port only if their connections begin alike.
_FIRST_BYTES = {"HTTP": "a request", "HTTPS": "a handshake", "TLS": "a handshake", "TCP": "any"}


def resolve_gateway(key: Key, inputs: Inputs) -> ir.Gateway:
    if (gateway := inputs.gateway(key)) is None:
        return ir.Gateway()
    listeners, conditions = [], list(filter(None, [unenforced_on(key, (), inputs)]))
    for listener in gateway.spec.listeners:
        faults = list(_not_accepted(listener, gateway.spec.listeners))
        refs = listener.tls.certificate_refs if listener.tls and not faults else ()
        found = [_certificate(ref, key, inputs) for ref in refs]
        unresolved = [one for one in found if isinstance(one, Condition)]
        is_open = not (faults or unresolved)
        certificates = (one for one in found if is_open and isinstance(one, ir.Certificate))
        listeners.append(
            ir.Listener(
                name=listener.name,
                port=listener.port,
                protocol=listener.protocol,
                hostname=listener.hostname or ANY_HOST,
                is_accepted=not faults,
                is_open=is_open,
                certificates=tuple(certificates),
            )
        )
        conditions += (_closing(listener, one) for one in (*faults, *unresolved))
        conditions += _invalid_route_kinds(listener)
    ordered = worst_first(conditions)
    if any(listener.is_open for listener in listeners):
        ordered = tuple(map(as_warning, ordered))
    return ir.Gateway(tuple(listeners), ordered, inputs.policies.confs(key))


def listener_faults(gateway: Gateway) -> Iterator[Condition]:
    """The conditions that the document alone shows, so that `check` can warn of them."""
    for listener in gateway.spec.listeners:
        yield from (
            _closing(listener, one) for one in _not_accepted(listener, gateway.spec.listeners)
        )
        yield from _invalid_route_kinds(listener)


def _closing(listener: Listener, fault: Condition) -> Condition:
    message = f"listener {listener.name} is closed: {fault.message}"
    return replace(fault, message=message, listener=listener.name)


def _not_accepted(listener: Listener, every: Sequence[Listener]) -> Iterator[Condition]:
    if listener.protocol not in SUPPORTED_PROTOCOLS:
        message = f"the protocol {listener.protocol} is not supported; use HTTP or HTTPS"
        unsupported = condition(XdsReason.UNSUPPORTED_PROTOCOL, message)
        yield replace(unsupported, type=ConditionType.ACCEPTED)
    elif listener.tls and listener.tls.options:
        # An option may ask for stricter TLS, so ignoring it is not safe.
        yield condition(XdsReason.UNSUPPORTED_VALUE, "tls.options is not supported; remove it")
    elif listener.protocol == "HTTPS" and listener.tls is None:
        yield _invalid_certificate("HTTPS needs tls.certificateRefs")
    if conflict := _conflict(listener, every):
        yield conflict


def _conflict(listener: Listener, every: Sequence[Listener]) -> Condition | None:
    """Gateway API lets neither of two conflicting listeners win."""
    own = _FIRST_BYTES.get(listener.protocol)
    for other in every if own else ():
        if other is listener or other.port != listener.port or other.protocol not in _FIRST_BYTES:
            continue
        both = f"the {other.protocol} listener {other.name} also has port {other.port}"
        if _FIRST_BYTES[other.protocol] != own:
            return condition(XdsReason.PROTOCOL_CONFLICT, f"{both}; move one of them")
        if other.hostname == listener.hostname:
            return condition(XdsReason.HOSTNAME_CONFLICT, f"{both} and this hostname; change one")
    return None


def _invalid_route_kinds(listener: Listener) -> Iterator[Condition]:
    kinds = listener.allowed_routes.kinds if listener.protocol in SUPPORTED_PROTOCOLS else ()
    if unknown := [one.kind for one in kinds if (one.group, one.kind) not in ROUTE_TOKENS]:
        supported = " and ".join(name for _, name in ROUTE_TOKENS)
        message = f"listener {listener.name} admits {', '.join(unknown)}; it can serve {supported}"
        yield replace(condition(XdsReason.INVALID_ROUTE_KINDS, message), listener=listener.name)


def _certificate(ref: CertificateRef, gateway: Key, inputs: Inputs) -> ir.Certificate | Condition:
    if (key := ref.secret(gateway.namespace)) is None:
        return _invalid_certificate(
            f"{ref.name} is a {ref.kind}; a certificate comes from a Secret"
        )
    if not inputs.permits(gateway, key):
        message = (
            f"no ReferenceGrant lets Gateways of {gateway.namespace} use the Secret {key.path}"
        )
        return condition(XdsReason.REF_NOT_PERMITTED, message)
    if (secret := inputs.certificates.get(key)) is None:
        return _invalid_certificate(f"the Secret {key.path} does not exist; apply it", key)
    values = secret.values()
    if problems := key_pairs.check(values):
        field, message = problems[0].path[-1], problems[0].message
        return _invalid_certificate(f"in the Secret {key.path}, {field} {message}")
    chain = values["tls.crt"]
    return ir.Certificate(key.path, chain, values["tls.key"], key_pairs.validity(chain))


def _invalid_certificate(message: str, cause: Key | None = None) -> Condition:
    return condition(XdsReason.INVALID_CERTIFICATE_REF, message, cause)
