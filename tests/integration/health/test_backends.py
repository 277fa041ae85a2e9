"""A route's verdict follows what its proxies see of its backends."""

import asyncio
import json
import ssl
from functools import partial

import pytest
import trustme

from tests.chaos.site import also_using
from tests.support.bindings import binding, deployment
from tests.support.commands import holdshort
from tests.support.documents import (
    NO_SUCH_HOST,
    annotated,
    endpoints,
    external_service,
    route,
    rule,
    secret,
    service,
    slice_of,
)
from tests.support.envoy import Envoy, echo_backend, replicas, traffic, unobserving
from tests.support.kuma import policy, to_service
from tests.support.ports import free_port
from tests.support.waiting import eventually, has


async def causes(user):
    found = (await user.overall())["causes"]
    return [(c["name"], c["reason"], c["count"]) for c in found if c["kind"] != "Component"]


async def test_a_dead_backend_is_one_cause_and_explain_ends_there(stack, user, envoy, backend, web):
    await user.apply(route("more", rule("/more")))
    await user.verdict_becomes(route("more"), state="ok")
    await backend.stop()
    verdict = await user.verdict_becomes(web, state="not_ready", reason="BackendUnreachable")
    assert verdict["cause"]["kind"] == "Service"
    assert f"127.0.0.1:{backend.port} refuses connections" in verdict["cause"]["message"]
    await eventually(lambda: causes(user), [("web", "BackendUnreachable", 3)].__eq__)
    explained = await holdshort("explain", f"a:{stack.gateway_port}/", bus=stack.nats_url)
    assert explained.status == 1
    assert f"127.0.0.1:{backend.port} refuses" in explained.out.splitlines()[-1]

    await backend.start()
    await user.verdict_becomes(web, state="ok")
    assert await envoy.status() == 200


async def test_a_new_route_serves_at_once_and_is_never_ok_before_its_backend(user, envoy, backend):
    heard = await user.record("holdshort.health.resource.httproute.shop.web")
    await backend.stop()
    await user.apply(service("web"), endpoints("web", backend.port), route("web"))
    await user.verdict_becomes(route("web"), reason="BackendUnreachable")
    assert not any(verdict["ready"] for _, verdict in heard)

    await backend.start()
    assert await envoy.status() == 200


async def test_a_dead_replica_fails_no_request_and_is_left_out(stack, user, envoy):
    async with replicas() as three:
        await user.apply(service("web"), slice_of("web", three), route("web"))
        await user.verdict_becomes(route("web"), state="ok")
        await three[1].stop()
        async with traffic(partial(envoy.status, method="POST", data="once")) as statuses:
            verdict = await user.verdict_becomes(route("web"), state="warn")
        assert set(statuses) == {200}
        assert sum(len(one.requests) for one in three) == len(statuses)
        assert await envoy.stat("outlier_detection.ejections_enforced_total") >= 1
        assert verdict["reason"] == "BackendUnreachable"
        explained = await holdshort("explain", f"a:{stack.gateway_port}/", bus=stack.nats_url)
        assert (explained.status, "127.0.0.2" in explained.out.splitlines()[-1]) == (0, True)

        await three[1].start()
        await user.verdict_becomes(route("web"), state="ok")


async def test_a_replica_that_keeps_answering_500_is_left_out(user, envoy):
    async with replicas() as three:
        await user.apply(service("web"), slice_of("web", three), route("web"))
        await user.verdict_becomes(route("web"), state="ok")
        three[0].status = 500
        async with traffic(envoy.status) as statuses:
            await eventually(lambda: 500 in statuses and statuses[-30:] == [200] * 30)


