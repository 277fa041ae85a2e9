"""What Kuma's golden files leave out."""

import pytest

from holdshort.contracts import durations
from holdshort.contracts.rules_query import Query, Target
from holdshort.rules_compiler.core.confs import normal_form
from holdshort.rules_compiler.core.queries import answer
from tests.support.documents import service
from tests.support.kuma import MESH, dataplane, kuma, policy, timeout, to_service

CART = dataplane("cart", "front", {"kuma.io/service": "cart", "version": "1"})
WEB = Target(name="web", namespace="shop", port="80")
WEST = {"kuma.io/zone": "west"}


@pytest.fixture
def ask(compiled):
    def ask(*documents, kind="MeshTimeout", proxy="cart.front", site=None, **query):
        index = compiled(CART, service("web"), *documents, **site or {}).index
        return answer(index, Query(kind, proxy, **{"destination": WEB} | query))

    return ask


def limit(found):
    return found.conf and found.conf["http"]["requestTimeout"]


def test_a_shadow_policy_counts_only_in_a_preview(ask):
    shadow = timeout("a", None, MESH, "1s", labels={"kuma.io/effect": "shadow"})
    documents = timeout("b", None, MESH, "2s"), shadow
    assert (limit(ask(*documents)), ask(*documents).matched) == ("2s", ["b"])
    assert limit(ask(*documents, shadow=True)) == "1s"


def test_a_policy_of_another_zone_applies_only_if_it_is_a_producers_or_global(ask):
    assert ask(timeout("t", None, MESH, "1s", labels=WEST)).matched == []
    assert ask(timeout("t", "shop", to_service("web"), "1s", labels=WEST)).matched == ["t.shop"]
    assert ask(timeout("t", None, MESH, "1s", labels={"kuma.io/origin": "global"})).matched == ["t"]


def test_a_name_is_resolved_in_the_policys_own_zone(ask):
    by_name = to_service("web", namespace="shop")
    by_labels = {"kind": "MeshService", "labels": {"kuma.io/display-name": "web"}}
    everywhere = {"kuma.io/origin": "global"}
    assert limit(ask(timeout("t", None, by_name, "1s"))) == "1s"
    assert limit(ask(timeout("t", None, by_name, "1s", labels=everywhere))) is None
    assert limit(ask(timeout("t", "shop", by_name, "1s", labels=WEST))) is None
    assert limit(ask(timeout("t", None, by_labels, "1s", labels=everywhere))) == "1s"


@pytest.mark.parametrize(
    ("selects", "selected"),
    [
        ({"kind": "Mesh", "proxyTypes": ["Gateway"]}, ["gateway.default"]),
        ({"kind": "Mesh", "proxyTypes": ["Sidecar"]}, ["cart.front"]),
        ({"kind": "MeshSubset", "proxyTypes": ["Gateway"], "tags": {"version": "1"}}, []),
        ({"kind": "MeshSubset", "tags": {"version": "*"}}, ["cart.front"]),
        ({"kind": "MeshSubset", "tags": {"colour": "*"}}, []),
        ({"kind": "MeshService", "name": "gateway_default_svc"}, ["gateway.default"]),
        ({"kind": "Dataplane", "labels": {"kuma.io/display-name": "*"}}, []),
        ({"kind": "Dataplane", "labels": {"version": "1"}}, []),
        ({"kind": "Dataplane", "labels": {"absent": ""}}, ["cart.front", "gateway.default"]),
        ({"kind": "Dataplane", "name": "cart", "namespace": "front"}, ["cart.front"]),
    ],
)
def test_which_proxies_a_reference_selects(ask, selects, selected):
    assert (
        ask(timeout("t", None, MESH, "1s", selects=selects), proxy=None, policy="t").proxies
        == selected
    )


def test_roles_follow_from_the_namespace_and_the_items(ask):
    elsewhere = to_service("web", namespace="shop")
    found = ask(
        timeout("a", "kuma-system", elsewhere, "1s"),
        timeout("b", "shop", to_service("web", sectionName="80"), "2s"),
        timeout("c", "front", MESH, "3s", labels={"kuma.io/policy-role": "system"}),
        timeout("d", "back", elsewhere, "4s", labels={"k8s.kuma.io/namespace": "front"}),
    )
    assert found.origins == [("a.kuma-system", 0), ("b.shop", 0), ("c.front", 0)]
    assert found.set_by == {"http.requestTimeout": ["c.front"]}


def test_a_display_name_makes_a_producer_only_by_kuma_3s_rule(ask):
    target = {"kind": "MeshService", "labels": {"kuma.io/display-name": "web"}}
    by_label = timeout("t", "shop", target, "1s")
    assert limit(ask(by_label)) is None
    assert limit(ask(by_label, site={"producers_by_labels": True})) == "1s"


@pytest.mark.parametrize(
    ("target", "applies"),
    [
        (to_service("web", sectionName="80"), True),
        (to_service("web", sectionName="81"), False),
        (to_service("web_shop_svc_80"), True),
        (to_service("web_shop_svc_81"), False),
    ],
)
def test_a_service_without_the_port_is_dropped(ask, target, applies):
    narrow = timeout("t", "shop", target, "1s")
    assert bool(ask(narrow).conf) is applies
    assert ask(narrow, destination=Target(name="web", namespace="shop")).conf is None


def test_meshes_never_meet(ask):
    assert ask({"type": "Mesh", "name": "b"}, timeout("t", None, MESH, "1s", mesh="b")).conf is None


