"""Issues and renews the certificate with which a Gateway's proxies reach xds and the loaders."""

import base64
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm

from holdshort.contracts.identities import Identity, Role
from holdshort.contracts.keys import Key
from holdshort.kube.objects import Object, dig
from holdshort.runtime.authority import Authority, new_key
from holdshort.runtime.credentials import AUTHORITY, CERTIFICATE, KEY
from holdshort.runtime.errors import StartupError

_DAYS = 90
# More than half of its life, so that a pod which misses one renewal lasts until the next.
_RENEW_DAYS_BEFORE = 60


class Issuer:
    def __init__(self, folder: Path) -> None:
        """Raises StartupError unless the folder has an authority that can sign."""
        try:
            parts = ((folder / name).read_bytes() for name in (AUTHORITY, "ca.key"))
            self._authority = Authority(*parts)
            trial = Identity(Role.GATEWAY, "trial")
            if not self._is_good(trial, self._issue(trial)):
                raise ValueError("the key is not the certificate's")
        except OSError as error:
            message = f"--authority: cannot read {error.filename}: {error.strerror}"
            raise StartupError(message) from error
        except (ValueError, TypeError, UnsupportedAlgorithm) as error:
            message = f"--authority: {folder} has no authority from `holdshort credentials init`"
            raise StartupError(message) from error

    def files(self, gateway: Key, secret: Object | None) -> dict[str, bytes]:
        """Those of the Secret while they are good and not due for renewal, or else new ones."""
        identity = Identity(Role.GATEWAY, f"{gateway.namespace}.{gateway.name}")
        files = {
            name: base64.b64decode(dig(secret, "data", name) or "") for name in (CERTIFICATE, KEY)
        }
        if not self._is_good(identity, files):
            files = self._issue(identity)
        return files | {AUTHORITY: self._authority.certificate}

    def _issue(self, identity: Identity) -> dict[str, bytes]:
        key = new_key()
        return {CERTIFICATE: self._authority.certify(identity, key, _DAYS, ()), KEY: key}

    def _is_good(self, identity: Identity, files: dict[str, bytes]) -> bool:
        certificate, key = files[CERTIFICATE], files[KEY]
        return self._authority.has_certified(certificate, identity, key, _RENEW_DAYS_BEFORE, ())
