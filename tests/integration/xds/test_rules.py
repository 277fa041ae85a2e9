"""What the rules of an HTTPRoute do to real requests."""

import asyncio
import json
from collections import Counter

import aiohttp
import grpc
import pytest

from tests.support.documents import document, endpoints, grant, route, rule, service
from tests.support.ports import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("web", "api")


def filtered(path, kind, backend="web", /, **fields):
    field = {"URLRewrite": "urlRewrite", "CORS": "cors"}.get(kind, kind[0].lower() + kind[1:])
    made = rule(path, backend or "none", filters=[{"type": kind, field: fields}])
    return made if backend else made | {"backendRefs": []}


async def backend_of(envoy, path="/", **options):
    answer = await envoy.get(path, **options)
    return answer.echo["backend"] if answer.status == 200 else answer.status


async def test_regular_expressions_and_query_parameters_match(envoy, settle):
    regex = {"type": "RegularExpression"}
    matches = [
        {"path": regex | {"value": "/orders/[0-9]+"}},
        {"headers": [regex | {"name": "Version", "value": "v[23]"}]},
        {"queryParams": [{"name": "animal", "value": "whale"}]},
    ]
    await settle(route("web", rule("/"), rule(backend="api", matches=matches)))

    assert await backend_of(envoy, "/orders/12?x=1") == "api"
    assert await backend_of(envoy, "/orders/12/items") == "web"
    assert await backend_of(envoy, headers={"version": "v3"}) == "api"
    assert await backend_of(envoy, headers={"version": "v33"}) == "web"
    assert await backend_of(envoy, "/?animal=whale") == "api"
    assert await backend_of(envoy, "/?Animal=whale") == "web"


async def test_the_most_specific_hostname_wins_and_broader_ones_fill_in(envoy, settle):
    await settle(route("any", rule("/any/deep"), rule("/wild/deep"), rule("/exact/deep")))
    await settle(route("wild", rule("/wild", "api"), hostnames=["*.shop.example"]))
    await settle(route("exact", rule("/exact", "api"), hostnames=["a.shop.example"]))

    expected = {"/exact/deep": "api", "/wild/deep": "api", "/any/deep": "web", "/": 404}
    assert {p: await backend_of(envoy, p, host="a.shop.example") for p in expected} == expected
    assert await backend_of(envoy, "/wild/deep", host="x.y.shop.example") == "api"
    assert await backend_of(envoy, "/wild/deep", host="shop.example") == "web"


async def test_the_oldest_route_wins_a_tie_even_after_an_edit_and_a_restart(
    stack, envoy, user, settle, remove
):
    await settle(route("z-old", rule("/a")))
    said = await settle(route("a-new", rule("/a/", "api")), state="warn", reason="Shadowed")
    assert "shop/z-old" in said["message"]
    await settle(route("z-old", rule("/a"), rule("/b")))
    await stack.kill("xds")
    await stack.start("xds")
    await settle(route("other", rule("/c")))
    assert await backend_of(envoy, "/a") == "web"

    await remove(route("z-old"))
    await user.readiness_becomes("xds", route("a-new"), state="ok")
    assert await backend_of(envoy, "/a") == "api"


async def test_weights_share_requests_and_a_missing_backend_fails_only_its_share(envoy, settle):
    shares = {"web": 3, "api": 0, "missing": 1}
    refs = [{"name": name, "port": 80, "weight": weight} for name, weight in shares.items()]
    await settle(route("web", rule(backendRefs=refs)), reason="BackendNotFound")

    seen = Counter([await backend_of(envoy) for _ in range(400)])
    assert set(seen) == {"web", 500}
    assert 50 < seen[500] < 150  # more than five standard deviations either way