async def test_only_the_rules_and_ports_that_lead_there_suffer(user, envoy, backend):
    two_ports = service("web")
    two_ports["spec"]["ports"] = [{"name": "a", "port": 80}, {"name": "b", "port": 81}]
    targets = [{"name": "a", "port": backend.port}, {"name": "b", "port": free_port()}]
    alive, dead = ({"name": "web", "port": port} for port in (80, 81))
    mirror = {"type": "RequestMirror", "requestMirror": {"backendRef": dead}}
    expected = {
        "dead": ("not_ready", [rule("/a", alive), rule("/b", dead)]),
        "split": ("warn", [rule("/c", backendRefs=[alive, dead])]),
        "standby": ("ok", [rule("/d", backendRefs=[alive, dead | {"weight": 0}])]),
        "mirrored": ("ok", [rule("/e", alive, filters=[mirror])]),
    }
    await user.apply(two_ports, endpoints("web", 1) | {"ports": targets})
    await user.apply(*(route(name, *rules) for name, (_, rules) in expected.items()))
    await user.verdict_becomes(route("dead"), reason="BackendUnreachable")
    for name, (state, _) in expected.items():
        await user.verdict_becomes(route(name), state=state)


async def test_a_name_is_resolved_and_tried_by_the_proxy(user, envoy, backend):
    named = route("web", rule(backend={"name": "web", "port": backend.port}))
    await user.apply(external_service("web", NO_SUCH_HOST), named)
    verdict = await user.verdict_becomes(named, state="not_ready", reason="NameNotResolved")
    assert NO_SUCH_HOST in verdict["cause"]["message"]

    await user.apply(external_service("web", "localhost"))
    await user.verdict_becomes(named, state="ok")
    assert await envoy.status() == 200
    await backend.stop()
    refused = f"Service shop/web: localhost:{backend.port} refuses connections"
    await user.verdict_becomes(named, reason="BackendUnreachable", message=refused)


async def test_a_backend_that_fails_verification_is_the_cause(stack, user, envoy):
    await stack.start("binder", bindings_root=stack.folder / "bindings")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    bound = route(
        "web",
        rule(
            backend={
                "group": "servicebinding.io",
                "kind": "ServiceBinding",
                "name": binding()["metadata"]["name"],
            }
        ),
    )
    async with echo_backend(ssl_context=context) as backend:
        login = secret("db", type="http", uri=f"https://127.0.0.1:{backend.port}")
        await user.apply(login, deployment(), binding(), bound)
        verdict = await user.verdict_becomes(bound, state="not_ready", reason="BackendUnreachable")
        assert verdict["cause"]["kind"] == "ServiceBinding"
        assert "certificate that is untrusted" in verdict["cause"]["message"]
        assert await envoy.status() == 503


async def test_a_health_check_that_refuses_all_traffic_is_seen(stack, user, envoy, backend, web):
    await stack.start("rules-compiler")
    conf = {"interval": "200ms", "noTrafficInterval": "200ms", "failTrafficOnPanic": True}
    conf |= {"unhealthyThreshold": 1, "http": {"path": "/"}}
    await user.apply(policy("MeshHealthCheck", "check", "shop", to_service("web"), conf))
    backend.status = 500
    verdict = await user.verdict_becomes(web, state="not_ready", reason="BackendUnreachable")
    assert "MeshHealthCheck" in verdict["message"]
    # A first probe may have met the cluster as it was before the policy. No later one connects.
    connections = partial(envoy.stat, r"^cluster\.service/.*upstream_cx_total")
    before, backend.status = await connections(), 200
    await user.verdict_becomes(web, state="ok")
    assert await connections() == before


async def test_a_canary_that_answers_500_is_the_cause(user, envoy, web):
    async with echo_backend("canary") as canary:
        canary.status = 500
        refs = [{"name": name, "port": 80} for name in ("web", "canary")]
        await user.apply(service("canary"), endpoints("canary", canary.port))
        await user.apply(route("web", rule(backendRefs=refs)))
        async with traffic(envoy.status):
            verdict = await user.verdict_becomes(web, state="warn", reason="BackendFailing")
            assert verdict["cause"]["name"] == "canary"
            assert f"127.0.0.1:{canary.port}" in verdict["cause"]["message"]
            canary.status = 200
            await user.verdict_becomes(web, state="ok")


async def test_a_backend_that_hangs_is_seen_although_clients_give_up_first(user, envoy, web):
    async def give_up():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(envoy.get("/?delay=30"), 0.5)

    async with traffic(give_up):
        verdict = await user.verdict_becomes(web, state="warn", reason="BackendFailing")
    assert "no answer" in verdict["message"]


