"""The webhook's self-signed certificate, which its replicas share through a Secret."""

import base64
import hashlib
from typing import NamedTuple, Self

from holdshort.kube.objects import Object, dig
from holdshort.runtime import authority
from holdshort.runtime.credentials import CERTIFICATE, KEY

_DAYS = 365
_RENEW_DAYS_BEFORE = 120


class KeyPair(NamedTuple):
    certificate: bytes
    key: bytes

    @classmethod
    def create(cls, host: str) -> Self:
        key = authority.new_key()
        return cls(authority.self_signed(host, key, _DAYS), key)

    @classmethod
    def of(cls, secret: Object | None) -> Self:
        return cls(*(base64.b64decode(dig(secret, "data", n) or "") for n in (CERTIFICATE, KEY)))

    @property
    def secret_data(self) -> Object:
        names = CERTIFICATE, KEY
        return {n: base64.b64encode(part).decode() for n, part in zip(names, self, strict=True)}

    @property
    def token(self) -> str:
        """The webhook's path. An API server shows no certificate, so this is how it is known."""
        return hashlib.sha256(self.key).hexdigest()[:32]

    def is_valid(self, host: str) -> bool:
        return authority.is_self_signed(self.certificate, host, self.key, 0)

    def is_due(self, host: str) -> bool:
        return not authority.is_self_signed(self.certificate, host, self.key, _RENEW_DAYS_BEFORE)
