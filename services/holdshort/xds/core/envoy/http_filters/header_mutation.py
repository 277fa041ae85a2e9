"""The header_mutation filter, for request headers that are changed before an access check.

A route's own changes are made as the request is forwarded, which is after the check.
"""

from holdshort.xds.core import ir
from holdshort.xds.core.envoy import headers, protos
from holdshort.xds.core.envoy.protos import Fields

_NAME = "envoy.filters.http.header_mutation"
_PACKAGE = "extensions.filters.http.header_mutation.v3"


def on_listener() -> list[Fields]:
    return [protos.extension(_NAME, f"{_PACKAGE}.HeaderMutation", {})]


def on_route(rule: ir.Rule) -> Fields:
    changes = headers.encode(rule.early_filters)
    mutations = [
        *({"remove": name} for name in changes.get("request_headers_to_remove", ())),
        *({"append": header} for header in changes.get("request_headers_to_add", ())),
    ]
    if not mutations:
        return {}
    fields = {"mutations": {"request_mutations": mutations}}
    return {_NAME: protos.packed(f"{_PACKAGE}.HeaderMutationPerRoute", fields)}
