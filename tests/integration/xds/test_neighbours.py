"""What one namespace's routes do to another's, with the real Envoy."""

import asyncio
import json

import pytest

from tests.chaos.neighbour.name_server import silent_name_server
from tests.support.documents import endpoints, external_service, route, rule, service
from tests.support.envoy import Envoy, fetch
from tests.support.waiting import eventually


async def test_a_silent_name_server_holds_up_only_its_own_route(stack, user, backend, tmp_path):
    async with silent_name_server(tmp_path) as name_server:
        if name_server is None:
            pytest.skip("Envoy cannot be given a resolv.conf of its own")
        await stack.start("intake", "xds")
        envoy = await Envoy.start(stack, wrapper=name_server.wrapper)
        said = await user.record("holdshort.readiness.xds.test.httproute.shop.named")
        named = route("named", rule(backend="named"), hostnames=["named.test"])
        await user.apply(external_service("named", "a.silent.test"), named)
        await eventually(lambda: name_server.queries)

        other = route("other", namespace="other", hostnames=["other.test"])
        await user.apply(service("web", "other"), endpoints("web", backend.port, "other"), other)
        await user.readiness_becomes("xds", other, state="ok")
        assert await envoy.status(host="other.test") == 200

        # Envoy ACKed the cluster because it does not warm, and not because the lookup had ended.
        dump = await fetch(envoy.admin_port, "/config_dump?resource=dynamic_active_clusters")
        clusters = {
            one["cluster"]["name"]: one["cluster"] for one in json.loads(dump.body)["configs"]
        }
        assert clusters["service/shop/named/80"]["wait_for_warm_on_init"] is False
        assert await envoy.status(host="named.test") == 503

        # Its route waits for the lookup, and after that for a probe.
        await eventually(lambda: any("looking up" in (r.get("message") or "") for _, r in said))
        await eventually(lambda: said[-1][1]["state"] == "ok")
        assert {report["state"] for _, report in said[:-1]} == {"not_ready"}
        assert said[-1][1]["targets"][0][0]["awaits"] == "xds"


async def test_an_edited_name_warms_for_as_long_as_no_other_namespace_waits(
    stack, user, backend, tmp_path
):
    def named(host):
        made = external_service("named", host)
        made["spec"].pop("ports", None)
        return made

    async with silent_name_server(tmp_path) as name_server:
        if name_server is None:
            pytest.skip("Envoy cannot be given a resolv.conf of its own")
        await stack.start("intake", "xds")
        envoy = await Envoy.start(stack, wrapper=name_server.wrapper)
        ours = route("named", rule(backendRefs=[{"name": "named", "port": backend.port}]))
        await user.apply(named("localhost"), ours)
        await user.readiness_becomes("xds", ours, state="ok")
        await eventually(envoy.status, lambda status: status == 200)

        # The lookup takes a second to fail, and the old name serves meanwhile.
        asked = name_server.queries
        await user.apply(named("a.silent.test"))
        await eventually(lambda: name_server.queries > asked)
        await asyncio.sleep(0.3)  # past what a namespace may keep others waiting
        assert await envoy.status() == 200


async def test_one_silent_name_leaves_other_namespaces_warmed_on_a_first_push(
    stack, user, tmp_path
):
    async with silent_name_server(tmp_path) as name_server:
        if name_server is None:
            pytest.skip("Envoy cannot be given a resolv.conf of its own")
        await stack.start("intake", "xds")
        for namespace, host in (("shop", "a.silent.test"), ("other", "localhost")):
            named = external_service("named", host)
            named["metadata"]["namespace"] = namespace
            made = route("named", rule(backend="named"), namespace=namespace, hostnames=[host])
            await user.apply(named, made)
            await eventually(lambda made=made: user.readiness("xds", made))
        envoy = await Envoy.start(stack, wrapper=name_server.wrapper)
        await user.readiness_becomes("xds", made, state="ok")

        dump = await fetch(envoy.admin_port, "/config_dump?resource=dynamic_active_clusters")
        clusters = [one["cluster"] for one in json.loads(dump.body)["configs"]]
        (theirs,) = (one for one in clusters if one["name"] == "service/other/named/80")
        assert "wait_for_warm_on_init" not in theirs


async def test_both_routes_warn_while_a_public_one_overrides_another_namespace(
    user, envoy, web, settle, remove
):
    def public(name, path):
        redirect = [{"type": "RequestRedirect", "requestRedirect": {}}]
        made = rule(path, backendRefs=[], filters=redirect)
        return route(name, made, namespace="other", hostnames=["a.test"])

    async def overrides(document):
        conditions = (await user.readiness("xds", document)).get("conditions", ())
        return [one["message"] for one in conditions if one["reason"] == "ProtectionOverridden"]

    protected = route("admin", rule("/admin", bundle="staff"), hostnames=["a.test"])
    await settle(protected, reason="BundleNotReady")
    await settle(public("broad", "/"))
    assert not await overrides(protected)

    taker = public("taker", "/admin/users")
    report = await settle(taker, state="warn", reason="ProtectionOverridden")
    assert "HTTPRoute shop/admin" in report["message"]
    assert await envoy.status("/admin/users", host="a.test") == 302
    (message,) = await eventually(lambda: overrides(protected))
    assert "HTTPRoute other/taker" in message

    await settle(public("taker", "/users"))
    await eventually(lambda: overrides(protected), lambda found: not found)
    await settle(taker, reason="ProtectionOverridden")
    await remove(protected)
    await user.readiness_becomes("xds", taker, state="ok")
