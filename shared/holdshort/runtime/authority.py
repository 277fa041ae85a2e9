"""The installation's certificate authority, and self-signed certificates."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from holdshort.contracts.components import Component
from holdshort.contracts.identities import Identity, Role

BUS = Identity(Role.BUS, "nats")

_SERVERS = {BUS, Identity(Role.SERVICE, Component.XDS), Identity(Role.SERVICE, Component.LOADER)}
_AUTHORITY_DAYS = 3650
_CLOCK_SKEW = timedelta(hours=1)
_UNUSABLE = (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.ExtensionNotFound)

PrivateKey = ec.EllipticCurvePrivateKey


def new_key() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@dataclass(frozen=True)
class Authority:
    """Keys and certificates are in PEM. One that cannot be read raises ValueError."""

    certificate: bytes
    key: bytes

    @classmethod
    def create(cls) -> Self:
        key = new_key()
        private, name = _load(key), _name("Holdshort authority")
        draft = (
            _draft(name, name, private, _AUTHORITY_DAYS)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_usage(signs_certificates=True), critical=True)
        )
        return cls(_signed(draft, private), key)

    def certify(self, identity: Identity, key: bytes, days: int, hosts: Sequence[str]) -> bytes:
        signer, issuer = _load(self.key), x509.load_pem_x509_certificate(self.certificate).subject
        purposes = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if identity in _SERVERS:
            purposes.append(ExtendedKeyUsageOID.SERVER_AUTH)
        signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
        draft = (
            # Clients take a common name for a host's, so nothing that a user chose goes there.
            _draft(_name(f"Holdshort {identity.role}"), issuer, _load(key), days)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
            .add_extension(_names(identity, hosts), critical=False)
            .add_extension(signed_by, critical=False)
        )
        return _signed(draft, signer)

    def has_certified(
        self, certificate: bytes, identity: Identity, key: bytes, days: float, hosts: Sequence[str]
    ) -> bool:
        """Whether `certify` made the certificate from these, and it lasts that many days more."""
        return _is_issued(certificate, self.certificate, _names(identity, hosts), key, days)


def self_signed(host: str, key: bytes, days: int) -> bytes:
    """A server's certificate, for a client that is told to trust just that one."""
    private, name = _load(key), _name("Holdshort server")
    draft = (
        _draft(name, name, private, days)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName([_host(host)]), critical=False)
    )
    return _signed(draft, private)


def is_self_signed(certificate: bytes, host: str, key: bytes, days: float) -> bool:
    """Whether `self_signed` made the certificate from these, and it lasts that many days more."""
    names = x509.SubjectAlternativeName([_host(host)])
    return _is_issued(certificate, certificate, names, key, days)


def _is_issued(
    certificate: bytes, issuer: bytes, names: x509.SubjectAlternativeName, key: bytes, days: float
) -> bool:
    try:
        leaf = x509.load_pem_x509_certificate(certificate)
        leaf.verify_directly_issued_by(x509.load_pem_x509_certificate(issuer))
        return (
            leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value == names
            and leaf.public_key() == _load(key).public_key()
            and leaf.not_valid_after_utc > datetime.now(UTC) + timedelta(days)
        )
    except _UNUSABLE:
        return False


def _load(key: bytes) -> PrivateKey:
    loaded = serialization.load_pem_private_key(key, None)
    if not isinstance(loaded, PrivateKey):
        raise ValueError("not an elliptic-curve key")
    return loaded


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _names(identity: Identity, hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    uri = x509.UniformResourceIdentifier(str(identity))
    return x509.SubjectAlternativeName([uri, *map(_host, hosts)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _draft(
    subject: x509.Name, issuer: x509.Name, key: PrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + timedelta(days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _signed(draft: x509.CertificateBuilder, key: PrivateKey) -> bytes:
    return draft.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
