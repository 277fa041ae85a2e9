"""The settings of intake."""

from typing import Annotated

from holdshort.contracts.quotas import Limits, Quota
from holdshort.contracts.routes.cost import DEFAULT_QUOTA
from holdshort.runtime.settings import HttpAddress, ServiceSettings, doc, loopback


class Settings(ServiceSettings, frozen=True, kw_only=True):
    http: HttpAddress = loopback(7071)
    batch_seconds: Annotated[float, doc("how long a batch may wait for its commit", gt=0)] = 60
    notice_seconds: Annotated[
        float,
        doc("how long a malformed subject, a failed batch or a refused user is reported", gt=0),
    ] = 600
    quota_stored_mib: Annotated[Limits, doc("what a namespace may store, as 64,shop=256")] = Limits(
        64
    )
    quota_resources: Annotated[Limits, doc("the resources that a namespace may have")] = Limits(
        50_000
    )
    quota_route_cost: Annotated[Limits, doc("what a namespace's routes may cost")] = Limits(
        DEFAULT_QUOTA
    )

    @property
    def quotas(self) -> dict[Quota, Limits]:
        return {
            Quota.STORED_MIB: self.quota_stored_mib,
            Quota.RESOURCES: self.quota_resources,
            Quota.ROUTE_COST: self.quota_route_cost,
        }
