"""The rules-compiler's settings."""

from typing import Annotated

from holdshort.contracts.quotas import Limits
from holdshort.rules_compiler.core.quota import DEFAULT_QUOTA
from holdshort.runtime.settings import HttpAddress, ServiceSettings, doc, loopback


class Settings(ServiceSettings, frozen=True, kw_only=True):
    http: HttpAddress = loopback(7074)
    quota_rule_cost: Annotated[Limits, doc("what a namespace's Kuma policies may cost")] = Limits(
        DEFAULT_QUOTA
    )
