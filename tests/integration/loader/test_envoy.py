"""Decisions through a real Envoy. Each test has a host of its own on one shared stack."""

import asyncio
import contextlib
import io
import json
import string

import aiohttp
import pytest
import pytest_asyncio
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import DataReceived, ResponseReceived, StreamEnded, StreamReset

from holdshort.contracts.authz import MAX_BODY_BYTES, CheckOptions
from tests.support.bundles import ALLOW, MIRROR, only, rego
from tests.support.commands import holdshort
from tests.support.documents import annotated, bundle, endpoints, route, rule, service
from tests.support.envoy import Envoy, echo_backend, traffic
from tests.support.stack import Stack
from tests.support.user import User
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

# Decides whatever the client's `x-decision` says.
OBEDIENT = rego('allow := json.unmarshal(input.attributes.request.http.headers["x-decision"])')
BODY_FACTS = rego("""
seen := count(object.get(input.attributes.request.http, "body", ""))

allow := {"allowed": true, "headers": {"x-seen": json.marshal([seen, input.truncated_body])}}
""")


class Gateway:
    def __init__(self, stack, user, envoy, backend):
        self.stack, self.user, self.envoy, self.backend = stack, user, envoy, backend

    async def protect(self, name, policy, backend=True, **options):
        """Returns a function that sends requests to a new protected route."""
        guarded = rule(bundle=name) if backend else rule(bundle=name, backendRefs=[])
        protected = route(name, guarded, hostnames=[f"{name}.test"])
        protected["metadata"]["annotations"] = {
            f"holdshort.dev/{option.replace('_', '-')}": json.dumps(value)
            for option, value in options.items()
        }
        revision = await self.user.apply(bundle(name, files={"p.rego": policy}), protected)
        await self.user.readiness_becomes("xds", protected, state="ok", active_revision=revision)
        return lambda path="/", **options: self.envoy.get(path, host=f"{name}.test", **options)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gateway(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("gateway"))
    try:
        await stack.start_nats()
        await stack.start("intake", "loader", "xds")
        user = await User.connect(stack.nats_url)
        async with echo_backend() as backend:
            # A public route for every host, which nothing protected may fall through to.
            await user.apply(service("web"), endpoints("web", backend.port), route("public"))
            yield Gateway(stack, user, await Envoy.start(stack), backend)
        await user.close()
    finally:
        stack.close()


def deciding(**decision):
    return {"x-decision": json.dumps(decision)}


async def chunks(*sizes):
    for size in sizes:
        yield b"x" * size
        await asyncio.sleep(0.05)  # so that Envoy reads each by itself


async def test_the_policy_sees_the_request_as_the_backend_would(gateway):
    extensions = {"team": "é %REQ(host)% \n"}
    send = await gateway.protect("mirror", MIRROR, context_extensions=extensions)
    headers = [("x-a", "1"), ("x-a", "2"), ("cookie", "c=" + "x" * 9000)]
    seen = (await send("//a/../b%20c?q=1&q=2", method="DELETE", headers=headers)).echo
    attributes = seen.pop("attributes")
    assert seen == {
        "parsed_path": ["b c"],
        "parsed_query": {"q": ["1", "2"]},
        "parsed_body": None,
        "truncated_body": False,
        "version": {"ext_authz": "v3", "encoding": "protojson"},
    }
    http = attributes["request"]["http"]
    given = http.pop("headers")
    assert http.pop("id").isdigit()
    assert http == {
        "protocol": "HTTP/1.1",
        "method": "DELETE",
        "scheme": "http",
        "host": "mirror.test",
        "path": "/b%20c?q=1&q=2",
    }
    assert (given["x-a"], len(given["cookie"]), given[":method"]) == ("1,2", 9002, "DELETE")
    at_backend = (await gateway.envoy.get()).echo["headers"]
    assert given["x-forwarded-for"] == at_backend["x-forwarded-for"]
    assert [name for name in given if name.startswith(("x-holdshort-", "x-envoy-int"))] == []
    assert attributes["source"]["address"]["socketAddress"]["address"] == "127.0.0.1"
    assert attributes["contextExtensions"] == extensions
    assert (await send("/a%2Fb")).status == 400


