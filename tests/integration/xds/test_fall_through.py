"""A public `/` stands beside a protected `/admin`, and must never serve it.

Unless a test starts the loader, a request that reaches its protected rule is answered with 503.
"""

import json

import pytest

from tests.support.bundles import ALLOW, only
from tests.support.commands import holdshort
from tests.support.documents import bundle, gateway, listener, misspelt, route, rule
from tests.support.envoy import traffic
from tests.support.user import key_of
from tests.support.waiting import eventually

ADMIN = route("admin", rule("/admin", bundle="staff"))
FOR_ALL = {"allowedRoutes": {"namespaces": {"from": "All"}}}


@pytest.fixture(autouse=True)
async def lobby(web, settle):
    await settle(route("lobby"))


@pytest.fixture
def comes_to(envoy):
    async def comes_to(status, path, **options):
        await eventually(lambda: envoy.status(path, **options), lambda found: found == status)

    return comes_to


def protecting(*matches):
    return route("admin", rule(bundle="staff", matches=list(matches)))


async def test_a_rejected_new_route_closes_what_it_names_until_it_is_mended(
    stack, envoy, user, settle, comes_to
):
    await user.apply(misspelt(ADMIN))
    await comes_to(500, "/admin/users")
    assert [await envoy.status(path) for path in ("/", "/admins", "/ADMIN")] == [200, 200, 400]
    said = await user.readiness("intake", ADMIN)
    assert (said["state"], "/admin on any host answers 500" in said["message"]) == ("error", True)
    found = await user.request("holdshort.query.explain", b'{"url": "a/admin"}')
    assert (found["cause"]["name"], found["cause"]["reason"]) == ("admin", "Invalid")
    for command in ("check", "apply"):
        refused = await holdshort(command, "-f", "-", bus=stack.nats_url, stdin=[misspelt(ADMIN)])
        assert (refused.status, "must be PolicyBundle" in refused.err) == (1, True)

    async with traffic(lambda: envoy.status("/admin")) as seen:
        revision = await user.publish("httproute.shop.admin", b"{")
        await user.readiness_becomes("intake", ADMIN, revision=revision)
        for component in ("intake", "xds"):
            await stack.kill(component)
            await stack.start(component)
        await settle(ADMIN, reason="BundleNotReady")
        await comes_to(503, "/admin")
    assert set(seen) <= {500, 503}


async def test_deleting_a_rejected_route_ends_its_closure(user, comes_to):
    await user.apply(route("admin", rule("/admin", bundle="staff", retries=2)))
    await comes_to(500, "/admin")
    await user.delete(ADMIN)
    await comes_to(200, "/admin")


async def test_a_closure_takes_nothing_that_a_valid_route_could_not(
    stack, envoy, user, settle, comes_to
):
    await user.apply(misspelt(route("admin", rule("/admin", bundle="staff"), namespace="other")))
    await user.apply(misspelt(route("all", rule("/", bundle="staff"))))
    await comes_to(500, "/admin")
    assert await envoy.status("/") == 200

    shop_only = {
        "from": "Selector",
        "selector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}},
    }
    own = listener(stack.gateway_port, allowedRoutes={"namespaces": shop_only})
    await settle(gateway("gateway", own, namespace="default"))
    assert await envoy.status("/admin") == 200


async def test_a_rejected_edit_closes_only_what_an_unresolved_filter_was_to_protect(
    envoy, user, settle, comes_to
):
    await settle(route("a", rule("/a"), rule("/b", bundle="staff")), reason="BundleNotReady")
    revision = await user.apply(route("a", rule("/a", bundle="staff", retries=2)))
    await user.readiness_becomes("intake", route("a"), revision=revision, state="warn")
    await settle(route("later", rule("/later")))
    assert await envoy.status("/a") == 200

    await user.apply(misspelt(route("a", rule("/a", bundle="staff"), rule("/b", bundle="staff"))))
    await comes_to(500, "/a")
    assert await envoy.status("/b") == 503


async def test_a_listener_for_a_host_leaves_precedence_to_the_routes_own_hostnames(
    stack, envoy, settle
):
    await settle(route("wild", rule("/admin/users"), rule("/"), hostnames=["*.shop.test"]))
    own = route("admin", rule(bundle="staff"), hostnames=["admin.shop.test"])
    await settle(own, reason="BundleNotReady")
    port = stack.gateway_port
    listeners = (
        listener(port, "any", **FOR_ALL),
        listener(port, hostname="admin.shop.test", **FOR_ALL),
    )
    async with traffic(lambda: envoy.status("/admin/users", host="admin.shop.test")) as seen:
        await settle(gateway("gateway", *listeners, namespace="default"))
        seen.append(await envoy.status("/", host="admin.shop.test"))
    assert set(seen) == {503}
    assert await envoy.status(host="www.shop.test") == 200


def regex(value):
    return {"type": "RegularExpression", "value": value}


def role(value, **fields):
    return [{"name": "role", "value": value, **fields}]


