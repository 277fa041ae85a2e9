import copy
import random
import shlex

import pytest
import trustme

from holdshort.admission.composer import Parsed
from holdshort.admission.documents import admit
from holdshort.cli.common.routing import Routing
from holdshort.cli.common.snapshot import Snapshot
from holdshort.cli.plan.preview import foresee
from holdshort.contracts.keys import Key
from holdshort.runtime.settings import CommonSettings
from holdshort.xds.core.explain.incoming import Incoming
from holdshort.xds.core.ir import GatewayPort
from holdshort.xds.core.matching import Request
from holdshort.xds.core.rollout import overlap
from tests.support.documents import (
    bundle,
    document,
    https_listener,
    listener,
    route,
    rule,
    service,
    tls_secret,
)
from tests.support.listeners import (
    EVERYONE,
    authority_map,
    default_gateway,
    listener_set,
    stream_route,
)
from tests.support.random_routes import HOSTS, PATTERNS, SEGMENTS, VALUES, random_match
from tests.support.user import key_of

SETTINGS = CommonSettings()
SOCKET = GatewayPort(SETTINGS.default_gateway, SETTINGS.gateway_port)
GUARD = bundle("guard", url="http://127.0.0.1:1/b")
BASE = [service("web"), service("api"), GUARD]
ORDERS = route("orders", rule("/orders", bundle="guard"))
CATCH_ALL = route("all")


def states(existing, applied=(), deleted=()):
    state = Snapshot({})
    for revision, made in enumerate([*BASE, *existing], 1):
        state.accept(admit(Parsed(copy.deepcopy(made)), SETTINGS.admission), revision)
    before = dict(state.accepted)
    for revision, made in enumerate(applied, 1000):
        state.accept(admit(Parsed(copy.deepcopy(made)), SETTINGS.admission), revision)
    for made in deleted:
        state.accepted.pop(Key.parse(key_of(made)))
    return before, state.accepted


def plan(*arguments, **options):
    return foresee(*states(*arguments, **options), SETTINGS)


def regex(pattern, **fields):
    matches = [{"path": {"type": "RegularExpression", "value": pattern}}]
    return rule(**fields) | {"matches": matches}


def test_a_rule_that_loses_one_of_its_bundles_loses_protection():
    filters = [*rule(bundle="guard")["filters"], *rule(bundle="team")["filters"]]
    both = [
        bundle("team", url="http://127.0.0.1:1/b"),
        route("orders", rule("/orders", filters=filters)),
    ]
    (shift,) = plan(both, [ORDERS]).requests
    assert (shift.before.bundles, shift.after.bundles) == (
        ("shop/guard", "shop/team"),
        ("shop/guard",),
    )
    assert (shift.before.bundle, shift.unprotected) == ("shop/guard and shop/team", True)
    assert plan([both[0], ORDERS], both[1:]).unprotected == []


def test_a_change_of_backend_is_shown_by_an_example():
    (shift,) = plan([CATCH_ALL], [route("v2", rule("/v2", "api"), hostnames=["a.test"])]).requests
    assert shift.request == "GET http://a.test/v2"
    assert (shift.before.action, shift.after.action) == (
        "Service shop/web:80",
        "Service shop/api:80",
    )


def test_a_public_route_that_overrides_another_namespace_is_named():
    taker = route("taker", rule("/orders/open"), namespace="other")
    for namespace, loser in ((None, "shop/orders"), ("other", "<hidden>")):
        (found,) = foresee(*states([ORDERS], [taker]), SETTINGS, namespace).overridden
        assert (found.route, found.protected) == ("other/taker", loser)
    assert not plan([ORDERS], [route("broad", namespace="other")]).overridden
    assert not plan([ORDERS, taker], [route("unrelated", rule("/x"))]).overridden


def test_deleting_a_backend_or_a_bundle_shows_what_breaks():
    found = plan([CATCH_ALL, ORDERS], deleted=[service("web"), GUARD])
    assert {shift.after.action for shift in found.requests} == {
        "Service shop/web:80 (BackendNotFound)",
        "503, as the bundle does not exist",
    }
    assert found.unprotected == []


DRY_RUN = ORDERS | {
    "metadata": ORDERS["metadata"] | {"annotations": {"holdshort.dev/dry-run": "true"}}
}


@pytest.mark.parametrize(
    ("applied", "deleted", "example"),
    [
        ([route("orders", rule("/orders"))], [], "GET http://any.host/orders"),
        ([], [ORDERS], "GET http://any.host/orders"),
        ([DRY_RUN], [], "GET http://any.host/orders"),
        ([route("orders", rule("/orders/new", bundle="guard"))], [], "GET http://any.host/orders"),
        ([route("peek", rule("/orders/peek"))], [], "GET http://any.host/orders/peek"),
        ([route("host", hostnames=["*.a.test"])], [], "GET http://any.a.test/orders"),
        ([route("rx", regex("/orders/[0-9]+"))], [], "GET http://any.host/orders/1"),
        ([route("rx", regex(".*[.]png"))], [], "http://any.host: any that match prefix /orders"),
    ],
)
def test_protection_is_lost(applied, deleted, example):
    found = plan([CATCH_ALL, ORDERS], applied, deleted)
    assert found.unprotected == ["shop/orders"]
    assert found.requests[0].request.startswith(example)


@pytest.mark.parametrize(
    ("applied", "deleted"),
    [
        ([], [ORDERS, CATCH_ALL]),
        ([route("renamed", rule("/orders", bundle="guard"))], [ORDERS]),
        ([route("orders", rule("/orders", bundle="other"))], []),
        ([route("younger", rule("/orders"))], []),
        ([route("rx", regex("/static/.*"))], []),
    ],
)
def test_protection_is_kept(applied, deleted):
    assert plan([CATCH_ALL, ORDERS], applied, deleted).unprotected == []