async def test_a_clients_own_headers_choose_nothing(gateway):
    send = await gateway.protect("forged", MIRROR)
    forged = {
        "x-holdshort-options": CheckOptions({"admin": "yes"}, dry_run=True).to_header(),
        "x-holdshort-client": "192.0.2.1",
        "x-holdshort-scheme": "https",
        "x-holdshort-length": "=0",
        "x-forwarded-for": "192.0.2.1",
        "x-forwarded-proto": "https",
        "x-forwarded-uri": "/public",
        "x-forwarded-method": "GET",
        "x-forwarded-host": "other.test",
    }
    seen = (await send("/admin", method="POST", headers=forged, data=chunks(1))).echo
    http = seen["attributes"]["request"]["http"]
    assert [http[name] for name in ("method", "scheme", "host", "path")] == [
        "POST",
        "http",
        "forged.test",
        "/admin",
    ]
    assert seen["attributes"]["source"]["address"]["socketAddress"]["address"] == "127.0.0.1"
    assert "contextExtensions" not in seen["attributes"]
    assert seen["truncated_body"]
    for shard in range(64):
        headers = {"x-holdshort-shard": f"{gateway.stack.gateway_port}/{shard}"}
        assert (await send(headers=headers)).status == 403


async def test_an_allowed_request_gets_its_headers_and_keeps_its_body(gateway):
    send = await gateway.protect("allowed", OBEDIENT)
    headers = {"x-role": "admin", "x-empty": "forged", "authorization": "hush"} | deciding(
        allowed=True,
        headers={"x-role": "guest", "x-groups": ["a", "é"], "x-empty": ""},
        request_headers_to_remove=["Authorization"],
        response_headers_to_add=[{"set-cookie": "a=1"}, {"set-cookie": "b=2", "x-url": "a://b"}],
    )
    answer = await send(method="POST", headers=headers, json={"n": 1})
    got = answer.echo["headers"]
    assert (answer.echo["body"], got["content-type"]) == ('{"n": 1}', "application/json")
    assert (got["x-role"], got["x-groups"], got.get("x-empty", "")) == ("guest", "a,é", "")
    assert not {"authorization", "server", "date", "set-cookie"} & set(got)
    assert (answer.headers.getall("set-cookie"), answer.headers["x-url"]) == (
        ["a=1", "b=2"],
        "a://b",
    )
    assert "x-role" not in answer.headers
    assert not [name for name in (*got, *answer.headers) if name.startswith("x-holdshort-")]


async def test_a_denial_reaches_the_client_with_any_status(gateway):
    send = await gateway.protect("denied", OBEDIENT)
    reached = len(gateway.backend.requests)
    given = {"content-type": "text/html", "set-cookie": ["a=1", "b=2"], "location": "/login"}
    for status in (200, 204, 302, 401, 429, 500, 503):
        headers = deciding(allowed=False, http_status=status, body="né", headers=given)
        answer = await send(headers=headers)
        assert (answer.status, answer.body.decode()) == (status, "" if status == 204 else "né")
        assert answer.headers.getall("set-cookie") == ["a=1", "b=2"]
        assert (answer.headers["location"], "x-holdshort-status" in answer.headers) == (
            "/login",
            False,
        )
        assert status == 204 or answer.headers["content-type"] == "text/html"
    assert (await send(method="HEAD", headers=deciding(allowed=False, body="no"))).status == 403
    for headers in ({}, {"x-decision": '"yes"'}, deciding(allowed=True, headers={"a": "\n"})):
        assert (await send(headers=headers)).status == 503
    assert len(gateway.backend.requests) == reached


