"""ReferenceGrants, indexed so that neither a check nor a change depends on how many there are."""

from collections import Counter
from typing import NamedTuple

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import KINDS
from holdshort.contracts.kinds.gateway_api.gateway import ReferenceGrant


class Permission(NamedTuple):
    source: tuple[str, str, str]  # group, kind and namespace
    target: tuple[str, str, str]
    name: str | None  # None for any


def sufficient(referrer: Key, key: Key) -> tuple[Permission, Permission]:
    """The permissions of which either lets one resource refer to another."""
    source, target = (
        (KINDS[k.kind].group, KINDS[k.kind].name, k.namespace) for k in (referrer, key)
    )
    return Permission(source, target, None), Permission(source, target, key.name)


class Grants:
    def __init__(self) -> None:
        self._of_grant: dict[Key, frozenset[Permission]] = {}
        self._counts: Counter[Permission] = Counter()

    def permits(self, referrer: Key, key: Key) -> bool:
        is_local = key.namespace == referrer.namespace
        return is_local or any(one in self._counts for one in sufficient(referrer, key))

    def set(self, key: Key, grant: ReferenceGrant | None) -> list[Permission]:
        """Returns the permissions that have begun or ended."""
        before, after = self._of_grant.pop(key, frozenset()), frozenset[Permission]()
        if grant:
            after = self._of_grant[key] = frozenset(
                Permission(
                    (f.group, f.kind, f.namespace), (to.group, to.kind, key.namespace), to.name
                )
                for f in grant.spec.from_
                for to in grant.spec.to
            )
        self._counts.update(after - before)
        self._counts.subtract(before - after)
        ended = [one for one in before - after if not self._counts[one]]
        for one in ended:
            del self._counts[one]
        return ended + [one for one in after - before if self._counts[one] == 1]
