"""The memory budget that all OPA processes share."""

import math

from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.core.failures import MIB, BundleError


class Budget:
    def __init__(self, total: int) -> None:
        self.total = total
        self.taken = 0

    def take(self, amount: int) -> None:
        if self.taken + amount > self.total:
            needed, taken, total = (math.ceil(n / MIB) for n in (amount, self.taken, self.total))
            raise BundleError(
                Reason.OVER_BUDGET,
                f"the bundle needs about {needed} MiB, and {taken} of {total} MiB are taken; "
                "shrink it, or raise --memory-budget-mib",
            )
        self.taken += amount

    def release(self, amount: int) -> None:
        self.taken -= amount
