"""The files that each Secret of an installation on Kubernetes should hold."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from holdshort.cli.credentials.installation import (
    ACCOUNTS,
    ADMIN,
    AGGREGATOR,
    AUTHORITY_KEY,
    EVERY_SERVICE,
    STORE_KEY,
    TOKEN,
    Installation,
    new_store_key,
    new_token,
    proxy_of,
)
from holdshort.contracts.components import SourceComponent
from holdshort.contracts.identities import Identity
from holdshort.contracts.keys import Key
from holdshort.runtime.authority import BUS, Authority, new_key
from holdshort.runtime.credentials import AUTHORITY, CERTIFICATE, KEY
from holdshort.runtime.errors import StartupError

Files = dict[str, bytes]

ROOT = "authority"  # it holds all that cannot be made again
DEFAULT_PROXY = "default-gateway"  # whichever Gateway that is, so that the manifests can name it


@dataclass(frozen=True)
class Issuing:
    installation: Installation
    gateway: Key
    users: Collection[Identity]
    days: int

    def secrets(self, held: Mapping[str, Files]) -> dict[str, Files]:
        """By name, the authority first. A certificate stays until a third of its life is left."""
        if held and ROOT not in held:
            raise StartupError(
                f"the Secret {ROOT} is gone, and the store's key with it; put it back from a backup"
            )
        root = held[ROOT] if held else _new_root()
        services = (one for one in EVERY_SERVICE if one.name != SourceComponent.DOCKER)
        holders = {one.label: one for one in (BUS, *services, ADMIN, *self.users)}
        holders[DEFAULT_PROXY] = proxy_of(self.gateway)
        try:
            authority = Authority(root[AUTHORITY], root[AUTHORITY_KEY])
            wanted = {
                name: self._files(authority, identity, held.get(name, {}))
                for name, identity in holders.items()
            }
            wanted[BUS.label][STORE_KEY] = root[STORE_KEY]
        except (KeyError, ValueError) as error:
            raise StartupError(f"the Secret {ROOT} is damaged: {error}") from None
        wanted[BUS.label][ACCOUNTS] = self.installation.accounts(holders.values())
        wanted[AGGREGATOR.label][TOKEN] = held.get(AGGREGATOR.label, {}).get(TOKEN) or new_token()
        return {ROOT: root} | wanted

    def _files(self, authority: Authority, identity: Identity, held: Files) -> Files:
        hosts = self.installation.hosts(identity)
        certificate, key = held.get(CERTIFICATE, b""), held.get(KEY, b"")
        if not authority.has_certified(certificate, identity, key, self.days / 3, hosts):
            key = new_key()
            certificate = authority.certify(identity, key, self.days, hosts)
        return {AUTHORITY: authority.certificate, CERTIFICATE: certificate, KEY: key}


def _new_root() -> Files:
    made = Authority.create()
    return {AUTHORITY: made.certificate, AUTHORITY_KEY: made.key, STORE_KEY: new_store_key()}
