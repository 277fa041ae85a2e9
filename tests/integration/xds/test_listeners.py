"""Gateways, their listeners, and TLS."""

import json
import signal
import socket
import ssl

import aiohttp
import pytest
import trustme

from tests.support.documents import document, gateway, grant, listener, route, rule, secret
from tests.support.envoy import Envoy
from tests.support.listeners import backend_at
from tests.support.ports import accepts, free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("web", "api")

EDGE = "gateway.shop.edge"


def on_edge(name, backend="web", namespace="shop", hostnames=(), **parent):
    parents = [{"name": "edge", "namespace": "shop", **parent}]
    rules = rule(backend=backend)
    return route(name, rules, namespace=namespace, parentRefs=parents, hostnames=list(hostnames))


@pytest.fixture
async def edge(stack, envoy):
    """A second proxy, for the Gateway shop/edge."""
    return await Envoy.start(stack, EDGE, "edge")


async def test_listeners_come_and_go_and_each_gateway_has_its_own_routes(
    envoy, edge, user, settle, remove
):
    first, second, third = free_port(), free_port(), free_port()
    await settle(gateway("edge", listener(first, "a"), listener(second, "b")))
    await settle(on_edge("a", sectionName="a"))
    await settle(on_edge("b", "api", port=second))
    assert [await backend_at(first), await backend_at(second)] == ["web", "api"]
    assert await envoy.status() == 404

    await settle(gateway("edge", listener(third, "a")))
    await user.readiness_becomes("xds", on_edge("b"), state="error", reason="NoMatchingParent")
    assert await backend_at(third) == "web"

    await remove(gateway("edge"))
    await eventually(lambda: accepts(third), lambda is_open: not is_open)
    await settle(gateway("edge", listener(first, "a")))
    assert await backend_at(first) == "web"


async def test_an_applied_gateway_overrides_the_default_one_until_it_is_deleted(
    stack, envoy, user, settle, remove
):
    await settle(route("web"))
    await settle(own := gateway("gateway", listener(stack.gateway_port), namespace="default"))
    await user.readiness_becomes("xds", route("web"), reason="NotAllowedByListeners")
    assert await envoy.status() == 404

    await remove(own)
    await user.readiness_becomes("xds", route("web"), state="ok")
    assert await envoy.status() == 200


async def test_hostnames_intersect_and_a_request_belongs_to_one_listener(edge, settle):
    port = free_port()
    await settle(
        gateway(
            "edge",
            listener(port, "any"),
            listener(port, "wild", hostname="*.shop.example"),
            listener(port, "exact", hostname="pay.shop.example"),
        )
    )
    await settle(on_edge("any", sectionName="any"))
    await settle(on_edge("wild", "api", hostnames=["*.example", "b.other"], sectionName="wild"))
    hidden = on_edge("hidden", hostnames=["pay.shop.example"], sectionName="any")
    await settle(hidden, state="error", reason="NoMatchingListenerHostname")
    stray = on_edge("stray", hostnames=["a.other"], sectionName="exact")
    await settle(stray, state="error", reason="NoMatchingListenerHostname")

    expected = {
        "b.other": "web",
        "x.example": "web",
        "a.shop.example": "api",
        "pay.shop.example": 404,
    }
    assert {host: await backend_at(port, host) for host in expected} == expected


async def test_allowed_routes_follow_namespace_labels(edge, user, settle):
    port = free_port()
    allowed = {"namespaces": {"from": "Selector", "selector": {"matchLabels": {"edge": "yes"}}}}
    await settle(gateway("edge", listener(port, allowedRoutes=allowed)))
    await settle(on_edge("web"), state="error", reason="NotAllowedByListeners")

    await user.apply(document("v1", "Namespace", "shop", None, labels={"edge": "yes"}))
    await user.readiness_becomes("xds", on_edge("web"), state="ok")
    assert await backend_at(port) == "web"


async def test_a_busy_port_fails_its_own_listener_until_it_is_free(edge, user, settle):
    busy, free = free_port(), free_port()
    entrance = gateway("edge", listener(busy, "busy"), listener(free, "free"))
    with socket.create_server(("127.0.0.1", busy)):
        said = await settle(entrance, state="warn", reason="ProxyRefused")
        assert "already in use" in said["message"]
        await settle(on_edge("stuck", sectionName="busy"), reason="ListenerNotReady")
        await settle(on_edge("fine", sectionName="free"))
        await settle(
            on_edge("both", hostnames=["a.example"]), state="warn", reason="ListenerNotReady"
        )
        assert await backend_at(free) == "web"

    await user.readiness_becomes("xds", on_edge("stuck"), state="ok")
    assert await backend_at(busy) == "web"


async def test_a_route_says_itself_that_the_implied_gateways_port_is_busy(stack, user, settle):
    await stack.stop("envoy")
    with socket.create_server(("127.0.0.1", stack.gateway_port)):
        Envoy.launch(stack)
        said = await settle(route("web"), reason="ListenerNotReady")
    assert "already in use" in said["message"]
    assert all(dependency["role"] != "waits" for dependency in said["depends_on"])
    await user.readiness_becomes("xds", route("web"), state="ok")