def test_only_newly_shadowed_routes_are_listed():
    found = plan([CATCH_ALL, route("already")], [route("late")])
    assert [(one.route, one.by) for one in found.shadowed] == [("shop/late", "shop/all")]


def test_rules_are_compared_for_each_proxy_and_destination():
    def timeout(name, target, seconds):
        to = [{"targetRef": target, "default": {"http": {"requestTimeout": f"{seconds}s"}}}]
        return document("kuma.io/v1alpha1", "MeshTimeout", name, "kuma-system", spec={"to": to})

    api = {"kind": "MeshService", "name": "api", "namespace": "shop"}
    existing = [timeout("wide", {"kind": "Mesh"}, 5), timeout("api", api, 9)]

    (change,) = plan(existing, [timeout("wide", {"kind": "Mesh"}, 2)]).rules
    assert (change.policy_type, change.proxies) == ("MeshTimeout", ["gateway.default"])
    assert change.destinations == ["Mesh default", "MeshService web.shop"]
    assert [(d.field, d.before, d.after) for d in change.fields] == [
        ("http.requestTimeout", "5s", "2s")
    ]
    (change,) = plan(existing, deleted=existing[1:]).rules
    assert (change.destinations, change.fields[0].after) == (["MeshService api.shop"], "5s")


def random_route(rng, name, regexes):
    def one_rule():
        made = rule(backend=rng.choice(["web", "api"]), bundle=rng.choice([None, "guard"]))
        return made | {"matches": [random_match(rng, regexes)]}

    return route(name, one_rule(), one_rule(), hostnames=rng.sample(PATTERNS, rng.randrange(2)))


def outcome(routing, host, request):
    table = routing.table(SOCKET, host)
    return table.outcome(overlap.winner(table.entries, request))


@pytest.mark.parametrize("regexes", [False, True])
def test_no_change_that_random_requests_find_is_missed_and_every_example_is_real(regexes):
    exposures = 0
    for seed in range(40):
        rng = random.Random(seed)
        existing = [random_route(rng, f"r{n}", regexes) for n in range(8)]
        applied = [random_route(rng, name, regexes) for name in ("r1", "new")]
        records = states(existing, applied, existing[:1])
        found, sides = foresee(*records, SETTINGS), [Routing(one, *SOCKET) for one in records]

        for shift in (shift for shift in found.requests if shift.certain):
            method, url, *options = shlex.split(shift.request)
            sent = Incoming.parse(url, method, dict(h.split(": ") for h in options[1::2]))
            real = [outcome(side, sent.host, sent.request) for side in sides]
            assert real == [shift.before, shift.after], (seed, shift)

        for _ in range(200):
            request = Request(
                "/" + "/".join(rng.choices([*SEGMENTS, ""], k=rng.randrange(4))).replace("//", "/"),
                rng.choice(["GET", "POST"]),
                {name: rng.choice(VALUES) for name in ("x-a", "x-b") if rng.random() < 0.5},
                {name: rng.choice(VALUES) for name in "qQ" if rng.random() < 0.5},
            )
            host = rng.choice(HOSTS)
            before, after = (outcome(side, host, request) for side in sides)
            if before and after and before.bundle and not after.bundle:
                exposures += 1
                assert before.route in found.unprotected, (seed, request)
            if before != after and not regexes:
                assert (before, after) in {(s.before, s.after) for s in found.requests}, seed
    assert exposures > 50


def test_a_stream_route_and_a_listener_set_show_as_connections():
    entrance = default_gateway(listener(80), listener(5432, "db", "TCP"), allowedListeners=EVERYONE)
    applied = [
        stream_route("TCPRoute", "db", "api"),
        listener_set("own", listener(80, hostname="a.test")),
    ]
    found = plan([entrance, CATCH_ALL, stream_route("TCPRoute", "db", "web")], applied)
    assert [(one.port, one.host, one.before, one.after) for one in found.connections] == [
        (
            80,
            "a.test",
            "HTTP listener http of the Gateway default/gateway",
            "HTTP listener http of the ListenerSet shop/own",
        ),
        (
            5432,
            "*",
            "TCPRoute shop/db: Service shop/web:80",
            "TCPRoute shop/db: Service shop/api:80",
        ),
    ]
    assert [(one.request, one.after) for one in found.requests] == [("GET http://a.test/", None)]
    assert not found.loses_protection


@pytest.mark.parametrize(
    ("validation", "is_lost"),
    [(None, True), ({"mode": "AllowInsecureFallback"}, True), ({"mode": "AllowValidOnly"}, False)],
)
def test_ceasing_to_require_client_certificates_loses_protection(validation, is_lost):
    def entrance(fields):
        refs = {"caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "ca"}]}
        default = {} if fields is None else {"validation": refs | fields}
        return default_gateway(https_listener(443, "tls"), tls={"frontend": {"default": default}})

    authority = trustme.CA()
    supplies = (
        authority_map("ca", authority),
        tls_secret("tls", authority.issue_cert("a.test"), "default"),
    )
    assert plan([*supplies, entrance({})], [entrance(validation)]).loses_protection == is_lost


def test_a_new_edge_policy_is_said_to_drain_connections():
    def edge(**fields):
        spec = {"targetRefs": [{"kind": "Gateway", "name": "gateway"}], **fields}
        return document("holdshort.dev/v1", "EdgePolicy", "edge", "default", spec=spec)

    assert plan([], [edge()]).gateways == []
    assert "drained" in plan([], [edge(compression=True)]).gateways[0].effect