async def test_headers_change_by_rule_and_by_backend_and_stay_text(envoy, settle, web):
    def changes(side, **fields):
        return {"type": f"{side.title()}HeaderModifier", f"{side}HeaderModifier": fields}

    web.response_headers = {"Internal": "1", "Via": "backend"}
    by_backend = [changes("request", set=[{"name": "Tier", "value": "backend"}])]
    by_rule = [
        changes(
            "request",
            set=[{"name": "Tier", "value": "rule"}, {"name": "A", "value": "%PROTOCOL% 5%"}],
        ),
        changes("response", remove=["internal"], add=[{"name": "Via", "value": "edge"}]),
    ]
    backend = {"name": "web", "port": 80, "filters": by_backend}
    await settle(route("web", rule(backend=backend, filters=by_rule)))

    answer = await envoy.get()
    assert (answer.echo["headers"]["tier"], answer.echo["headers"]["a"]) == (
        "backend",
        "%PROTOCOL% 5%",
    )
    assert "Internal" not in answer.headers
    assert ",".join(answer.headers.getall("Via")) == "backend,edge"


async def test_paths_are_rewritten_by_whole_segments(envoy, settle):
    def prefix(new):
        return {"type": "ReplacePrefixMatch", "replacePrefixMatch": new}

    await settle(
        route(
            "web",
            filtered("/a", "URLRewrite", path=prefix("/x/")),
            filtered("/b.c/", "URLRewrite", path=prefix("/")),
            filtered("/d", "URLRewrite", path={"type": "ReplaceFullPath", "replaceFullPath": "/y"}),
            filtered("/", "URLRewrite", path=prefix("/v2")),
        )
    )
    expected = {
        "/a": "/x", "/a/": "/x/", "/a/1?q": "/x/1?q",
        "/b.c": "/", "/b.c/": "/", "/b.c/1?q": "/1?q",
        "/d/1?q": "/y?q", "/other": "/v2/other",
    }  # fmt: skip
    assert {path: (await envoy.get(path)).echo["path"] for path in expected} == expected


