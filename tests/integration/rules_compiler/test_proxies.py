"""Policies at work in real Envoys: the default Gateway's, and sidecars."""

import asyncio
import contextlib
import json
import signal

import pytest
from aiohttp import web as http

from tests.support.documents import GATEWAY_API, document, endpoints, route, rule
from tests.support.envoy import Envoy, echo_backend, fetch, traffic
from tests.support.kuma import MESH, dataplane, outbound, policy, timeout, to_service
from tests.support.ports import accepts, free_port
from tests.support.user import key_of
from tests.support.waiting import eventually

WEB = to_service("web")
SLOW = "/?delay=0.6"


def service(name="web", protocol="http"):
    return document("v1", "Service", name, spec={"ports": [{"port": 80, "appProtocol": protocol}]})


@pytest.fixture(autouse=True)
async def services(stack):
    await stack.start("intake", "xds", "rules-compiler")


@pytest.fixture
def settle(user):
    """Applies a document, and waits until its owner says that the revision is in effect."""

    async def settle(document, **fields):
        revision = await user.apply(document)
        kind = document.get("kind") or document["type"]
        owner = "rules-compiler" if kind.startswith("Mesh") else "xds"
        expected = fields or {"state": "ok", "active_revision": revision}
        return await user.readiness_becomes(owner, document, revision=revision, **expected)

    return settle


@pytest.fixture
async def web(user):
    async with echo_backend() as backend:
        await user.apply(service(), endpoints("web", backend.port))
        yield backend


@pytest.fixture
def sidecar(stack, user):
    """Starts the sidecar of a new Dataplane, and returns the port of its outbound to `web`."""

    async def sidecar(name, namespace):
        port = free_port()
        proxy = dataplane(name, namespace, outbound=[outbound(port, "web.shop")])
        await user.apply(proxy)
        Envoy.launch(stack, key_of(proxy), name)
        await user.readiness_becomes("xds", proxy, state="ok")
        await eventually(lambda: accepts(port))
        return port

    return sidecar


@contextlib.asynccontextmanager
async def scripted(handler, host="127.0.0.1", port=None):
    runner = http.ServerRunner(http.Server(handler), shutdown_timeout=0.1)
    await runner.setup()
    await http.TCPSite(runner, host, port := port or free_port()).start()
    try:
        yield port
    finally:
        await runner.cleanup()


async def status(port, path="/", **options):
    return (await fetch(port, path, **options)).status


async def test_a_timeout_holds_at_the_gateway_as_soon_as_it_is_ok(stack, user, web, settle):
    envoy = await Envoy.start(stack)
    await settle(route("web", rule("/"), rule("/patient", timeouts={"request": "5s"})))
    for limit in (
        timeout("producer", "shop", WEB, "100ms"),
        timeout("system", "kuma-system", to_service("web", namespace="shop"), "100ms"),
        timeout("universal", None, MESH, "100ms"),
    ):
        await settle(limit)
        assert await envoy.status(SLOW) == 504
        assert await envoy.status("/patient?delay=0.3") == 200
        await user.delete(limit)
        await eventually(lambda x=limit: user.readiness("rules-compiler", x), lambda said: not said)
        assert await envoy.status("/?delay=0.3") == 200


async def test_an_applied_gateway_follows_edits(stack, web, settle):
    listener = {"name": "http", "port": stack.gateway_port, "protocol": "HTTP"}
    spec = {"gatewayClassName": "holdshort", "listeners": [listener]}
    envoy = await Envoy.start(stack, "gateway.shop.edge")
    await settle(document(GATEWAY_API, "Gateway", "edge", labels={"tier": "edge"}, spec=spec))
    await settle(route("web", parentRefs=[{"name": "edge"}]))
    edge = {"kind": "Dataplane", "labels": {"tier": "edge"}}
    for limit, expected in (("5s", 200), ("100ms", 504)):
        await settle(timeout("edge", "shop", MESH, limit, selects=edge))
        assert await envoy.status(SLOW) == expected


