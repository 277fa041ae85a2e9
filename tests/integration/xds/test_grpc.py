"""GRPCRoutes, between a real gRPC client and real gRPC servers."""

import collections
import functools

import pytest
import trustme

from tests.support.bundles import rego
from tests.support.commands import holdshort
from tests.support.documents import (
    bundle,
    document,
    gateway,
    grant,
    grpc_route,
    grpc_rule,
    listener,
    misspelt,
    route,
    secret,
    service,
)
from tests.support.grpc_peers import call, channel, grpc_backend
from tests.support.ports import free_port
from tests.support.waiting import eventually

GET, DELETE, CHAT = (f"/shop.v1.Orders/{method}" for method in ("Get", "Delete", "Chat"))

POLICY = rego("""
headers := input.attributes.request.http.headers
default allow := false
allow := {"allowed": true, "headers": {"x-method": input.parsed_path[1]}} if {
    headers["x-user"] == "ada"
}
allow := {"allowed": false, "http_status": to_number(headers["x-status"]), "body": "no, café"}
allow := {"allowed": false, "headers": {"grpc-status": headers["x-code"]}}
""")


@pytest.fixture
async def orders(start_service):
    return await start_service("orders", grpc_backend)


@pytest.fixture
async def canary(start_service):
    return await start_service("canary", grpc_backend)


@pytest.fixture
def send(stack):
    return functools.partial(call, stack.gateway_port)


def regex_rule(**names):
    return {"matches": [{"method": {"type": "RegularExpression", **names}}]}


def setting(side, **modifier):
    return {"type": f"{side.title()}HeaderModifier", f"{side}HeaderModifier": modifier}


def named(name, rule):
    """Its backend learns which rule took the call."""
    return rule | {"filters": [setting("request", set=[{"name": "x-rule", "value": name}])]}


async def test_a_service_outranks_a_method_and_both_outrank_headers(orders, settle, send):
    beta = {"headers": [{"name": "x-beta", "value": "1"}]}
    rules = {
        "any": grpc_rule() | regex_rule(service=".*", method=".+"),
        "header": grpc_rule(matches=[beta]),
        "method": grpc_rule(method="Get"),
        "service regex": grpc_rule() | regex_rule(service=r"^shop\.v[0-9]\..+$"),
        "both, of any shop": grpc_rule() | regex_rule(service="shop.*|A", method="List.*"),
        "short service": grpc_rule("A"),
        "service": grpc_rule(".shop.v1.Orders"),
        "both regexes": grpc_rule() | regex_rule(service=r"shop\.v1\.Orders", method="Add|Drop"),
        "both": grpc_rule("shop.v1.Orders", "Get"),
        "all": grpc_rule(matches=[beta | grpc_rule("shop.v1.Orders", "Get")["matches"][0]]),
    }
    await settle(grpc_route("orders", *(named(name, rule) for name, rule in rules.items())))

    for method, metadata, expected in [
        (GET, {"x-beta": "1"}, "all"),
        (GET, {}, "both"),
        ("/shop.v1.Orders/Drop", {}, "both regexes"),
        ("/shop.v1.Orders/DropAll", {"x-beta": "1"}, "service"),
        ("/shop.v1.Orders/List", {}, "service"),
        ("/A/List", {}, "short service"),
        ("/shop.v1.OrdersArchive/List", {}, "both, of any shop"),
        ("/shop.v1.OrdersArchive/Get", {}, "service regex"),
        ("/mail.Inbox/Get", {"x-beta": "1"}, "method"),
        ("/mail.Inbox/GetAll", {"x-beta": "1"}, "header"),
        ("/mail.Inbox/GetAll", {}, "any"),
    ]:
        assert (await send(method, metadata)).echo["metadata"]["x-rule"] == expected, method


async def test_weights_header_filters_and_a_mirror(orders, canary, settle, send):
    marked = setting("request", add=[{"name": "x-track", "value": "canary"}])
    split = [
        {"name": "orders", "port": 80, "weight": 1},
        {"name": "canary", "port": 80, "weight": 1, "filters": [marked]},
        {"name": "absent", "port": 80, "weight": 0},
    ]
    filters = [
        setting("request", add=[{"name": "x-track", "value": "rule"}], remove=["x-user"]),
        setting("response", remove=["x-secret"], set=[{"name": "x-via", "value": "edge"}]),
    ]
    mirror = {
        "type": "RequestMirror",
        "requestMirror": {"backendRef": {"name": "canary", "port": 80}},
    }
    await settle(
        grpc_route(
            "orders",
            grpc_rule(method="Get", backendRefs=split, filters=filters),
            grpc_rule(method="Delete", filters=[mirror]),
        )
    )

    replies = [await send(GET, {"x-user": "eve"}) for _ in range(40)]
    tracks = collections.Counter(
        (r.echo["backend"], r.echo["metadata"]["x-track"]) for r in replies
    )
    assert set(tracks) == {("orders", "rule"), ("canary", "rule,canary")}
    assert "x-user" not in replies[0].echo["metadata"]
    assert {"x-via", "x-kept", "x-secret"} & {*replies[0].headers} == {"x-via", "x-kept"}

    assert (await send(DELETE, message=b"7")).echo["backend"] == "orders"
    await eventually(lambda: canary.calls[-1]["method"] == DELETE)
    assert canary.calls[-1]["message"] == "7"


