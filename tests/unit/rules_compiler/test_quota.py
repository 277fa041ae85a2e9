"""What one namespace's policies may cost."""

import random

import msgspec
import pytest

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.quotas import Limits
from holdshort.contracts.records import Accepted, Acknowledged
from holdshort.contracts.streams import RULES_BYTES
from holdshort.contracts.tables import RulesKey
from holdshort.rules_compiler.core.compiler import Compiler
from holdshort.rules_compiler.core.quota import DEFAULT_QUOTA
from tests.bench.rules import mesh
from tests.support.documents import document
from tests.support.kuma import MESH, dataplane, kuma, policy, timeout, to_service
from tests.support.user import key_of

LABELLED = {"kind": "MeshService", "labels": {"tier": "web"}}


class Site:
    def __init__(self, limit=None, room=RULES_BYTES):
        self.settings = limit, room
        self.compiler = Compiler(
            AdmissionConfig("east"), Key("gateway", "default", "g"), limit and Limits(limit), room
        )
        self.said, self.rules, self.classes, self.records = {}, {}, {}, {}
        self.revision = self.now = 0

    def apply(self, *documents):
        for one in documents:
            self.revision += 1
            earlier = self.records.pop(key := Key.parse(key_of(one)), None)
            created = earlier.created if earlier else self.revision
            self.records[key] = Accepted("", self.revision, created, 0, one)
            self.compiler.accept(key, self.records[key])
        self.settle()

    def delete(self, one):
        self.revision += 1
        del self.records[key := Key.parse(key_of(one))]
        self.compiler.delete(key, self.revision)
        self.settle()

    def restarted(self):
        site = Site(*self.settings)
        site.records, site.revision = dict(self.records), self.revision
        for key, record in self.records.items():
            site.compiler.accept(key, record)
        site.settle()
        return site

    @property
    def stored_bytes(self):
        return sum(128 + len(str(k)) + len(msgspec.json.encode(v)) for k, v in self.rules.items())

    def settle(self):
        plan = self.compiler.plan(self.now)
        self.rules = {k: v for k, v in (self.rules | plan.rules).items() if k not in plan.obsolete}
        self.classes |= plan.classes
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


def gateways(count, namespace="evil"):
    return [
        document("gateway.networking.k8s.io/v1", "Gateway", f"g{n}", namespace)
        for n in range(count)
    ]


def picking(name):
    return {"kind": "Dataplane", "name": name}


def classes(count, namespace="evil"):
    """Gateways with a policy each."""
    own = [timeout(f"p{n}", namespace, MESH, "1s", selects=picking(f"g{n}")) for n in range(count)]
    return [*gateways(count, namespace), *own]


def producer(name, count, request="1s", namespace="evil"):
    """It costs 50, and 1 for each Service."""
    conf = {"http": {"requestTimeout": request}}
    to = [{"targetRef": to_service(f"s{n}"), "default": conf} for n in range(count)]
    return kuma("MeshTimeout", name, namespace, to=to)


def many_items(selects=None, count=1000, target=None):
    to = [{"targetRef": target or to_service(f"s{n}"), "default": {}} for n in range(count)]
    return kuma("MeshTimeout", "many", "evil", to=to, **({"targetRef": selects} if selects else {}))


