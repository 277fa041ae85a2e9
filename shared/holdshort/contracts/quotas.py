"""Quotas: what one namespace may use, and the answer on `query.quotas`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from msgspec import Struct

_ITEM = re.compile(r"(?:([-a-z0-9_]{1,63})=)?([0-9]{1,15})")


class Quota(StrEnum):
    """Each is also the name of its setting, after `--quota-`."""

    STORED_MIB = "stored-mib"
    RESOURCES = "resources"
    ROUTE_COST = "route-cost"
    POLICY_MIB = "policy-mib"
    RULE_COST = "rule-cost"
    BINDING_MIB = "binding-mib"


@dataclass(frozen=True)
class Limits:
    """A setting with a number for each namespace, written as `64,shop=256`."""

    default: int
    named: Mapping[str, int] = field(default_factory=dict)

    def of(self, namespace: str) -> int:
        return self.named.get(namespace, self.default)

    def changed_by(self, text: str) -> Self:
        """Raises ValueError."""
        numbers: dict[str, int] = {}
        for item in filter(None, map(str.strip, text.split(","))):
            if not (found := _ITEM.fullmatch(item)):
                raise ValueError(f"expected a whole NUMBER or NAMESPACE=NUMBER, and found {item!r}")
            if (namespace := found[1] or "") in numbers:
                raise ValueError(f"gives {namespace or 'the default'} twice")
            numbers[namespace] = int(found[2])
        return type(self)(numbers.pop("", self.default), numbers)

    def __str__(self) -> str:
        return ",".join([str(self.default), *(f"{n}={v}" for n, v in self.named.items())])


class QuotaUse(Struct, frozen=True):
    namespace: str
    quota: Quota
    used: float
    limit: int


class Quotas(Struct, frozen=True):
    """A component's answer: the quotas that it enforces."""

    quotas: tuple[QuotaUse, ...]


def uses(
    quota: Quota, limits: Limits, used: Mapping[str, float], namespace: str | None
) -> Iterator[QuotaUse]:
    """Of one namespace, or of each that uses some or has a limit of its own."""
    using = (name for name, amount in used.items() if amount)
    for name in [namespace] if namespace else {*using, *limits.named}:
        yield QuotaUse(name, quota, round(used.get(name, 0), 3), limits.of(name))


def exceeded(quota: Quota, namespace: str, needed: float, used: float, limit: int) -> str:
    """The message of a refusal."""
    return (
        f"the quota {quota} of {namespace} is {limit:,}, {_number(used)} is in use, and this needs "
        f"{_number(needed)} more; delete or shrink something, or raise --quota-{quota}"
    )


def _number(amount: float) -> str:
    return f"{amount:,.0f}" if amount == int(amount) else f"{amount:,.3f}"
