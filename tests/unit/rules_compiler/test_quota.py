"""What one namespace's policies may cost."""

import pytest

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.quotas import Limits
from holdshort.contracts.records import Accepted, Acknowledged
from holdshort.rules_compiler.core.compiler import Compiler
from tests.support.documents import document
from tests.support.kuma import MESH, dataplane, kuma, policy, timeout, to_service
from tests.support.user import key_of

LABELLED = {"kind": "MeshService", "labels": {"tier": "web"}}


class Site:
    def __init__(self, limit=None):
        limits = limit and Limits(limit)
        self.compiler = Compiler(AdmissionConfig("east"), Key("gateway", "default", "g"), limits)
        self.said, self.rules, self.revision = {}, {}, 0
        self.now = 0

    def apply(self, *documents):
        for one in documents:
            self.revision += 1
            self.compiler.accept(Key.parse(key_of(one)), Accepted("", self.revision, 1, 0, one))
        self.settle()

    def delete(self, one):
        self.revision += 1
        self.compiler.delete(Key.parse(key_of(one)), self.revision)
        self.settle()

    def settle(self):
        plan = self.compiler.plan(self.now)
        self.rules = {k: v for k, v in (self.rules | plan.rules).items() if k not in plan.obsolete}
        self.said |= self.compiler.readiness([Acknowledged(self.revision)])

    def verdict(self, one):
        return self.said[Key.parse(key_of(one))]

    def is_refused(self, one):
        return self.verdict(one).reason == "QuotaExceeded"


def services(count, namespace="evil", name="s", **metadata):
    spec = {"ports": [{"port": 80}]}
    made = [
        document("v1", "Service", f"{name}{n}", namespace, {"tier": "web"}, spec=spec)
        for n in range(count)
    ]
    for one in made:
        one["metadata"] |= metadata
    return made


def gateways(count):
    return [
        document("gateway.networking.k8s.io/v1", "Gateway", f"g{n}", "evil") for n in range(count)
    ]


def picking(name):
    return {"kind": "Dataplane", "name": name}


def many_items(selects=None, count=1000, target=None):
    to = [{"targetRef": target or to_service(f"s{n}"), "default": {}} for n in range(count)]
    return kuma("MeshTimeout", "many", "evil", to=to, **({"targetRef": selects} if selects else {}))


HEADERS = [{"name": f"h{n}", "value": "v" * 200} for n in range(60)]
LARGE = policy(
    "MeshRetry", "large", "evil", LABELLED, {"http": {"retriableRequestHeaders": HEADERS}}
)
HOSTILE = {
    "a class for each Gateway": [
        *gateways(60),
        *(timeout(f"p{n}", "evil", MESH, "1s", selects=picking(f"g{n}")) for n in range(60)),
    ],
    "a large conf for many Services": [*services(500), LARGE],
    "many items that each select many Services": [*services(500), many_items(None, 50, LABELLED)],
    "many items for the whole mesh": [many_items(None, 3000, MESH)],
    "many selectors that each try many proxies": [
        *(dataplane(f"d{n}", "evil") for n in range(200)),
        *(
            timeout(
                f"p{n}", "evil", MESH, "1s", selects={"kind": "MeshSubset", "tags": {f"t{n}": "*"}}
            )
            for n in range(200)
        ),
    ],
    "an order that is found pair by pair": [
        timeout("bare", "evil", MESH, "1s", selects={"kind": "Dataplane"}),
        many_items(picking("g0")),
    ],
}


@pytest.mark.parametrize("documents", HOSTILE.values(), ids=HOSTILE)
def test_what_multiplies_the_work_is_refused_and_costs_no_other_namespace(documents):
    site, ours = Site(), timeout("t", "shop", to_service("s0"), "1s")
    site.apply(*documents, *services(1, "shop"), ours)
    assert site.is_refused(documents[-1])
    assert site.verdict(ours).state == "ok"


def test_a_policy_for_each_of_ten_thousand_services_fits():
    site = Site()
    site.apply(*gateways(1), items := many_items(count=10_000))
    assert not site.is_refused(items)


def test_only_its_own_services_put_a_policy_out_of_effect_and_it_returns_with_room():
    site, ours = Site(limit=570), timeout("t", "evil", LABELLED, "1s")
    site.apply(*gateways(1), ours, *services(50, "shop"), *services(5))
    assert (site.verdict(ours).state, len(site.rules)) == ("ok", 55)

    site.apply(*(extra := services(20, name="more")))
    assert site.verdict(ours).state == "error"
    assert "the quota rule-cost of evil is 570" in site.verdict(ours).message
    assert not site.rules

    for one in extra:
        site.delete(one)
    assert (site.verdict(ours).state, len(site.rules)) == ("ok", 55)


def test_a_refused_policy_can_be_corrected_or_deleted():
    site, small = Site(), timeout("many", "evil", to_service("s0"), "1s")
    site.apply(*services(1), many_items(None, 3000, MESH))
    site.apply(small)
    assert site.verdict(small).active_revision == site.revision
    site.apply(many_items(None, 3000, MESH))
    assert site.is_refused(small)
    site.delete(small)
    assert site.verdict(small) is None
    assert not list(site.compiler.quota.uses())


def test_the_operators_policies_have_no_quota():
    site = Site(limit=1)
    site.apply(*(own := [timeout("t", where, MESH, "1s") for where in (None, "kuma-system")]))
    assert not any(map(site.is_refused, own))


def test_only_a_few_services_share_an_identity():
    site = Site()
    site.apply(*services(100, annotations={"kuma.io/display-name": "web"}))
    index = site.compiler.index
    assert max(len(index.find(one.identity)) for one in index.destinations.members.values()) == 16


def test_a_namespace_that_keeps_rewriting_its_rules_waits_alone_with_its_last_revision():
    def timeouts():
        return {str(conf.confs["MeshTimeout"]["http"]) for conf in site.rules.values()}

    site, edits = Site(limit=1000), [timeout("t", "evil", LABELLED, f"{n}s") for n in range(1, 6)]
    site.apply(*gateways(1), *services(400))
    for edit in edits:
        site.apply(edit)
    said = site.verdict(edits[-1])
    assert (said.state, said.reason, said.active_revision) == (
        "warn",
        "Throttled",
        said.revision - 2,
    )
    assert timeouts() == {"{'requestTimeout': '3s'}"}

    site.apply(*services(1, "shop"), ours := timeout("t", "shop", to_service("s0"), "3s"))
    assert site.verdict(ours).state == "ok"
    site.now = site.compiler.throttle.next_release
    site.settle()
    assert (site.verdict(edits[-1]).state, site.verdict(edits[-1]).active_revision) == (
        "ok",
        said.revision,
    )
    assert "{'requestTimeout': '5s'}" in timeouts()