HEADERS = [{"name": f"h{n}", "value": "v" * 200} for n in range(60)]
LARGE = policy(
    "MeshRetry", "large", "evil", LABELLED, {"http": {"retriableRequestHeaders": HEADERS}}
)
HOSTILE = {
    "a class for each Gateway": classes(60),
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
    site, ours = Site(limit=4000), timeout("t", "shop", to_service("s0"), "1s")
    site.apply(*documents, *services(1, "shop"), ours)
    assert site.is_refused(documents[-1])
    assert site.verdict(ours).state == "ok"


def test_a_large_conf_for_many_services_and_gateways_does_not_fit_the_default():
    site = Site()
    site.apply(*services(500), *classes(40), LARGE)
    assert site.is_refused(LARGE)
    assert len(site.rules) == 40


def test_an_ordinary_installation_fits_many_times():
    site = Site()
    site.apply(*classes(50, "edge"), *mesh.services(200), *mesh.proxies(200, 5))
    site.apply(*mesh.policies(200, 200, 400))
    assert not any(said and said.reason == "QuotaExceeded" for said in site.said.values())
    assert max(use.used for use in site.compiler.quota.uses(None)) < DEFAULT_QUOTA / 8
    assert site.stored_bytes < RULES_BYTES / 8


def test_an_edit_that_does_not_fit_leaves_the_working_revision_until_there_is_room():
    site, other = Site(limit=200), producer("other", 100)
    site.apply(*services(100), other, producer("a", 10))
    rules, working = site.rules, site.revision
    site.apply(edit := producer("a", 100, "2s"))
    said = site.verdict(edit)
    assert (said.state, said.reason) == ("warn", "QuotaExceeded")
    assert (said.revision, said.active_revision) == (working + 1, working)
    assert site.rules == rules
    assert site.restarted().verdict(edit).state == "error"

    site.delete(other)
    assert (site.verdict(edit).state, site.verdict(edit).active_revision) == ("ok", working + 1)


def test_a_restart_leaves_the_same_policies_in_effect():
    site = Site(limit=120)
    site.apply(*services(60), producer("a", 60), newer := producer("b", 60, "9s"))
    site.apply(producer("a", 60, "6s"))
    assert site.is_refused(newer)
    assert (site.restarted().said, site.restarted().rules) == (site.said, site.rules)


def test_what_is_in_effect_follows_from_the_documents_unless_an_edit_waits():
    site, chance, compared = Site(limit=400), random.Random(0), 0
    members = [*services(20), *gateways(3)]
    for _ in range(300):
        site.now += 600
        name, selects = f"p{chance.randrange(8)}", picking(f"g{chance.randrange(3)}")
        made = chance.choice(members), producer(name, chance.randrange(1, 150))
        one = chance.choice([*made, timeout(name, "evil", LABELLED, "2s", selects=selects)])
        is_deleted = Key.parse(key_of(one)) in site.records and chance.random() < 0.5
        (site.delete if is_deleted else site.apply)(one)
        refused = [said for said in site.said.values() if said and said.reason == "QuotaExceeded"]
        if all(said.state == "error" for said in refused):
            fresh = site.restarted()
            assert fresh.compiler.index.policies.keys() == site.compiler.index.policies.keys()
            assert fresh.rules == site.rules
            compared += bool(refused)
    assert compared > 50


def test_namespaces_within_their_quotas_leave_room_for_a_small_one():
    site = Site(room=200_000)
    for n in range(10):
        site.apply(*services(300, f"n{n}"), last := producer("p", 300, namespace=f"n{n}"))
        assert site.stored_bytes < 200_000
    assert "nearly fill their store" in site.verdict(last).message
    site.apply(*services(1, "shop"), ours := producer("p", 1, namespace="shop"))
    assert site.verdict(ours).state == "ok"
    assert site.restarted().stored_bytes < 200_000

    for n in range(9):
        site.delete(producer("p", 1, namespace=f"n{n}"))
    assert site.verdict(last).state == "ok"


@pytest.mark.parametrize("classes_last", [True, False])
def test_of_two_namespaces_whose_records_multiply_the_later_yields(classes_last):
    site, ours = Site(room=200_000), policy("MeshRetry", "p", "shop", to_service("s0"), {})
    ours["spec"]["to"] = [
        {"targetRef": to_service(f"s{n}"), "default": {"http": {"numRetries": 3}}}
        for n in range(100)
    ]
    steps = [classes(40), [*services(100, "shop"), ours]]
    first, last = reversed(steps) if classes_last else steps
    site.apply(*first)
    site.apply(*last)
    assert (site.verdict(first[-1]).state, site.is_refused(last[-1])) == ("ok", True)
    assert site.stored_bytes < 200_000


def test_an_edit_that_does_not_fit_the_store_leaves_the_working_revision():
    site = Site(room=50_000)
    site.apply(*services(300), producer("p", 10))
    rules = site.rules
    site.apply(edit := producer("p", 300, "2s"))
    said = site.verdict(edit)
    assert (said.state, said.active_revision, site.rules) == ("warn", said.revision - 1, rules)


def test_a_throttled_namespaces_proxies_get_the_operators_rules():
    site, sidecar = Site(limit=100), Key("dataplane", "evil", "d")
    site.apply(*services(40), timeout("all", "kuma-system", MESH, "9s"))
    for n in range(1, 6):
        site.apply(edit := producer("p", 40, f"{n}s"))
    assert site.verdict(edit).reason == "Throttled"
    site.compiler.set_connected(sidecar, True)
    site.apply(*gateways(1), dataplane("d", "evil"))
    for proxy in (Key("gateway", "evil", "g0"), sidecar):
        rules = site.rules[RulesKey(site.classes[proxy].name, "_", Key("mesh", "_", "default"))]
        assert rules.confs["MeshTimeout"]["http"] == {"requestTimeout": "9s"}


def test_a_policy_for_each_of_ten_thousand_services_fits():
    site = Site()
    site.apply(*gateways(1), items := many_items(count=10_000))
    assert not site.is_refused(items)


def test_only_its_own_services_put_a_policy_out_of_effect_and_it_returns_with_room():
    site, ours = Site(limit=70), timeout("t", "evil", LABELLED, "1s")
    site.apply(*gateways(1), ours, *services(50, "shop"), *services(5))
    assert (site.verdict(ours).state, len(site.rules)) == ("ok", 55)

    site.apply(*(extra := services(20, name="more")))
    assert site.verdict(ours).state == "error"
    assert "the quota rule-cost of evil is 70" in site.verdict(ours).message
    assert not site.rules

    for one in extra:
        site.delete(one)
    assert (site.verdict(ours).state, len(site.rules)) == ("ok", 55)


def test_a_refused_policy_can_be_corrected_or_deleted():
    site, small = Site(limit=4000), timeout("many", "evil", to_service("s0"), "1s")
    site.apply(*services(1), many_items(None, 3000, MESH))
    site.apply(small)
    assert site.verdict(small).active_revision == site.revision
    site.apply(many_items(None, 3000, MESH))
    assert site.is_refused(small)
    site.delete(small)
    assert site.verdict(small) is None
    assert not list(site.compiler.quota.uses(None))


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