async def test_a_policy_waits_for_the_proxies_that_it_affects_and_no_others(
    stack, user, web, settle, sidecar
):
    await sidecar("cart", "front")
    await sidecar("stuck", "back")
    stack.processes["stuck"].process.send_signal(signal.SIGSTOP)
    everyone = timeout("everyone", "shop", WEB, "1s")
    message = "waiting for the proxy of Dataplane back/stuck to acknowledge it"
    await settle(everyone, state="not_ready", reason="AwaitingProxies", message=message)
    await settle(timeout("mine", "front", MESH, "2s"))
    assert (await user.readiness("rules-compiler", everyone))["state"] == "not_ready"
    stack.processes["stuck"].process.send_signal(signal.SIGCONT)
    await user.readiness_becomes("rules-compiler", everyone, state="ok")


async def test_a_producer_sets_the_timeout_of_both_and_a_consumer_its_own(
    stack, web, settle, sidecar
):
    ports = [await sidecar("cart", "front"), await sidecar("report", "back")]

    async def statuses():
        return await asyncio.gather(*(status(port, SLOW) for port in ports))

    assert await statuses() == [200, 200]
    await settle(timeout("web", "shop", WEB, "100ms"))
    assert await statuses() == [504, 504]
    await settle(timeout("patient", "back", to_service("web", namespace="shop"), "5s"))
    assert await statuses() == [504, 200]

    async with traffic(lambda: status(ports[0], SLOW)) as results:
        for component in ("xds", "rules-compiler"):
            await stack.kill(component)
        await stack.start("xds", "rules-compiler")
        await settle(timeout("patient", "back", to_service("web", namespace="shop"), "200ms"))
    assert set(results) == {504}
    assert await statuses() == [504, 504]


async def test_a_new_sidecar_opens_no_port_before_it_has_its_rules(stack, user, web, settle):
    await settle(timeout("web", "shop", WEB, "100ms"))
    await stack.stop("rules-compiler")
    port = free_port()
    proxy = dataplane("cart", "front", outbound=[outbound(port, "web.shop")])
    await user.apply(proxy)
    await user.readiness_becomes("xds", proxy, reason="NoProxy")
    Envoy.launch(stack, key_of(proxy), "cart")
    await user.readiness_becomes("xds", proxy, state="not_ready", reason="RulesNotReady")
    assert not await accepts(port)

    stack.launch("rules-compiler")
    await eventually(lambda: accepts(port))
    assert await status(port, SLOW) == 504

    await stack.kill("cart")
    await user.readiness_becomes("xds", proxy, reason="NoProxy")
    await eventually(lambda: user.stored(f"output.class.{key_of(proxy)}"), lambda c: c is None)


async def test_a_dataplane_says_what_its_outbound_lacks_and_follows_edits(stack, user, settle):
    first, second = free_port(), free_port()
    proxy = dataplane("cart", "shop", outbound=[outbound(first, "web")])
    Envoy.launch(stack, key_of(proxy), "cart")
    await settle(proxy, state="error", reason="BackendNotFound")
    await user.apply(service(protocol="tcp"))
    await user.readiness_becomes("xds", proxy, state="not_ready", reason="NoEndpoints")
    async with echo_backend() as backend:
        await user.apply(endpoints("web", backend.port))
        await user.readiness_becomes("xds", proxy, state="ok")
        assert await status(first) == 200

        tagged = {"port": second, "tags": {"kuma.io/service": "web_shop_svc_80"}}
        await settle(dataplane("cart", "shop", outbound=[tagged]))
        assert await status(second) == 200
        await settle(policy("MeshTimeout", "idle", "shop", WEB, {"idleTimeout": "100ms"}))
        reader, writer = await asyncio.open_connection("127.0.0.1", second)
        assert await asyncio.wait_for(reader.read(), 10) == b""
        writer.close()

    await user.delete(proxy)
    await eventually(lambda: user.readiness("xds", proxy), lambda said: said is None)
    await eventually(lambda: accepts(second), lambda is_open: not is_open)