@pytest.mark.parametrize("backend", [True, False])
async def test_a_decision_can_be_the_response(gateway, backend):
    send = await gateway.protect(f"served-{backend:d}", OBEDIENT, backend, serve_response=True)
    reached = len(gateway.backend.requests)
    answer = await send(headers=deciding(allowed=True, body="hello", headers={"x-by": "opa"}))
    assert (answer.status, answer.body, answer.headers["x-by"]) == (200, b"hello", "opa")
    assert (await send(headers=deciding(allowed=False))).status == 403
    assert len(gateway.backend.requests) == reached


async def test_a_dry_run_logs_and_changes_nothing(gateway):
    entries = await gateway.user.record("holdshort.decision.shop.dry")
    send = await gateway.protect("dry", OBEDIENT, dry_run=True, max_body_bytes=100)
    for headers in (deciding(allowed=False), {}, deciding(allowed=True, headers={"x-new": "1"})):
        assert "x-new" not in (await send(headers=headers)).echo["headers"]
    as_json = {"content-type": "application/json"}
    assert (await send("/broken", method="POST", headers=as_json, data="{")).echo["body"] == "{"
    await eventually(lambda: len(entries) == 4)
    denied, undefined, _, refused = (entry for _, entry in entries)
    assert (refused["input"]["parsed_path"], refused["error"]) == (
        ["broken"],
        "the body is not valid JSON",
    )
    assert (denied["dry_run"], denied["result"]) == (True, {"allowed": False})
    assert "undefined" in undefined["error"]

    # A dry run protects nothing, so its end must not wait for a bundle.
    enforced = route("dry", rule(bundle="absent"), hostnames=["dry.test"])
    revision = await gateway.user.apply(enforced)
    await gateway.user.readiness_becomes("xds", enforced, state="not_ready", revision=revision)
    await eventually(send, lambda answer: answer.status == 503)


@pytest.mark.parametrize("cap", [0, 100, MAX_BODY_BYTES])
async def test_truncated_body_is_true_whenever_the_policy_saw_less_than_all(gateway, cap):
    send = await gateway.protect(f"body-{cap}", BODY_FACTS, max_body_bytes=cap)
    assert json.loads((await send()).echo["headers"]["x-seen"]) == [0, False]
    for sizes in ((cap or 1,), (cap + 1,), (cap or 1, 1), (cap + 1, 1), (3 * cap + 1,)):
        total = sum(sizes)
        for data in (chunks(*sizes), io.BytesIO(b"x" * total)):
            echo = (await send(method="POST", data=data)).echo
            assert json.loads(echo["headers"]["x-seen"]) == [min(total, cap), total > cap], sizes
            assert len(echo["body"]) == total


@pytest.mark.parametrize("method", ["GET", "DELETE", "POST"])
async def test_a_body_that_no_header_announces_is_still_known_of(gateway, method):
    send = await gateway.protect(f"unannounced-{method.lower()}", BODY_FACTS)
    for options, truncated in (({"data": chunks(1, 1)}, True), ({}, False)):
        headers = {"x-holdshort-bodiless": "=yes"}
        untyped = {"skip_auto_headers": ["content-type"], "headers": headers}
        echo = (await send(method=method, **untyped, **options)).echo
        assert json.loads(echo["headers"]["x-seen"]) == [0, truncated]
        assert echo["body"] == ("xx" if truncated else "")
    assert "script log" not in gateway.stack.log("envoy")


async def over_http2(gateway, host, method, path, headers=(), body=None):
    """The status and the body. A request's body goes with its head, and has no length."""
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.stack.gateway_port)
    h2 = H2Connection(H2Configuration(validate_outbound_headers=False))
    h2.initiate_connection()
    head = {":method": method, ":scheme": "http", ":authority": host, ":path": path}
    h2.send_headers(1, [*head.items(), *dict(headers).items()], end_stream=body is None)
    if body is not None:
        h2.send_data(1, body, end_stream=True)
    status, received = None, b""
    with contextlib.closing(writer):
        while True:
            writer.write(h2.data_to_send())
            if not (data := await reader.read(65536)):
                return status, received
            for event in h2.receive_data(data):
                if isinstance(event, ResponseReceived):
                    status = int(dict(event.headers)[b":status"])
                elif isinstance(event, DataReceived):
                    received += event.data
                    h2.acknowledge_received_data(event.flow_controlled_length, 1)
                elif isinstance(event, StreamEnded | StreamReset):
                    return status, received