def certificate(authority, name, host, namespace="shop"):
    issued = authority.issue_cert(host)
    pems = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    return secret(name, namespace, **{key: pem.bytes().decode() for key, pem in pems.items()})


def https(port, name, hostname, **reference):
    tls = {"certificateRefs": [{"name": name, **reference}]}
    return listener(port, name, "HTTPS", hostname=hostname, tls=tls)


def trusting(authority):
    context = ssl.create_default_context()
    authority.configure_trust(context)
    return context


async def secure_backend_at(port, host, authority):
    try:
        return await backend_at(port, host, ssl=trusting(authority), server_hostname=host)
    except aiohttp.ClientError:
        return None


async def test_sni_picks_the_certificate_and_a_missing_one_closes_only_its_listener(
    edge, user, settle
):
    port, ours, theirs = free_port(), trustme.CA(), trustme.CA()
    await user.apply(
        certificate(ours, "a", "a.example"), certificate(theirs, "b", "*.b.example", "keys")
    )
    entrance = gateway(
        "edge", https(port, "a", "a.example"), https(port, "b", "*.b.example", namespace="keys")
    )
    await settle(entrance, state="warn", reason="RefNotPermitted")
    await settle(on_edge("a", sectionName="a"))
    await settle(on_edge("b", "api", sectionName="b"), reason="ListenerNotReady")
    assert await secure_backend_at(port, "a.example", ours) == "web"
    assert await secure_backend_at(port, "x.b.example", theirs) is None

    await user.apply(grant("keys", "Gateway", "shop", "Secret"))
    await user.readiness_becomes("xds", on_edge("b"), state="ok")
    assert await secure_backend_at(port, "x.b.example", theirs) == "api"

    misdirected = {"ssl": trusting(ours), "server_hostname": "a.example"}
    assert await backend_at(port, "x.b.example", **misdirected) == 421
    assert await backend_at(port, "unknown.example", **misdirected) == 404

    async def explained(host):
        asked = {"url": f"https://a.example:{port}/", "gateway": "shop/edge"}
        body = json.dumps(asked | {"headers": {"Host": host}}).encode()
        found = await user.request("holdshort.query.explain", body)
        return found["route"] or found["cause"]["reason"]

    assert await explained("a.example") == "shop/a"
    assert await explained("x.b.example") == "Misdirected"
    assert await explained("unknown.example") == "NoListener"

    await user.delete(secret("a"))
    said = await user.readiness_becomes("xds", entrance, reason="InvalidCertificateRef")
    assert said["depends_on"][0]["name"] == "a"


async def test_a_certificate_rotates_without_dropping_a_connection(stack, edge, user, settle):
    port, old, new = free_port(), trustme.CA(), trustme.CA()
    await user.apply(certificate(old, "a", "a.example"))
    await settle(gateway("edge", https(port, "a", "a.example")))
    await settle(on_edge("web"))
    options = {
        "ssl": trusting(old),
        "server_hostname": "a.example",
        "headers": {"Host": "a.example"},
    }

    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"https://127.0.0.1:{port}/ws", **options) as connection,
    ):
        await user.apply(rotated := certificate(new, "a", "a.example"))
        await eventually(lambda: secure_backend_at(port, "a.example", new))
        await stack.kill("xds")
        await stack.start("xds")
        await settle(on_edge("web", "api"))

        rotated["stringData"]["tls.key"] = certificate(new, "a", "x")["stringData"]["tls.key"]
        await user.apply(rotated)
        await user.readiness_becomes("intake", rotated, reason="Invalid")
        assert await secure_backend_at(port, "a.example", new) == "api"

        await connection.send_str("still here")
        assert await connection.receive_str() == "web: still here"
    assert await edge.stat("listener_manager.listener_(modified|removed)") == 0


async def test_a_route_is_not_ok_before_its_new_listener_is_acknowledged(stack, edge, user, settle):
    await settle(gateway("edge", listener(free_port())))
    await settle(on_edge("web"))
    stack.processes["edge"].process.send_signal(signal.SIGSTOP)
    await user.apply(gateway("edge", listener(port := free_port())))
    await user.readiness_becomes("xds", on_edge("web"), reason="AwaitingProxy")

    stack.processes["edge"].process.send_signal(signal.SIGCONT)
    await user.readiness_becomes("xds", on_edge("web"), state="ok")
    assert await backend_at(port) == "web"


async def test_a_route_does_not_wait_for_a_gateway_that_it_has_left(stack, edge, settle):
    await settle(gateway("edge", listener(free_port())))
    await settle(on_edge("web"))
    await settle(route("web"))
    stack.processes["edge"].process.send_signal(signal.SIGSTOP)
    await settle(on_edge("other"), reason="AwaitingProxy")

    await settle(route("web", rule("/edited")))