async def test_a_redirect_names_a_port_only_where_it_must(stack, envoy, settle):
    new_prefix = {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/new"}
    await settle(
        route(
            "web",
            filtered("/tls", "RequestRedirect", None, scheme="https"),
            filtered("/host", "RequestRedirect", None, hostname="b.example"),
            filtered("/old", "RequestRedirect", None, port=80, path=new_prefix),
        )
    )

    async def location(path, host="a.example"):
        return (await envoy.get(path, host=host)).headers["Location"]

    assert await location("/tls?q") == "https://a.example/tls?q"
    assert await location("/tls", "a.example:8080") == "https://a.example:443/tls"
    assert await location("/host") == f"http://b.example:{stack.gateway_port}/host"
    assert await location("/old/1?q") == "http://a.example/new/1?q"


async def test_a_mirror_gets_a_copy_and_a_missing_one_harms_nothing(envoy, settle, api):
    def mirrored(path, name, **fields):
        return filtered(path, "RequestMirror", backendRef={"name": name, "port": 80}, **fields)

    rules = mirrored("/none", "api", percent=0), mirrored("/all", "api"), mirrored("/lost", "gone")
    await settle(route("web", *rules), state="warn", reason="BackendNotFound")

    for path in ("/none", "/lost", "/all"):
        assert (
            await backend_of(envoy, path, method="POST", data=b"order", host="a.example") == "web"
        )
    await eventually(lambda: api.requests)
    assert [(r["path"], r["body"], r["headers"]["host"]) for r in api.requests] == [
        ("/all", "order", "a.example")
    ]


async def test_cors_answers_preflights_before_the_policy_is_asked(envoy, settle, web):
    policy = {
        "allowOrigins": ["https://*.shop.example", "https://app.example:443"],
        "allowMethods": ["*"],
        "allowHeaders": ["*"],
        "exposeHeaders": ["X-Total"],
        "allowCredentials": True,
    }
    protected = rule("/private", bundle="absent")
    protected["filters"].append({"type": "CORS", "cors": policy})
    await settle(route("web", filtered("/", "CORS", **policy), protected), reason="BundleNotReady")

    async def preflight(origin):
        asks = {"Access-Control-Request-Method": "PUT", "Access-Control-Request-Headers": "x-a"}
        return await envoy.get("/private", method="OPTIONS", headers={"Origin": origin, **asks})

    allowed = await preflight("https://a.b.shop.example")
    assert allowed.status == 200
    assert {
        name[15:].lower(): value
        for name, value in allowed.headers.items()
        if name.lower().startswith("access-")
    } == {
        "allow-origin": "https://a.b.shop.example",
        "allow-credentials": "true",
        "allow-methods": "PUT",
        "allow-headers": "x-a",
        "expose-headers": "X-Total",
        "max-age": "5",
    }
    assert (
        "Access-Control-Allow-Origin" not in (await preflight("https://shop.example.evil")).headers
    )
    assert web.requests == []
    origin = {"Origin": "https://app.example"}
    assert await envoy.status("/private", headers=origin) == 503
    assert (await envoy.get(headers=origin)).headers["Access-Control-Allow-Origin"] == origin[
        "Origin"
    ]


async def test_a_backend_request_timeout_ends_a_slow_request(envoy, settle):
    await settle(route("web", rule(timeouts={"request": "1m", "backendRequest": "200ms"})))
    assert await envoy.status("/?delay=5") == 504


async def test_a_websocket_passes_and_outlives_route_changes(stack, envoy, settle):
    await settle(route("web"))
    url = f"http://127.0.0.1:{stack.gateway_port}/ws"
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
        await settle(route("web", rule("/"), rule("/api", "api")))
        await socket.send_str("hello")
        assert await socket.receive_str() == "web: hello"


async def test_an_h2c_backend_is_spoken_to_in_http2(stack, envoy, user, settle):
    async def shout(request, context):
        return request.upper()

    methods = {"Shout": grpc.unary_unary_rpc_method_handler(shout)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Echo", methods)])
    port = server.add_insecure_port(f"127.0.0.1:{free_port()}")
    await server.start()
    h2c = service("rpc")
    h2c["spec"]["ports"][0]["appProtocol"] = "kubernetes.io/h2c"
    await user.apply(h2c, endpoints("rpc", port))
    await settle(route("rpc", rule(backend="rpc")))

    async with grpc.aio.insecure_channel(f"127.0.0.1:{stack.gateway_port}") as channel:
        assert await channel.unary_unary("/Echo/Shout")(b"hi") == b"HI"
    await server.stop(None)


async def test_an_external_name_is_resolved(envoy, user, settle, api):
    spec = {"type": "ExternalName", "externalName": "localhost"}
    await user.apply(document("v1", "Service", "outside", spec=spec))
    await settle(route("web", rule(backend={"name": "outside", "port": api.port})))
    assert await backend_of(envoy) == "api"


async def test_only_ready_endpoints_serve_and_their_change_touches_no_table(
    envoy, user, settle, web, api
):
    def second(ready):
        part = endpoints("web", api.port)
        part["metadata"]["name"] = "web-2"
        part["endpoints"][0]["conditions"] = {"ready": ready}
        return part

    async def backends():
        return set(await asyncio.gather(*(backend_of(envoy) for _ in range(10))))

    await user.apply(second(ready=False))
    await settle(route("web"))
    tables = await envoy.stat(r"\.rds\..*update_attempt$")
    assert await backends() == {"web"}

    await user.apply(second(ready=True))
    await eventually(backends, lambda found: found == {"web", "api"})
    await user.delete(endpoints("web", web.port))
    await eventually(backends, lambda found: found == {"api"})
    assert await envoy.stat(r"\.rds\..*update_attempt$") == tables


async def test_a_backend_in_another_namespace_needs_a_grant(envoy, user, settle):
    backend = {"name": "api", "namespace": "shop", "port": 80}
    outsider = route("web", rule(backend=backend), namespace="blog")
    await settle(outsider, state="error", reason="RefNotPermitted")
    assert await backend_of(envoy) == 500

    await user.apply(permission := grant("shop", "HTTPRoute", "blog", "Service"))
    await user.readiness_becomes("xds", outsider, state="ok")
    assert await backend_of(envoy) == "api"

    await user.delete(permission)
    await user.readiness_becomes("xds", outsider, reason="RefNotPermitted")
    assert await backend_of(envoy) == 500


async def test_the_access_log_names_the_route_and_leaves_out_the_query(stack, envoy, settle):
    await settle(route("web", rule(name="front")))
    await envoy.get("/page?token=hidden")
    await eventually(lambda: "/page" in stack.log("envoy"))

    line = json.loads(stack.log("envoy").splitlines()[-1])
    assert (line["route"], line["path"], line["status"]) == ("shop/web/front", "/page", 200)