async def test_failures_have_grpcs_own_codes(orders, user, settle, send):
    await user.apply(service("empty"))
    rules = [grpc_rule(method=name, backend=name.lower()) for name in ("Absent", "Empty")]
    rules += [grpc_rule(method="Bare", backendRefs=[]), grpc_rule(method="Fail")]
    said = await settle(grpc_route("orders", *rules), reason="BackendNotFound")
    assert said["active_revision"] == said["revision"]

    codes = [(await send(f"/a.B/{name}")).code for name in ("Absent", "Empty", "Bare", "Other")]
    assert codes == ["UNAVAILABLE", "UNAVAILABLE", "UNAVAILABLE", "UNIMPLEMENTED"]
    own = await send("/a.B/Fail")
    assert (own.code, own.details) == ("ALREADY_EXISTS", "it is there")


async def test_a_policy_decides_each_call_and_each_stream(stack, orders, user, settle, send):
    await settle(grpc_route("lobby"))
    guarded = grpc_route("orders", grpc_rule("shop.v1.Orders", bundle="staff"))
    await settle(guarded, reason="BundleNotReady")
    assert (await send(GET, {"x-user": "ada"})).code == "UNAVAILABLE"

    await stack.start("loader")
    await user.apply(bundle("staff", files={"policy.rego": POLICY}))
    await user.readiness_becomes("xds", guarded, state="ok")
    allowed = await eventually(lambda: send(GET, {"x-user": "ada"}), lambda r: r.code == "OK")
    assert allowed.echo["metadata"]["x-method"] == "Get"

    orders.calls.clear()
    assert (await send(GET)).code == "PERMISSION_DENIED"
    for status, code in {
        "401": "UNAUTHENTICATED",
        "429": "UNAVAILABLE",
        "503": "UNAVAILABLE",
        "500": "UNKNOWN",
        "302": "PERMISSION_DENIED",
        "200": "PERMISSION_DENIED",
    }.items():
        denied = await send(GET, {"x-status": status})
        assert (denied.code, denied.details) == (code, "no, café"), status
    codes = [(await send(GET, {"x-code": code})).code for code in ("8", "0", "abc")]
    assert codes == ["RESOURCE_EXHAUSTED", "PERMISSION_DENIED", "PERMISSION_DENIED"]
    # Another spelling does not reach the public route.
    assert (await send("/SHOP.v1.Orders/Get")).code == "INTERNAL"
    assert orders.calls == []

    async with channel(stack.gateway_port) as opened:
        chat = opened.stream_stream(CHAT)
        assert (await chat().code()).name == "PERMISSION_DENIED"
        stream = chat(metadata=[("x-user", "ada")])
        assert await stream.read() == b"hello"  # before the client has sent anything
        for message in (b"one", b"x" * 2_000_000):
            await stream.write(message)
            assert await stream.read() == message
        await stream.done_writing()
        assert (await stream.code()).name == "OK"


@pytest.mark.parametrize(
    "rejected",
    [
        misspelt(grpc_route("orders", grpc_rule("shop.v1.Orders", "Delete", bundle="staff"))),
        grpc_route("orders", grpc_rule("shop.v1.Orders", "Delete*", bundle="staff")),
        grpc_route("orders", grpc_rule("/shop.v1.Orders", "Delete", bundle="staff")),
    ],
    ids=["filter", "method", "service"],
)
async def test_a_rejected_route_closes_what_it_was_to_protect(orders, user, settle, send, rejected):
    await settle(grpc_route("lobby"))
    await user.apply(rejected)
    await eventually(lambda: send(DELETE), lambda reply: reply.code == "UNAVAILABLE")
    assert (await send("/mail.Inbox/Get")).code == "OK"
    assert "answers 503" in (await user.readiness("intake", rejected))["message"]


