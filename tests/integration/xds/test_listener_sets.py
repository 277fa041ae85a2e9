"""ListenerSets, and that one listener's change leaves the others alone."""

import aiohttp
import pytest
import trustme

from tests.support.documents import (
    document,
    endpoints,
    grant,
    https_listener,
    listener,
    misspelt,
    route,
    rule,
    service,
    tls_secret,
)
from tests.support.listeners import (
    EVERYONE,
    backend_at,
    default_gateway,
    listener_set,
    on_set,
    trusting,
)
from tests.support.ports import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("envoy", "web", "api")


async def test_a_set_joins_only_a_gateway_that_admits_it_and_takes_only_its_own_hosts(
    user, settle, remove
):
    port = free_port()
    own = listener_set("own", listener(port, hostname="a.shop.example"))
    await settle(own, state="error", reason="NotAllowed")
    await settle(
        inner := route("inner", rule(backend="api"), parentRefs=on_set("own")),
        reason="NoMatchingParent",
    )

    chosen = {"namespaces": {"from": "Selector", "selector": {"matchLabels": {"edge": "yes"}}}}
    await settle(default_gateway(listener(port), allowedListeners=chosen))
    await settle(outer := route("outer", hostnames=["a.shop.example"]))
    assert await backend_at(port, "a.shop.example") == "web"

    await user.apply(document("v1", "Namespace", "shop", None, labels={"edge": "yes"}))
    await user.readiness_becomes("xds", own, state="ok")
    await user.readiness_becomes("xds", inner, state="ok")
    await user.readiness_becomes("xds", outer, reason="NoMatchingListenerHostname")
    assert [await backend_at(port, host) for host in ("a.shop.example", "b.shop.example")] == [
        "api",
        404,
    ]

    await remove(own)
    await user.readiness_becomes("xds", outer, state="ok")
    await user.readiness_becomes("xds", inner, reason="NoMatchingParent")
    assert await backend_at(port, "a.shop.example") == "web"


async def test_a_later_set_cannot_close_or_enter_an_earlier_ones_listener(
    user, api, settle, remove
):
    port = free_port()
    await settle(default_gateway(listener(port), allowedListeners=EVERYONE))
    await settle(first := listener_set("first", listener(port, hostname="a.shop.example")))
    await settle(route("first", parentRefs=on_set("first")))

    same = listener(port, "same", hostname="a.shop.example")
    late = listener_set("late", same, listener(port, "tcp", "TCP"), namespace="other")
    said = await settle(late, state="error")
    assert {(one["listener"], one["reason"]) for one in said["conditions"]} == {
        ("same", "HostnameConflict"),
        ("tcp", "ProtocolConflict"),
    }
    assert "first" not in str(said)
    await user.apply(service("api", "other"), endpoints("api", api.port, "other"))
    taker = route("taker", rule("/x", "api"), namespace="other", parentRefs=on_set("late"))
    await settle(taker, state="error", reason="NotAllowedByListeners")
    assert await backend_at(port, "a.shop.example", path="/x") == "web"

    await remove(first)
    await user.readiness_becomes("xds", taker, state="ok")
    await user.readiness_becomes("xds", late, state="warn", reason="ProtocolConflict")
    assert await backend_at(port, "a.shop.example", path="/x") == "api"


async def test_other_listeners_and_certificates_change_and_no_connection_is_drained(
    envoy, user, settle, remove
):
    authority, port = trustme.CA(), free_port()

    def over_tls(host, name=None):
        return backend_at(port, host, ssl=trusting(authority), server_hostname=name or host)

    await user.apply(tls_secret("wide", authority.issue_cert("*.shop.example"), "default"))
    wide = https_listener(port, "wide", hostname="*.shop.example")
    await settle(default_gateway(wide, allowedListeners=EVERYONE))
    await settle(route("web"))
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(
            f"wss://127.0.0.1:{port}/ws",
            headers={"Host": "a.shop.example"},
            ssl=trusting(authority),
            server_hostname="a.shop.example",
        ) as socket,
    ):
        borrowed = https_listener(port, "wide", hostname="b.shop.example")
        borrowed["tls"]["certificateRefs"][0]["namespace"] = "default"
        await settle(added := listener_set("b", borrowed), state="error", reason="RefNotPermitted")
        await user.apply(grant("default", "ListenerSet", "shop", "Secret"))
        await user.readiness_becomes("xds", added, state="ok")
        await settle(route("b", rule(backend="api"), parentRefs=on_set("b")))
        assert [
            await over_tls("b.shop.example"),
            await over_tls("b.shop.example", "a.shop.example"),
        ] == [
            "api",
            421,
        ]

        await user.apply(tls_secret("wide", authority.issue_cert("*.shop.example"), "default"))
        await user.apply(tls_secret("new", authority.issue_cert("*.shop.example"), "default"))
        wide = https_listener(port, "new", hostname="*.shop.example")
        another = https_listener(port, "wide", "c", hostname="c.shop.example")
        await settle(default_gateway(wide, another, allowedListeners=EVERYONE))
        await remove(added)
        assert await over_tls("b.shop.example") == "web"

        # Any connection that was to be drained has been cut by now.
        draining = "^listener_manager.total_(filter_chains|listeners)_draining"
        await eventually(lambda: envoy.stat(draining), lambda count: count == 0)
        await socket.send_str("still there")
        assert await socket.receive_str() == "web: still there"


async def test_a_listener_serves_with_the_certificates_that_it_has(user, settle):
    authority, port = trustme.CA(), free_port()
    both = https_listener(port, "a")
    both["tls"]["certificateRefs"].append({"name": "b"})
    await user.apply(tls_secret("a", authority.issue_cert("a.shop.example"), "default"))
    said = await settle(
        entrance := default_gateway(both), state="warn", reason="InvalidCertificateRef"
    )
    assert "serves with what it has" in said["message"]
    await settle(route("a", hostnames=["a.shop.example"]))
    await settle(
        second := route("b", hostnames=["b.shop.example"]), reason="CertificateHostMismatch"
    )
    trust = trusting(authority)
    assert (
        await backend_at(port, "a.shop.example", ssl=trust, server_hostname="a.shop.example")
        == "web"
    )

    await user.apply(tls_secret("b", authority.issue_cert("b.shop.example"), "default"))
    await user.readiness_becomes("xds", entrance, state="ok")
    await user.readiness_becomes("xds", second, state="ok")
    assert (
        await backend_at(port, "b.shop.example", ssl=trust, server_hostname="b.shop.example")
        == "web"
    )


async def test_a_rejected_route_closes_what_it_was_to_protect_on_a_set(user, settle):
    port = free_port()
    await settle(default_gateway(listener(port), allowedListeners=EVERYONE))
    await settle(listener_set("own", listener(port, hostname="a.example")))
    await settle(route("all", parentRefs=on_set("own")))
    await user.apply(misspelt(route("admin", rule("/admin", bundle="x"), parentRefs=on_set("own"))))
    await eventually(lambda: backend_at(port, "a.example", path="/admin"), lambda got: got == 500)