async def test_a_retry_hides_failures_and_a_circuit_breaker_sheds_load(
    stack, user, settle, sidecar
):
    attempts, release = [], asyncio.Event()

    async def flaky(request):
        attempts.append(request.path)
        if request.path == "/held":
            await release.wait()
            return http.Response()
        return http.Response(status=503 if attempts.count(request.path) < 3 else 200)

    async with scripted(flaky) as backend:
        await user.apply(service(), endpoints("web", backend))
        await Envoy.start(stack)
        await settle(route("web"))
        ports = [stack.gateway_port, await sidecar("cart", "front")]
        assert [await status(port, f"/before/{port}") for port in ports] == [503, 503]
        retry = {"http": {"numRetries": 2, "retryOn": ["503"]}}
        await settle(policy("MeshRetry", "web", "shop", WEB, retry))
        assert [await status(port, f"/after/{port}") for port in ports] == [200, 200]
        assert attempts.count(f"/after/{ports[1]}") == 3

        limits = {"connectionLimits": {"maxRequests": 1}}
        await settle(policy("MeshCircuitBreaker", "web", "shop", WEB, limits))
        held = asyncio.create_task(status(ports[1], "/held"))
        await eventually(lambda: "/held" in attempts)
        shed = await fetch(ports[1], "/shed")
        release.set()
        assert (shed.status, "x-envoy-overloaded" in shed.headers) == (503, True)
        assert "/shed" not in attempts
        assert await held == 200


async def test_health_checks_and_hashing_choose_the_endpoint(user, settle, sidecar):
    sick = set()

    def endpoint(name):
        async def answer(request):
            return http.Response(status=500 if name in sick else 200, text=name)

        return answer

    async def reached(**options):
        return {(await fetch(port, **options)).body.decode() for _ in range(8)}

    async with scripted(endpoint("a")) as shared, scripted(endpoint("b"), "127.0.0.2", shared):
        await user.apply(service(), endpoints("web", shared, addresses=("127.0.0.1", "127.0.0.2")))
        port = await sidecar("cart", "front")
        assert await reached(headers={"user": "ann"}) == {"a", "b"}
        hashing = {
            "loadBalancer": {"type": "RingHash"},
            "hashPolicies": [{"type": "Header", "header": {"name": "user"}}],
        }
        await settle(policy("MeshLoadBalancingStrategy", "web", "shop", WEB, hashing))
        (chosen,) = await reached(headers={"user": "ann"})

        sick.add(chosen)
        check = {"interval": "50ms", "unhealthyThreshold": 1, "http": {"path": "/health"}}
        await settle(policy("MeshHealthCheck", "web", "shop", WEB, check))
        await eventually(lambda: reached(headers={"user": "ann"}), ({"a", "b"} - sick).__eq__)