async def test_a_body_over_http2_is_known_of_however_soon_it_ends(gateway):
    await gateway.protect("soon", BODY_FACTS)
    for body in None, b"x":
        _, echo = await over_http2(gateway, "soon.test", "GET", "/", body=body)
        assert json.loads(json.loads(echo)["headers"]["x-seen"]) == [0, body is not None]


async def test_what_envoy_takes_on_a_public_rule_reaches_the_policy(gateway):
    await gateway.protect("any", MIRROR, max_body_bytes=1000)
    redirect = {"type": "RequestRedirect", "requestRedirect": {"hostname": "a.test"}}
    public = route("moved", rule(filters=[redirect], backendRefs=[]), hostnames=["moved.test"])
    await gateway.user.apply(public)
    await gateway.user.readiness_becomes("xds", public, state="ok")
    # A broken escape, a semicolon in a query and a path that is not UTF-8 are refused on purpose.
    octets = [one.encode() for one in f"{string.punctuation}\t\x01\x7f é" if one not in "%;"]
    requests = [
        *((method, "/", {}) for method in ("PROPFIND", "QUERY", "BREW", "get", "X-Y.1")),
        *(("GET", start + octet, {}) for start in (b"/a", b"/?a=") for octet in octets),
        ("GET", b"/?a=\xff", {"x-a": string.punctuation.encode() + b"\t\x80\xff"}),
        ("GET", "/", {f"x-{number}": "1" for number in range(90)}),
        ("GET", "/" + "a" * 20_000, {}),
        ("GET", "/", {"te": "trailers", "x-empty": ""}),
        ("POST", "/", {"content-type": 'video/webm; codecs="vp8, opus"'}, b"x"),
        ("POST", "/", {"content-type": "application/jsonl"}, b"{}\n{}\n"),
        ("POST", "/", {"expect": "100-continue", "content-length": "1"}, b"x"),
    ]
    taken, failed = 0, []
    for request in requests:
        if (await over_http2(gateway, "moved.test", *request))[0] == 302:
            taken += 1
            status, body = await over_http2(gateway, "any.test", *request)
            if (
                status != 403
                or json.loads(body)["attributes"]["request"]["http"]["method"] != request[0]
            ):
                failed.append((str(request)[:60], status, body[:60]))
    assert (failed, taken > 60) == ([], True)


async def test_a_decision_changes_the_query_and_not_the_rule(gateway):
    send = await gateway.protect("query", OBEDIENT)
    by_query = [{"queryParams": [{"name": "role", "value": "guest"}]}]
    other = route("by-query", rule(backend="absent", matches=by_query), hostnames=["query.test"])
    await gateway.user.apply(other)
    await eventually(lambda: send("/?role=guest"), lambda answer: answer.status == 500)
    changes = {"query_parameters_to_set": {"role": "guest"}, "query_parameters_to_remove": ["key"]}
    echo = (await send("/a?role=x&%6bey=1&b=%7e", headers=deciding(allowed=True, **changes))).echo
    assert echo["path"] == "/a?b=%7e&role=guest"
    assert not [name for name in echo["headers"] if name.startswith("x-holdshort-")]
    removing = deciding(allowed=True, query_parameters_to_remove=["key"])
    assert (await send("/a?key=1", headers=removing)).echo["path"] == "/a"
    forged = deciding(allowed=True, headers={"x-holdshort-query": "?b"}) | {
        "x-holdshort-query": "?c"
    }
    assert (await send("/a?key=1", headers=forged)).echo["path"] == "/a?key=1"


