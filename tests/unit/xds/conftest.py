import json

import pytest
from msgspec import Raw

from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.contracts.kinds.catalog import lower
from holdshort.contracts.kinds.gateway_api.gateway import implied_gateway
from holdshort.contracts.records import Accepted, ServingBundle
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.rollout.changes import Changes
from holdshort.xds.core.rollout.planner import Planner
from tests.support.documents import route, rule

GATEWAY = Key("gateway", "default", "gateway")


class Site:
    """A planner without a proxy. In the namespace `shop`, only the bundle `up` serves."""

    def __init__(self):
        self.planner = Planner(Inputs(GATEWAY, implied_gateway(GATEWAY, 80)), "127.0.0.1")
        self.changes, self.config = Changes(self.planner), self.planner.gateway(GATEWAY)
        self.config.reconcile_listeners()
        self._revision, self._created = 0, {}
        loader = ReportKey(Instance("loader", "a"), Key("policybundle", "shop", "up"))
        self.changes.bundle(loader, ServingBundle(1, "192.0.2.9", 7081))

    def record(self, name, *rules, namespace="shop", backend=None, **spec):
        """A rule is its matches and its bundle. It redirects, unless it is given a backend."""
        refs = [backend] if backend else []
        made = [rule(bundle=bundle, matches=matches, backendRefs=refs) for matches, bundle in rules]
        for one in () if backend else made:
            one.setdefault("filters", []).append({"type": "RequestRedirect", "requestRedirect": {}})
        document = lower(
            "HTTPRoute", Raw(json.dumps(route(name, *made, namespace=namespace, **spec)))
        )
        self._revision += 1
        created = self._created.setdefault(document.key, self._revision)
        return document.key, Accepted("HTTPRoute", self._revision, created, 0, document)

    def put(self, *arguments, **options):
        key, record = self.record(*arguments, **options)
        self.changes.route(key, record)
        return key

    def reconcile(self):
        list(self.planner.reconcile(self.changes.routes))
        self.changes.routes.clear()
        list(self.config.stage())


@pytest.fixture
def site():
    return Site()