async def test_a_service_can_decline_probes_and_is_still_judged_by_its_traffic(user, envoy, web):
    connections = []
    server = await asyncio.start_server(lambda _, to: connections.append(to.close()), "127.0.0.1")
    async with server, echo_backend() as probed:
        quiet = annotated(service("quiet"), probe="false")
        await user.apply(quiet, endpoints("quiet", server.sockets[0].getsockname()[1]))
        await user.apply(route("quiet", rule("/quiet", "quiet")), endpoints("web", probed.port))
        await user.verdict_becomes(route("quiet"), state="ok")
        await probed.stop()
        await user.verdict_becomes(web, reason="BackendUnreachable")
        assert connections == []
        async with traffic(partial(envoy.status, "/quiet")):
            await user.verdict_becomes(route("quiet"), state="warn", reason="BackendFailing")


@pytest.mark.parametrize(("observe", "edit"), [(True, unobserving), (False, None)])
async def test_an_installation_that_observes_nothing_is_ready_and_says_so(
    stack, user, observe, edit
):
    await stack.start("intake", "xds", "health-aggregator", observe=observe)
    await Envoy.start(stack, edit=edit)
    await user.apply(service("web"), endpoints("web", free_port()), route("web"))
    await user.verdict_becomes(route("web"), state="ok", reason="NotObserved")
    explained = await holdshort("explain", f"a:{stack.gateway_port}/", bus=stack.nats_url)
    assert "no proxy observes" in explained.out


async def test_a_missing_envoy_is_one_cause_and_a_metric(stack, user, envoy, web):
    await user.apply(route("more", rule("/more")))
    await stack.stop("envoy")
    await eventually(lambda: causes(user), [("gateway", "NoProxy", 2)].__eq__)
    _, metrics = await stack.probe("xds", "/metrics")
    (line,) = (one for one in metrics.splitlines() if one.startswith("holdshort_gateway_proxies"))
    assert ('gateway="default/gateway"' in line, float(line.split()[-1])) == (True, 0)
    ours = "&".join(f"exclude-plugin={name}" for name in ("loader", "binder", "rules-compiler"))
    assert (await stack.probe("health-aggregator", f"/health?{ours}"))[0] == 200
    status, text = await stack.probe("health-aggregator", f"/health?gateways&{ours}")
    assert (status, json.loads(text)["reason"]) == (503, "GatewaysNotReady")

    stack.respawn("envoy")
    await eventually(lambda: causes(user), [].__eq__)
    assert (await stack.probe("health-aggregator", f"/health?gateways&{ours}"))[0] == 200


async def test_observation_goes_on_whichever_copy_of_xds_is_left(stack, user, backend):
    await stack.start("intake", "xds", "health-aggregator")
    await stack.start("xds", name="second")
    await Envoy.start(stack, edit=partial(also_using, stack, ["second"]))
    await user.apply(service("web"), endpoints("web", backend.port), route("web"))
    for copy in ("xds", "second"):
        await user.verdict_becomes(route("web"), state="ok")
        await stack.kill(copy)
        await backend.stop()
        await user.verdict_becomes(route("web"), state="not_ready", reason="BackendUnreachable")
        stack.respawn(copy)
        await stack.ready(copy)
        await backend.start()


async def test_no_byte_gets_through_the_probes_listener(user, envoy):
    received = []

    async def keep(reader, writer):
        received.append(await reader.read())
        writer.close()

    async def connect(cluster):
        reader, writer = await asyncio.open_unix_connection(
            f"\0holdshort-probes-{envoy.admin_port}"
        )
        writer.write(f"CONNECT a:1 HTTP/1.1\r\nholdshort-cluster: {cluster}\r\n\r\nearly".encode())
        status = (await reader.readline()).split()[1]
        writer.write(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        writer.close()
        return int(status)

    async with await asyncio.start_server(keep, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        await user.apply(annotated(service("web"), probe="false"), endpoints("web", port))
        await user.apply(route("web"))
        await eventually(lambda: user.verdict(route("web")), has(state="ok"))
        assert (await connect("xds"), await connect("service/shop/web/80")) == (404, 200)
        assert await eventually(lambda: received) == [b""]