async def test_explain_hides_the_values_that_only_the_backend_would_get(gateway):
    policy = rego("""
    allow := {
        "allowed": input.parsed_path == ["open"],
        "headers": {"x-internal": "hush"},
        "query_parameters_to_set": {"t t": ["hush", "hush&hush"]},
    }
    """)
    await gateway.protect("injecting", policy)
    await gateway.protect("answering", policy, backend=False, serve_response=True)

    def explain(url, *flags):
        return holdshort("explain", url, "--decide", *flags, bus=gateway.stack.nats_url)

    text = await explain("injecting.test/open?a=%7e&t+t=own")
    lines = {" ".join(line.split()) for line in text.out.splitlines()}
    query = "a=%7e&t%20t=<hidden>&t%20t=<hidden>"
    assert {"header x-internal: <hidden>", f"query {query}"} <= lines
    in_json = await explain("injecting.test/open?a=%7e", "-o", "json")
    assert in_json.json()["bundle"]["decision"]["query"] == query
    assert "hush" not in text.out + in_json.out

    # Any client is sent these.
    for url in "injecting.test/closed", "answering.test/open":
        decision = (await explain(url, "-o", "json")).json()["bundle"]["decision"]
        assert (decision["headers"], decision["query"]) == ([["x-internal", "hush"]], None)


async def test_every_bundle_of_a_rule_must_allow(gateway):
    def send(name="ada", **decision):
        headers = deciding(**decision) | {"x-user": name}
        return gateway.envoy.get("/?a=1", host="both.test", headers=headers)

    user = gateway.user
    filters = [*rule(bundle="platform")["filters"], *rule(bundle="team")["filters"]]
    both = route("both", rule(filters=filters), hostnames=["both.test"])
    await user.apply(bundle("platform", files={"p.rego": OBEDIENT}), both)
    await user.readiness_becomes("loader", bundle("platform"), state="ok")
    await user.readiness_becomes("xds", both, reason="BundleNotReady")
    await eventually(lambda: send(allowed=True), lambda answer: answer.status == 503)
    await user.apply(bundle("team", files={"p.rego": only("ada")}))
    await user.readiness_becomes("xds", both, state="ok")

    assert (await send(allowed=True)).status == 200
    assert (await send(allowed=False, http_status=401)).status == 401
    assert (await send("eve", allowed=True)).status == 403
    # The second decides about the request that the backend would get.
    denial = await send(allowed=True, headers={"x-user": "eve"})
    assert (denial.status, "x-user" in denial.headers) == (403, False)
    assert (await send(allowed=True, request_headers_to_remove=["x-user"])).status == 403
    changes = {"headers": {"x-user": "ada"}, "query_parameters_to_remove": ["a"]}
    echo = (await send("eve", allowed=True, **changes)).echo
    assert (echo["headers"]["x-user"], echo["path"]) == ("ada", "/")

    question = {"url": "both.test/", "headers": deciding(allowed=True)}
    found = await user.request("holdshort.query.explain", json.dumps(question).encode())
    (second,) = found["further_bundles"]
    assert (found["bundle"]["name"], second["decision"]["status"]) == ("shop/platform", 403)

    entries = await user.record("holdshort.decision.shop.team")
    revision = await user.apply(annotated(both, dry_run="true"))
    await user.readiness_becomes("xds", both, state="ok", active_revision=revision)
    await eventually(lambda: send(allowed=False), lambda answer: answer.status == 200)
    echo = (await send(allowed=True, headers={"x-user": "eve"})).echo
    await eventually(lambda: entries)
    logged = [entry["result"] for _, entry in entries]
    assert (echo["headers"]["x-user"], logged) == ("ada", [{"allowed": False}])

    await user.delete(bundle("team"))
    await eventually(lambda: send(allowed=True), lambda answer: answer.status == 503)