async def test_no_other_spelling_of_a_protected_match_falls_to_a_broader_route(envoy, user, settle):
    guarded = protecting(
        {"path": {"value": "/admin"}},
        {"path": {"value": "/caf%C3%A9"}},
        {"path": {"value": "/" + "kiss" * 200}},
        {"path": {"type": "Exact", "value": "/exact"}},
        {"path": regex("^/users/[0-9]+/keys$")},
        {"path": regex("/r/(?:[^/:]{1,9}):purge")},
        {"path": {"value": "/read"}, "method": "GET"},
        {"path": {"value": "/header"}, "headers": role("admin")},
        {"path": {"value": "/pattern"}, "headers": role("^adm.*$", type="RegularExpression")},
        {"path": {"value": "/host"}, "headers": [{"name": "Host", "value": "inner.test"}]},
        {"path": {"value": "/query"}, "queryParams": role("admin")},
        {"path": {"value": "/search"}, "queryParams": role("adm.*", type="RegularExpression")},
    )
    await settle(guarded, reason="BundleNotReady")
    await settle(route("open", rule("/Admin"), rule("/admin/open")))
    refused = (
        "/ADMIN /aDmin/x /ADMIN/open /adm%C4%B1n /CAF%C3%89 /exact/ /EXACT /USERS/1/keys "
        "/r/x%3Apurge /users/1;a/keys /users/1/keys/ /query?role=a&role=admin /query?role=%61dmin "
        "/query?%72ole=admin /query?a=1;role=admin /query?ROLE=Admin /search?role=a&role=adm "
        f"/search?role=%61dm /{'KISS' * 200}"
    )
    served = (
        "/Admin /admin/open /admins /exact/x /users/a/keys /query?role=admins /query?a=admin "
        "/search?role=a%20b /header /x;y"
    )
    expected = {
        **{("GET", target, ()): 400 for target in refused.split()},
        **{("GET", target, ()): 200 for target in served.split()},
        ("HEAD", "/read", ()): 400,
        ("POST", "/read", ()): 200,
        ("GET", "/header", (("role", "a, admin"),)): 400,
        ("GET", "/header", (("role", "ADMIN"),)): 400,
        ("GET", "/header", (("role", "admins"),)): 200,
        ("GET", "/pattern", (("role", "a,adm"),)): 400,
        ("GET", "/host", (("Host", "INNER.test:80"),)): 400,
    }
    for (method, target, headers), status in expected.items():
        assert await envoy.status(target, method=method, headers=headers) == status, target
        question = json.dumps({"url": f"a{target}", "method": method, "headers": dict(headers)})
        cause = (await user.request("holdshort.query.explain", question.encode()))["cause"]
        assert (cause and cause["reason"]) == ("PathRefused" if status == 400 else None), target

    for values in (("admin", "admin"), ("a", "admin"), ("admin", "a")):
        assert await envoy.status("/header", headers=[("role", one) for one in values]) == 503


async def test_a_held_edit_does_not_inherit_requests_whose_protection_goes(
    envoy, user, settle, remove
):
    await settle(ADMIN, reason="BundleNotReady")
    absent = {"group": "servicebinding.io", "kind": "ServiceBinding", "name": "absent"}
    await settle(route("lobby", rule("/shop", absent)), state="warn", reason="BindingNotReady")
    assert await envoy.status("/") == 200
    async with traffic(lambda: envoy.status("/admin")) as seen:
        await remove(ADMIN)
        seen.append(await envoy.status("/admin"))
    assert (seen[-1], set(seen)) == (404, {404, 503})


async def test_a_held_edit_does_not_leave_a_weaker_policy_to_requests_whose_protection_goes(
    stack, envoy, user, settle, comes_to
):
    await stack.start("loader")
    await user.apply(*(bundle(name, files={"p.rego": only(name)}) for name in ("staff", "eve")))
    await settle(ADMIN)
    await settle(route("lobby", rule(bundle="eve")))
    moved = route("lobby", rule(bundle="eve"), rule("/admin", bundle="absent"))
    async with traffic(lambda: envoy.status("/admin", headers={"x-user": "eve"})) as seen:
        await user.batch("move", moved, key_of(ADMIN), commit=2)
        await comes_to(503, "/admin")
    assert set(seen) <= {403, 503}


async def test_a_bundle_is_not_loosened_under_a_route_that_is_leaving_it(
    stack, envoy, user, settle, comes_to
):
    await stack.start("loader")
    await user.apply(bundle("staff", files={"p.rego": only("ada")}))
    await settle(ADMIN)
    await settle(route("docs", rule("/docs", bundle="staff")))
    loosened = bundle("staff", files={"p.rego": ALLOW})
    async with traffic(lambda: envoy.status("/admin")) as seen:
        await user.batch("split", loosened, route("admin", rule("/admin", bundle="new")), commit=2)
        await comes_to(200, "/docs")
        await comes_to(503, "/admin")
    assert set(seen) <= {403, 503}


async def test_requests_that_are_new_to_a_bundle_wait_for_its_newest_revision(
    stack, envoy, user, settle, comes_to
):
    await stack.start("loader")
    await user.apply(bundle("staff", files={"p.rego": ALLOW}))
    await settle(route("admin", rule("/docs", bundle="staff")))
    wider = route("admin", rule("/docs", bundle="staff"), rule("/admin", bundle="staff"))
    billing = route("billing", rule("/billing", bundle="staff"))
    await user.batch("typo", bundle("staff", files={"p.rego": "}"}), wider, billing, commit=3)
    for _ in ("at first", "after a restart"):
        for one in (wider, billing):
            await user.readiness_becomes("xds", one, state="not_ready", reason="BundleNotReady")
        assert [await envoy.status(p) for p in ("/docs", "/admin", "/billing")] == [200, 503, 503]
        await stack.stop("xds")
        await stack.start("xds")
    explained = await holdshort("explain", "http://shop.test/admin", bus=stack.nats_url)
    assert "BundleNotReady" in explained.out

    async with traffic(lambda: envoy.status("/admin")) as seen:
        await user.apply(bundle("staff", files={"p.rego": only("ada")}))
        await comes_to(403, "/admin")
    assert set(seen) <= {403, 503}
    await user.readiness_becomes("xds", billing, state="ok")