BACK_OFF = {
    "numRetries": 3,
    "perTryTimeout": "1s",
    "backOff": {"baseInterval": "2s", "maxInterval": "1s"},
    "rateLimitedBackOff": {
        "resetHeaders": [{"name": "retry-after", "format": "Seconds"}],
        "maxInterval": "9s",
    },
}
HASHES = [
    {"type": "Header", "header": {"name": "user"}, "terminal": True},
    {"type": "Cookie", "cookie": {"name": "jar", "ttl": "1h", "path": "/"}},
    {"type": "SourceIP", "connection": {"sourceIP": True}},
    {"type": "QueryParameter", "queryParameter": {"name": "id"}},
    {"type": "FilterState", "filterState": {"key": "tenant"}},
]
HEADERS = [
    {"name": "a", "value": "1"},
    {"name": "b", "type": "Prefix", "value": "1"},
    {"name": "c", "type": "RegularExpression", "value": "[0-9]+"},
    {"name": "d", "type": "Present"},
    {"name": "e", "type": "Absent"},
]
EVERY_FIELD = {
    "MeshTimeout": {
        "connectionTimeout": "2s",
        "idleTimeout": "2562047h",
        "http": {
            "requestTimeout": "0s",
            "streamIdleTimeout": "1ns",
            "maxStreamDuration": "0s",
            "maxConnectionDuration": "1h",
            "requestHeadersTimeout": "7s",
        },
    },
    "MeshRetry": {
        "tcp": {"maxConnectAttempt": 4},
        "grpc": BACK_OFF | {"retryOn": ["Canceled", "Unavailable"]},
        "http": BACK_OFF
        | {
            "retryOn": ["5xx", "Retriable4xx", "429", "HttpMethodGet"],
            "retriableRequestHeaders": HEADERS,
            "retriableResponseHeaders": HEADERS,
            "hostSelection": [
                {"predicate": "OmitPreviousHosts"},
                {"predicate": "OmitPreviousPriorities"},
            ],
            "hostSelectionMaxAttempts": 3,
        },
    },
    "MeshCircuitBreaker": {
        "connectionLimits": dict.fromkeys(
            ["maxConnections", "maxConnectionPools", "maxPendingRequests", "maxRetries"], 9
        ),
        "outlierDetection": {
            "interval": "5s",
            "baseEjectionTime": "1h",
            "maxEjectionPercent": 20,
            "splitExternalAndLocalErrors": True,
            "healthyPanicThreshold": "12.5",
            "detectors": {
                "totalFailures": {"consecutive": 3},
                "gatewayFailures": {},
                "successRate": {"minimumHosts": 2, "standardDeviationFactor": "1.9"},
                "failurePercentage": {"requestVolume": 5, "threshold": 80},
            },
        },
    },
    "MeshHealthCheck": {
        "timeout": "100ms",
        "initialJitter": "1ms",
        "intervalJitter": "1s",
        "intervalJitterPercent": 5,
        "noTrafficInterval": "9s",
        "reuseConnection": False,
        "alwaysLogHealthCheckFailures": True,
        "failTrafficOnPanic": True,
        "tcp": {"send": "ping", "receive": ["pong"]},
        "grpc": {"serviceName": "web"},
        "http": {
            "expectedStatuses": [200, 599],
            "requestHeadersToAdd": {
                "set": [{"name": "a", "value": "1,100%"}],
                "add": [{"name": "b", "value": "2"}],
            },
        },
    },
}
BALANCERS = [
    {"type": "Random"},
    {"type": "LeastRequest", "leastRequest": {"choiceCount": 3, "activeRequestBias": "1.5"}},
    {"type": "RingHash", "ringHash": {"hashFunction": "MurmurHash2", "maxRingSize": 16}},
    {"type": "RingHash", "ringHash": {"minRingSize": 64, "maxRingSize": 16}},
    {"type": "Maglev", "maglev": {"tableSize": 101, "hashPolicies": HASHES}},
]


async def test_envoy_takes_every_field_for_every_protocol(stack, user, settle):
    protocols = ("http", "http2", "grpc", "tcp")
    proxy = dataplane("cart", "shop", outbound=[outbound(free_port(), name) for name in protocols])
    async with echo_backend() as backend:
        for name in protocols:
            await user.apply(service(name, name), endpoints(name, backend.port))
        envoys = [await Envoy.start(stack), Envoy.launch(stack, key_of(proxy), "cart")]
        await settle(proxy)
        await settle(route("all", *(rule(f"/{name}", name) for name in protocols)))
        for kind, conf in EVERY_FIELD.items():
            await settle(policy(kind, "all", None, MESH, conf))
        for balancer in BALANCERS:
            conf = {"loadBalancer": balancer}
            await settle(policy("MeshLoadBalancingStrategy", "all", None, MESH, conf))

        for envoy in envoys:
            assert await envoy.stat("update_rejected") == 0
            dump = json.dumps(json.loads((await fetch(envoy.admin_port, "/config_dump")).body))
            for expected in (
                '"request_headers_timeout": "7s"',
                '"retry_on": "5xx,retriable-4xx,retriable-status-codes,retriable-headers"',
                '"retry_on": "cancelled,unavailable"',
                '"success_rate_stdev_factor": 1900',
                '"lb_policy": "MAGLEV"',
                '"filter_state": {"key": "tenant"}',
                '"grpc_health_check"',
                '"codec_client_type": "HTTP2"',
            ):
                assert expected in dump
        assert '"max_connect_attempts": 4' in dump
        assert '"text": "70696e67"' in dump