async def test_a_body_is_parsed_or_refused(gateway):
    send = await gateway.protect("parsed", MIRROR, max_body_bytes=1000)
    assert (await send(method="POST", json={"a": 1})).echo["parsed_body"] == {"a": 1}
    form = aiohttp.FormData({"a": "1"}, default_to_multipart=True)
    assert (await send(method="POST", data=form)).echo["parsed_body"] == {"a": ["1"]}
    as_json = {"content-type": "application/json"}
    assert (await send(method="POST", headers=as_json, data="{")).status == 400
    assert (await send(method="POST", json={"a": 1}, compress="gzip")).status == 400
    assert (await send(method="POST", data={"a": "1"}, compress="gzip")).status == 400
    upgrade = {"connection": "upgrade", "upgrade": "websocket"}
    assert (await send(method="POST", headers=upgrade, json={"a": 1})).echo["truncated_body"]


async def test_a_websocket_is_checked(gateway):
    send = await gateway.protect("socket", only("ada") + "allow := false if input.truncated_body")
    url = f"http://127.0.0.1:{gateway.stack.gateway_port}/ws"
    async with aiohttp.ClientSession(headers={"host": "socket.test"}) as session:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await session.ws_connect(url)
        async with session.ws_connect(url, headers={"x-user": "ada"}) as socket:
            await socket.send_str("hello")
            assert await socket.receive_str() == "web: hello"
    assert (await send(headers={"x-user": "ada"})).status == 200


async def test_a_swapped_bundle_waits_and_a_deleted_one_gives_503(gateway):
    user, send = gateway.user, await gateway.protect("old", ALLOW)
    edited = route("old", rule(bundle="new"), hostnames=["old.test"])
    revision = await user.apply(edited)
    await user.readiness_becomes("xds", edited, state="warn", revision=revision)
    # Only the serving revision names the old bundle now, and that keeps it in use.
    assert "reason" not in await user.readiness("loader", bundle("old"))
    assert (await send()).status == 200

    await user.apply(bundle("new", files={"p.rego": only("ada")}))
    await user.readiness_becomes("xds", edited, state="ok", active_revision=revision)
    assert (await send()).status == 403
    await user.readiness_becomes("loader", bundle("old"), reason="Unused")
    await user.delete(bundle("new"))
    await eventually(send, lambda answer: answer.status == 503)


async def test_one_of_two_loaders_can_die_and_none_at_all_gives_503(gateway):
    stack, send = gateway.stack, await gateway.protect("spare", ALLOW)
    await stack.start("loader", name="second")
    members = r"cluster\..*spare.*\.membership_total"
    await eventually(lambda: gateway.envoy.stat(members), lambda count: count == 2)
    async with traffic(send, clients=16) as answers:
        await eventually(lambda: len(answers) > 100)
        await stack.kill("second")
        so_far = len(answers)
        await eventually(lambda: len(answers) > so_far + 300)
    assert {answer.status for answer in answers} == {200}

    await stack.kill("loader")
    assert (await send()).status == 503
    assert await gateway.envoy.status() == 200
    await stack.start("loader")
    await eventually(send, lambda answer: answer.status == 200)


def modifying(**changes):
    return {"type": "RequestHeaderModifier", "requestHeaderModifier": changes}


async def in_order(gateway, name, policy, before=(), after=(), path="/"):
    """Like `protect`, with filters on both sides of the policy."""
    guarded = rule(path, bundle=name)
    guarded["filters"] = [*before, *guarded["filters"], *after]
    protected = route(name, guarded, hostnames=[f"{name}.test"])
    revision = await gateway.user.apply(bundle(name, files={"p.rego": policy}), protected)
    await gateway.user.readiness_becomes("xds", protected, state="ok", active_revision=revision)
    return lambda path="/", **options: gateway.envoy.get(path, host=f"{name}.test", **options)


