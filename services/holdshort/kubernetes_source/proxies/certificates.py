"""Issues and renews the certificate with which a Gateway's proxies reach xds and the loaders."""

import base64
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from holdshort.contracts.identities import Identity, Role
from holdshort.contracts.keys import Key
from holdshort.kube.objects import Object, dig
from holdshort.runtime.authority import Authority, new_key
from holdshort.runtime.credentials import AUTHORITY, CERTIFICATE, KEY
from holdshort.runtime.errors import StartupError

_DAYS = 90
# More than half of its life, so that a pod which misses one renewal lasts until the next.
_RENEW_BEFORE = timedelta(days=60)
_UNUSABLE = (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.ExtensionNotFound)


class Issuer:
    def __init__(self, folder: Path) -> None:
        """Raises StartupError unless the folder has an authority that can sign."""
        try:
            parts = ((folder / name).read_bytes() for name in (AUTHORITY, "ca.key"))
            self._authority = Authority(*parts)
            trial = Identity(Role.GATEWAY, "trial")
            self._verify(trial, self._issue(trial))
        except OSError as error:
            message = f"--authority: cannot read {error.filename}: {error.strerror}"
            raise StartupError(message) from error
        except _UNUSABLE as error:
            message = f"--authority: {folder} has no authority from `holdshort credentials init`"
            raise StartupError(message) from error

    def files(self, gateway: Key, secret: Object | None) -> dict[str, bytes]:
        """Those of the Secret while they are good and not due for renewal, or else new ones."""
        identity = Identity(Role.GATEWAY, f"{gateway.namespace}.{gateway.name}")
        files = {
            name: base64.b64decode(dig(secret, "data", name) or "") for name in (CERTIFICATE, KEY)
        }
        try:
            self._verify(identity, files)
        except _UNUSABLE:
            files = self._issue(identity)
        return files | {AUTHORITY: self._authority.certificate}

    def _issue(self, identity: Identity) -> dict[str, bytes]:
        key = new_key()
        return {CERTIFICATE: self._authority.certify(identity, key, _DAYS, ()), KEY: key}

    def _verify(self, identity: Identity, files: dict[str, bytes]) -> None:
        leaf = x509.load_pem_x509_certificate(files[CERTIFICATE])
        leaf.verify_directly_issued_by(x509.load_pem_x509_certificate(self._authority.certificate))
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if Identity.among(names.get_values_for_type(x509.UniformResourceIdentifier)) != identity:
            raise ValueError("it is another's")
        if load_pem_private_key(files[KEY], None).public_key() != leaf.public_key():
            raise ValueError("it is for another key")
        if leaf.not_valid_after_utc - _RENEW_BEFORE < datetime.now(UTC):
            raise ValueError("it is due for renewal")
