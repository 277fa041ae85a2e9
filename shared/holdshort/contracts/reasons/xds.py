"""The reason codes that xds gives."""

from enum import StrEnum


class XdsReason(StrEnum):
    # Gateway API's own names
    NO_MATCHING_PARENT = "NoMatchingParent"
    NOT_ALLOWED_BY_LISTENERS = "NotAllowedByListeners"
    NO_MATCHING_LISTENER_HOSTNAME = "NoMatchingListenerHostname"
    BACKEND_NOT_FOUND = "BackendNotFound"
    REF_NOT_PERMITTED = "RefNotPermitted"
    INVALID_KIND = "InvalidKind"
    UNSUPPORTED_PROTOCOL = "UnsupportedProtocol"
    INVALID_CERTIFICATE_REF = "InvalidCertificateRef"
    INVALID_ROUTE_KINDS = "InvalidRouteKinds"
    PROTOCOL_CONFLICT = "ProtocolConflict"
    HOSTNAME_CONFLICT = "HostnameConflict"
    UNSUPPORTED_VALUE = "UnsupportedValue"

    BUNDLE_NOT_READY = "BundleNotReady"
    BINDING_NOT_READY = "BindingNotReady"
    RULES_NOT_READY = "RulesNotReady"
    LISTENER_NOT_READY = "ListenerNotReady"
    RESERVED_PORT = "ReservedPort"
    NOT_ENFORCED = "NotEnforced"
    PROXY_TOO_OLD = "ProxyTooOld"
    NO_BACKEND = "NoBackend"
    NO_ENDPOINTS = "NoEndpoints"
    SHADOWED = "Shadowed"
    PROTECTION_OVERRIDDEN = "ProtectionOverridden"
    NO_PROXY = "NoProxy"
    AWAITING_PROXY = "AwaitingProxy"
    PROXY_REFUSED = "ProxyRefused"

    # Observed
    BACKEND_UNREACHABLE = "BackendUnreachable"
    NAME_NOT_RESOLVED = "NameNotResolved"
    BACKEND_FAILING = "BackendFailing"
    CERTIFICATE_EXPIRED = "CertificateExpired"
    CERTIFICATE_NOT_YET_VALID = "CertificateNotYetValid"
    CERTIFICATE_EXPIRING = "CertificateExpiring"
    CERTIFICATE_HOST_MISMATCH = "CertificateHostMismatch"
    NOT_OBSERVED = "NotObserved"
