"""A bundle's source, which is its desired state, and the record of its cached copy."""

import hashlib
import math
from collections.abc import Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from holdshort.contracts import durations
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.bundle import PolicyBundle, PolicyBundleSpec
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.contracts.records import Accepted
from holdshort.loader.core.failures import BundleError

SecretValues = Mapping[str, bytes]

_CREDENTIAL_KEYS = ("token", "username", "tls.crt", "ca.crt")


def fingerprint(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()


class BundleSource(Struct, frozen=True):
    """`revision` and `created` are 0 for a bundle that only the URL template implies."""

    spec: PolicyBundleSpec
    revision: int = 0
    created: int = 0
    credentials_from: Key | None = None
    signing_key_from: Key | None = None
    secrets: dict[Key, SecretValues] = {}  # those of the two above that exist

    @classmethod
    def of(cls, key: Key, record: Accepted[PolicyBundle]) -> "BundleSource":
        spec = record.document.spec
        references = spec.secret_ref, spec.verification and spec.verification.secret_ref
        credentials, signing_key = (
            SECRET.key(key.namespace, each.name) if each else None for each in references
        )
        return cls(spec, record.revision, record.created, credentials, signing_key)

    @property
    def secret_keys(self) -> frozenset[Key]:
        return frozenset(key for key in (self.credentials_from, self.signing_key_from) if key)

    @property
    def recipe(self) -> str:
        """A fingerprint that is equal for two sources if they yield the same bundle."""
        spec = self.spec
        key = self.secrets.get(self.signing_key_from, {}) if self.signing_key_from else {}
        place = spec.url, spec.path, spec.files, spec.secret_ref
        return fingerprint(
            place, spec.decision, spec.rego_version, spec.verification, key.get("key")
        )

    @property
    def max_staleness(self) -> float:
        return durations.seconds(self.spec.max_staleness) if self.spec.max_staleness else math.inf

    @property
    def poll_seconds(self) -> float:
        return self._often_enough(self.spec.poll_interval)

    @property
    def long_poll_seconds(self) -> int:
        timeout = self.spec.long_poll_timeout
        return int(self._often_enough(timeout)) if timeout else 0

    def credentials(self) -> SecretValues:
        return self._secret(self.credentials_from, _CREDENTIAL_KEYS)

    def signing_key(self) -> bytes | None:
        return self._secret(self.signing_key_from, ("key",)).get("key")

    def _often_enough(self, interval: str) -> float:
        """A source that works must be asked well before its copy counts as stale."""
        return min(durations.seconds(interval), self.max_staleness / 3)

    def _secret(self, key: Key | None, any_of: tuple[str, ...]) -> SecretValues:
        if key is None:
            return {}
        if key not in self.secrets:
            raise BundleError(Reason.SECRET_UNUSABLE, f"apply the Secret {key.path}: it is missing")
        if not any(self.secrets[key].get(name) for name in any_of):
            message = f"the Secret {key.path} needs a value for {' or '.join(any_of)}"
            raise BundleError(Reason.SECRET_UNUSABLE, message)
        return self.secrets[key]


class Template(Struct, frozen=True):
    """Stands in for the document of a bundle that has none."""

    spec: PolicyBundleSpec
    secret: str

    def source(self, key: Key) -> BundleSource:
        url = (
            (self.spec.url or "").replace("{namespace}", key.namespace).replace("{name}", key.name)
        )
        credentials = SECRET.key(*self.secret.split("/")) if self.secret else None
        return BundleSource(replace(self.spec, url=url), credentials_from=credentials)


class Fetched(Struct, frozen=True):
    """The result of one fetch from a source."""

    changed: bool
    etag: str | None
    long_polls: bool = False


class CachedBundle(Struct, frozen=True):
    """A bundle that has activated, with all that it takes to start it again."""

    digest: str
    etag: str | None
    recipe: str
    revision: int
    created: int
    decision: str
    rego_version: int
    memory: int  # as estimated from its sizes
    admitted: int = 0  # the measured size that the budget reserves by; 0 if not yet measured

    @classmethod
    def of(cls, source: BundleSource, digest: str, etag: str | None, memory: int) -> "CachedBundle":
        origin = source.recipe, source.revision, source.created
        return cls(digest, etag, *origin, source.spec.decision, source.spec.rego_version, memory)

    def may_serve(self, source: BundleSource) -> bool:
        """Whether it is of this source, or of an earlier revision of the same resource."""
        earlier = self.created == source.created and self.revision <= source.revision
        return self.recipe == source.recipe or (earlier and source.created > 0)