def test_append_lists_are_joined_and_others_replaced(ask):
    def passthrough(name, host):
        conf = {"appendMatch": [{"value": host}], "other": [host], "passthroughMode": None}
        return kuma("MeshPassthrough", name, default=conf)

    documents = passthrough("c", "x"), passthrough("b", "x"), passthrough("a", "y")
    found = ask(*documents, kind="MeshPassthrough", destination=None)
    assert found.conf == {"appendMatch": [{"value": host} for host in "xxy"], "other": ["y"]}
    assert found.set_by == {"appendMatch": ["c", "b", "a"], "other": ["a"]}


def http_route(name, *rules, **item):
    return kuma(
        "MeshHTTPRoute", name, "shop", to=[{"targetRef": to_service("web"), "rules": rules, **item}]
    )


def test_equal_route_matches_collapse_within_a_hostname(ask):
    def rule(header, **default):
        return {
            "matches": [{"headers": [{"name": "a", "value": "1", **header}]}],
            "default": default,
        }

    other = {"matches": [{"method": "GET"}], "default": {}}
    weak = http_route("z", other, rule({}, backendRefs=[{"name": "old"}], filters=[]))
    strong = http_route("a", rule({"type": "Exact"}, backendRefs=[{"name": "new"}]))
    merged = rule({"type": "Exact"}, backendRefs=[{"name": "new", "weight": 1}], filters=[])
    assert ask(weak, strong, kind="MeshHTTPRoute").conf == {"rules": [merged, other]}
    hosted = http_route("h", other, hostnames=["shop.example"])
    assert ask(weak, strong, hosted, kind="MeshHTTPRoute").conf == [
        {"rules": [merged, other]},
        {"hostnames": ["shop.example"], "rules": [other]},
    ]


def test_a_route_inherits_from_the_mesh_and_not_from_its_service(ask):
    documents = (
        http_route("checkout"),
        policy("MeshTimeout", "mesh", None, MESH, {"idleTimeout": "1s"}),
        policy("MeshTimeout", "web", "shop", to_service("web"), {"connectionTimeout": "2s"}),
    )
    own = timeout("own", "shop", {"kind": "MeshHTTPRoute", "name": "checkout"}, "3s")
    route = Target(name="checkout", namespace="shop")
    assert ask(*documents, route=route).conf == {"idleTimeout": "1s", "connectionTimeout": "2s"}
    expected = {"idleTimeout": "1s", "http": {"requestTimeout": "3s"}}
    assert ask(*documents, own, route=route).conf == expected


@pytest.mark.parametrize(
    ("kind", "earlier", "later", "merged"),
    [
        (
            "MeshHealthCheck",
            {"interval": "90s", "http": {"path": "/a", "expectedStatuses": [200]}},
            {"interval": None, "reuseConnection": False, "http": {"expectedStatuses": []}},
            {
                "interval": "1m30s",
                "reuseConnection": False,
                "http": {"path": "/a", "expectedStatuses": []},
            },
        ),
        (
            "MeshLoadBalancingStrategy",
            {"loadBalancer": {"type": "Maglev", "maglev": {"tableSize": 7}}},
            {"loadBalancer": {"type": "Random"}},
            {"loadBalancer": {"type": "Random", "maglev": {"tableSize": 7}}},
        ),
    ],
)
def test_null_deletes_nothing_and_no_default_enters_the_merge(ask, kind, earlier, later, merged):
    documents = policy(kind, "b", None, MESH, earlier), policy(kind, "a", None, MESH, later)
    assert ask(*documents, kind=kind).conf == merged


def test_references_that_outrank_each_other_in_a_circle_are_ordered_from_their_names(ask):
    picks = {
        "a": {"labels": {"kuma.io/display-name": "cart"}},
        "b": {},
        "c": {"name": "cart", "namespace": "front"},
    }
    documents = [
        timeout(name, None, MESH, "1s", selects={"kind": "Dataplane", **pick})
        for name, pick in picks.items()
    ]
    assert ask(*documents).matched == ask(*reversed(documents)).matched == ["b", "a", "c"]


def test_an_unknown_destination_or_port_falls_back_and_says_so(ask):
    documents = timeout("mesh", None, MESH, "1s"), timeout("web", "shop", to_service("web"), "2s")
    unknown = ask(*documents, destination=Target(name="wbe", namespace="shop"))
    assert (limit(unknown), "no such MeshService" in unknown.note) == ("1s", True)
    no_port = ask(*documents, destination=Target(name="web", namespace="shop", port=81))
    assert (limit(no_port), "its ports are 80" in no_port.note) == ("2s", True)


@pytest.mark.parametrize(
    ("written", "normal"),
    [
        ("0", "0s"),
        ("999ns", "999ns"),
        ("1500ns", "1.5\N{MICRO SIGN}s"),
        ("0.5s", "500ms"),
        ("10s", "10s"),
        ("100ms", "100ms"),
        ("111s", "1m51s"),
        ("1h", "1h0m0s"),
        ("3600.25s", "1h0m0.25s"),
        ("-90s", "-1m30s"),
    ],
)
def test_durations_are_printed_as_go_prints_them(written, normal):
    assert normal_form(durations.nanoseconds(written)) == normal


def test_the_fields_that_are_listed_are_those_of_the_merged_conf(ask):
    def check(name, conf):
        return policy("MeshHealthCheck", name, None, MESH, conf)

    documents = check("b", {"http": {}, "tcp": {}}), check("a", {"tcp": {"send": "ping"}})
    assert ask(*documents, kind="MeshHealthCheck").set_by == {"http": ["b"], "tcp.send": ["a"]}
