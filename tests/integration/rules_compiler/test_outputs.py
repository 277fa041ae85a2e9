"""What the rules-compiler stores for xds."""

import json

import pytest

from tests.support.documents import document, service
from tests.support.kuma import MESH, timeout, to_service
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
async def services(stack):
    await stack.start("intake", "rules-compiler")


async def settled(user, revision):
    watermark = "output.watermark.latest"
    await eventually(lambda: user.stored(watermark), lambda m: m and m["revision"] >= revision)


async def request_timeout(user, name, port="80"):
    """For the default Gateway, looked up as xds does."""
    proxy_class = (await user.stored("output.class.gateway.default.gateway"))["name"]
    for place in (f"{port}.service.shop.{name}", f"_.service.shop.{name}", "_.mesh._.default"):
        if rules := await user.stored(f"output.rules.{proxy_class}.{place}"):
            return rules["confs"]["MeshTimeout"]["http"]["requestTimeout"]
    return None


async def test_each_form_of_policy_reaches_the_default_gateway(user):
    universal = timeout("all", None, MESH, "90s")
    system = timeout("api", "kuma-system", to_service("api", namespace="shop"), "2s")
    producer = timeout("web", "shop", to_service("web"), "3s")
    await settled(
        user, await user.apply(universal, system, producer, *map(service, ("web", "api")))
    )
    assert [await request_timeout(user, n) for n in ("other", "api", "web")] == [
        "1m30s",
        "2s",
        "3s",
    ]

    await settled(user, await user.delete(producer))
    assert await request_timeout(user, "web") == "1m30s"
    await user.delete(system)
    await settled(user, await user.delete(universal))
    assert await request_timeout(user, "api") is None


async def test_a_port_has_rules_of_its_own(user):
    ports = [{"port": 80, "name": "main"}, {"port": 81, "name": "admin"}]
    web = document("v1", "Service", "web", spec={"ports": ports})
    narrow = timeout("admin", "shop", to_service("web", sectionName="admin"), "1s")
    await settled(
        user, await user.apply(web, timeout("web", "shop", to_service("web"), "3s"), narrow)
    )
    assert [await request_timeout(user, "web", port) for port in ("main", "admin")] == ["3s", "1s"]


@pytest.mark.parametrize("across_a_restart", [False, True])
async def test_a_proxy_changes_class_only_between_its_new_and_old_rules(
    stack, user, across_a_restart
):
    await settled(user, await user.apply(timeout("all", None, MESH, "9s")))
    seen = await user.record("holdshort.output.>")
    if across_a_restart:
        await stack.kill("rules-compiler")
    revision = await user.apply(timeout("edge", None, MESH, "1s", selects={"kind": "Dataplane"}))
    if across_a_restart:
        await eventually(lambda: user.stored("accepted.resource.meshtimeout.default.edge"))
        await stack.start("rules-compiler")
    await eventually(lambda: ("holdshort.output.watermark.latest", {"revision": revision}) in seen)

    steps = [(subject.split(".")[2], body is not None) for subject, body in seen]
    steps = [step for step in steps if step[0] in ("rules", "class")]
    assert steps == [("rules", True), ("class", True), ("rules", False)]
    assert await request_timeout(user, "web") == "1s"


async def test_a_bad_revision_leaves_the_last_good_policy(user):
    await settled(user, await user.apply(timeout("all", None, MESH, "9s")))
    bad = timeout("all", None, MESH, "-1s")
    await user.apply(bad)
    readiness = await user.readiness_becomes("intake", bad, state="warn", reason="Invalid")
    assert readiness["message"] == "spec.to[0].default.http.requestTimeout: must not be negative"
    assert await request_timeout(user, "web") == "9s"


async def test_a_query_is_answered_and_a_bad_one_explained(user):
    await settled(
        user, await user.apply(service("web"), timeout("t", "shop", to_service("web"), "3s"))
    )
    query = {"policy_type": "MeshTimeout", "proxy": "gateway.default"}
    query["destination"] = {"name": "web", "namespace": "shop"}
    assert await user.request("holdshort.query.rules", json.dumps(query).encode()) == {
        "conf": {"http": {"requestTimeout": "3s"}},
        "origins": [["t.shop", 0]],
        "matched": ["t.shop"],
        "set_by": {"http.requestTimeout": ["t.shop"]},
    }
    for body in (b"", b"\xff", b"[]", b"{}", json.dumps(query | {"proxy": "nobody"}).encode()):
        assert "see its log" not in (await user.request("holdshort.query.rules", body))["error"]