async def test_a_public_httproute_on_the_host_never_takes_a_protected_call(
    envoy, web, orders, settle, send
):
    await settle(route("shop"))
    await settle(
        grpc_route("shop", grpc_rule("shop.v1.Orders", bundle="b")), reason="BundleNotReady"
    )
    assert (await send(GET)).code == "UNAVAILABLE"
    for content_type in ("application/grpc-web", "application/json"):
        assert await envoy.status(GET, method="POST", headers={"content-type": content_type}) == 503
    assert (await envoy.status("/"), len(web.requests)) == (200, 1)


async def test_an_expression_takes_no_path_that_is_deeper_than_a_call(envoy, web, orders, settle):
    await settle(route("shop"))
    await settle(grpc_route("shop", grpc_rule() | regex_rule(service="p.*")))
    assert (await envoy.get("/photos/2024/a.jpg")).echo["backend"] == "web"


@pytest.mark.slow
@pytest.mark.parametrize("with_policy", [False, True])
async def test_a_stream_outlives_edits_and_the_time_limit_of_a_request(
    stack, envoy, user, web, orders, canary, settle, with_policy
):
    if with_policy:
        await stack.start("rules-compiler")
        to = [{"targetRef": {"kind": "Mesh"}, "default": {"http": {"streamIdleTimeout": "1h"}}}]
        idle = document("kuma.io/v1alpha1", "MeshTimeout", "idle", "kuma-system", spec={"to": to})
        await user.apply(idle)
    await settle(route("web", hostnames=["web.test"]))
    await settle(grpc_route("orders"))
    async with channel(stack.gateway_port) as opened:
        stream = opened.unary_stream("/shop.v1.Orders/Watch")(b"")
        assert await stream.read() == b"first"
        await settle(grpc_route("orders", grpc_rule(), grpc_rule(method="Get", backend="canary")))
        # The limit has passed once it has cut off a request that began later.
        assert await envoy.status("/?delay=60", host="web.test") == 504
        orders.news.put_nowait(b"second")
        assert await stream.read() == b"second"


async def test_over_tls_on_a_listener_for_this_kind_with_a_grant_for_it(orders, user, settle):
    authority, port = trustme.CA(), free_port()
    issued = authority.issue_cert("rpc.test")
    pair = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    await user.apply(secret("tls", "team", **{k: v.bytes().decode() for k, v in pair.items()}))
    tls = {"certificateRefs": [{"name": "tls", "namespace": "team"}]}
    everyone = {"kinds": [{"kind": "GRPCRoute"}], "namespaces": {"from": "All"}}
    await user.apply(grant("team", "Gateway", "default", "Secret"))
    https = listener(port, protocol="HTTPS", tls=tls, allowedRoutes=everyone)
    await settle(gateway("gateway", https, namespace="default"))
    await settle(route("web"), reason="NotAllowedByListeners")

    await user.apply(grant("shop", "HTTPRoute", "team", "Service"))
    theirs = grpc_rule(backend={"name": "orders", "namespace": "shop", "port": 80})
    await settle(across := grpc_route("orders", theirs, namespace="team"), reason="RefNotPermitted")
    await user.apply(grant("shop", "GRPCRoute", "team", "Service"))
    await user.readiness_becomes("xds", across, state="ok")
    reply = await call(port, GET, authority="rpc.test", trusting=authority.cert_pem.bytes())
    assert reply.echo["backend"] == "orders"


async def test_explain_and_plan(stack, orders, user, settle):
    await stack.start("loader", "health-aggregator")
    await user.apply(bundle("staff", files={"policy.rego": POLICY}))
    await settle(grpc_route("lobby"))
    guarded = grpc_route("orders", grpc_rule("shop.v1.Orders", "Delete", bundle="staff"))
    await user.apply(guarded)
    await user.verdict_becomes(guarded, state="ok")

    shown = await holdshort("explain", "-X", "POST", f"a.test{DELETE}", bus=stack.nats_url)
    planned = await holdshort(
        "plan", "--delete", "-", "--fail-on-unprotected", bus=stack.nats_url, stdin=[guarded]
    )
    assert (shown.status, planned.status) == (0, 1)
    assert "GRPCRoute shop/orders" in shown.out
    assert planned.out.splitlines()[3:7] == [
        "Requests that lose their protection",
        f"  POST http://any.host{DELETE}  (Gateway default/gateway)",
        "    now   GRPCRoute shop/orders, protected by shop/staff: Service shop/orders:80",
        "    then  GRPCRoute shop/lobby, public: Service shop/orders:80",
    ]