async def test_filters_run_in_the_order_written(gateway):
    ada = {"x-user": "ada"}
    send = await in_order(gateway, "first", only("ada"), before=[modifying(remove=["x-user"])])
    assert (await send(headers=ada)).status == 403
    question = json.dumps({"url": "first.test/", "headers": ada}).encode()
    explained = await gateway.user.request("holdshort.query.explain", question)
    assert explained["bundle"]["decision"]["allowed"] is False

    send = await in_order(gateway, "last", only("ada"), after=[modifying(remove=["x-user"])])
    assert "x-user" not in (await send(headers=ada)).echo["headers"]

    changes = modifying(remove=["x-user"], add=[{"name": "x-a", "value": "100%"}])
    send = await in_order(gateway, "both", OBEDIENT, before=[changes])
    decision = deciding(allowed=True, headers={"x-user": "bob"})
    seen = (await send(headers=ada | decision)).echo["headers"]
    assert (seen["x-user"], seen["x-a"]) == ("bob", "100%")


@pytest.mark.parametrize(
    ("number", "path"),
    [
        (0, {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/admin/"}),
        (1, {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/"}),
        (2, {"type": "ReplaceFullPath", "replaceFullPath": "/admin"}),
    ],
)
async def test_a_policy_after_a_rewrite_sees_what_the_backend_gets(gateway, number, path):
    policy = rego("""http := input.attributes.request.http
allow := {"allowed": true, "headers": {"x-seen": concat("", [http.host, http.path])}}""")
    rewrite = {"type": "URLRewrite", "urlRewrite": {"hostname": "inner.test", "path": path}}
    send = await in_order(gateway, f"rewrite{number}", policy, before=[rewrite], path="/api")
    for target in ("/api", "/api/", "/api/users?a=1"):
        seen = (await send(target)).echo
        assert seen["headers"]["x-seen"] == seen["headers"]["host"] + seen["path"]


async def test_what_denies_under_opa_envoy_and_skipper_denies_here(gateway):
    policy = rego("""
import input.attributes.request.http

default allow := false

allow if not deny

deny if "true" in input.parsed_query.admin
deny if input.parsed_body.admin
deny if contains(base64.decode(http.rawBody), "forbidden")
deny if http.size > 100
deny if [input.parsed_path[0], http.protocol] == ["old", "HTTP/1.1"]
deny if {
    input.parsed_path[0] == "port"
    input.attributes.destination.address.socketAddress.portValue == PORT
}
deny if {
    input.parsed_path[0] == "all"
    input.attributes.request.time.seconds > 1700000000
    input.attributes.source.address.socketAddress.portValue > 0
    to_number(http.id) > 0
}
""").replace("PORT", str(gateway.stack.gateway_port))
    send = await gateway.protect("parity", policy, max_body_bytes=50)

    async def post(body, content_type="text/plain"):
        answer = await send(method="POST", data=body, headers={"content-type": content_type})
        return answer.status

    expected = {"/?a=1": 200, "/?a=1;admin=true": 400, "/?a=%zz": 400, "/%ff": 400}
    expected |= dict.fromkeys(["/?admin=true", "/old", "/port", "/all"], 403)
    assert {target: (await send(target)).status for target in expected} == expected
    assert await post(b'{"admin": true}', "text/plain; x=application/json") == 403
    assert await post(b"a=1;admin=true", "application/x-www-form-urlencoded") == 400
    assert await post(b"{}", "application/x-www-form-urlencoded; x=application/json") == 400
    assert [await post(body) for body in (b"\xffforbidden", b"x" * 101, b"x")] == [403, 403, 200]


@pytest.mark.parametrize("given", [None, "application/grpc-web", "=text/plain", "-"])
async def test_the_policy_and_the_backend_get_the_content_type_as_it_was_sent(gateway, given):
    seen = 'json.marshal(object.get(input.attributes.request.http.headers, "content-type", null))'
    send = await gateway.protect(
        "typed", rego(f'allow := {{"allowed": true, "headers": {{"x-seen": {seen}}}}}')
    )
    headers = (await send(headers={"content-type": given} if given else {})).echo["headers"]
    assert (json.loads(headers["x-seen"]), headers.get("content-type")) == (given, given)
