"""mTLS credentials: a folder with a certificate, its key and the CA's certificate."""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from holdshort.contracts.identities import Identity
from holdshort.runtime.errors import StartupError

# The names that Kubernetes and cert-manager use in a TLS Secret.
AUTHORITY, CERTIFICATE, KEY = "ca.crt", "tls.crt", "tls.key"


@dataclass(frozen=True)
class Credentials:
    folder: Path
    identity: Identity

    @classmethod
    def read(cls, folder: Path) -> Self:
        from cryptography import x509  # slow to import, and needed only for mTLS

        path = folder / CERTIFICATE
        try:
            extensions = x509.load_pem_x509_certificate(path.read_bytes()).extensions
            names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            identity = Identity.among(names.get_values_for_type(x509.UniformResourceIdentifier))
        except OSError as error:
            raise StartupError(f"cannot read {path}: {error.strerror}") from error
        except (ValueError, x509.ExtensionNotFound):
            identity = None
        if identity is None:
            raise StartupError(f"{path} is not a certificate from `holdshort credentials`")
        return cls(folder, identity)

    def for_client(self) -> ssl.SSLContext:
        return self._context(ssl.PROTOCOL_TLS_CLIENT)

    def for_server(self) -> ssl.SSLContext:
        """The context rejects a client that has no certificate from the same CA."""
        return self._context(ssl.PROTOCOL_TLS_SERVER)

    def _context(self, protocol: int) -> ssl.SSLContext:
        context = ssl.SSLContext(protocol)
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(self.folder / AUTHORITY)
            context.load_cert_chain(self.folder / CERTIFICATE, self.folder / KEY, password="")
        except OSError as error:
            raise StartupError(
                f"cannot use {AUTHORITY}, {CERTIFICATE} and {KEY} in {self.folder}: "
                f"{error.strerror}"
            ) from error
        return context
