"""What nothing carries out says so, and so does a subject that names nothing."""

import json

import pytest

from tests.support.commands import holdshort
from tests.support.documents import (
    GATEWAY_API,
    document,
    endpoints,
    gateway,
    https_listener,
    listener,
    route,
    rule,
    service,
)
from tests.support.envoy import Envoy, echo_backend
from tests.support.kuma import kuma
from tests.support.ports import free_port
from tests.support.waiting import eventually

INGRESS = document("networking.k8s.io/v1", "Ingress", "web", spec={})
MESH = document("kuma.io/v1alpha1", "Mesh", "default", None, spec={"mtls": {"enabledBackend": "a"}})
PERMISSION = kuma("MeshTrafficPermission", "none", "shop")
A, B = route("a", rule("/a")), route("b", rule("/b"))


def deny_all(kind="HTTPRoute", namespace="shop", field="targetRefs", **target):
    aim = [{"group": GATEWAY_API.split("/")[0], "kind": kind, **target}]
    spec = {field: aim, "authorization": {"defaultAction": "Deny"}}
    return document("gateway.envoyproxy.io/v1alpha1", "SecurityPolicy", "no", namespace, spec=spec)


@pytest.fixture
async def envoy(stack, user):
    await stack.start("intake", "xds", "health-aggregator", notice_seconds=5)
    envoy = await Envoy.start(stack)
    async with echo_backend() as web:
        await user.apply(service("web"), endpoints("web", web.port), A, B)
        for one in (A, B):
            await user.verdict_becomes(one, state="ok")
        yield envoy


async def test_the_resource_and_the_routes_that_it_aims_at_are_warn(stack, user, envoy):
    async def states():
        return [(await user.verdict(one))["state"] for one in (A, B)]

    database = document("example.com/v1", "Database", "db", spec={"targetRef": {"kind": "Pod"}})
    await user.apply(INGRESS, MESH, database, policy := deny_all(name="a"))
    for one in (INGRESS, MESH, policy, A):
        verdict = await user.verdict_becomes(one, state="warn", reason="NotEnforced")
    assert verdict["cause"]["kind"] == "SecurityPolicy"
    assert [(await user.verdict(one))["state"] for one in (B, database)] == ["ok", "ok"]

    await stack.kill("intake")
    await stack.start("intake")
    await user.verdict_becomes(MESH, state="warn", reason="NotEnforced")

    await user.apply(deny_all(field="targetSelectors", matchLabels={"tier": "inner"}))
    await eventually(states, lambda found: found == ["ok", "ok"])
    await user.apply(B | {"metadata": B["metadata"] | {"labels": {"tier": "inner"}}})
    await eventually(states, lambda found: found == ["ok", "warn"])
    await user.apply(for_gateway := deny_all("Gateway", "default", name="gateway"))
    await eventually(states, lambda found: found == ["warn", "warn"])

    stranger = deny_all(namespace="other", name="a")
    stranger["spec"]["targetRefs"][0]["namespace"] = "shop"
    await user.apply(stranger)
    for one in (policy, for_gateway):
        await user.delete(one)
    await eventually(states, lambda found: found == ["ok", "ok"])


async def test_check_plan_and_apply_say_it_too(stack, user, envoy):
    documents = [INGRESS, MESH, PERMISSION, deny_all(name="a")]
    for command in ("check", "plan", "apply"):
        done = await holdshort(command, "-f", "-", bus=stack.nats_url, stdin=documents)
        assert done.status == 0
        for one in documents:
            assert f"warning: {one['kind']} " in done.out + done.err, command
    checked = await holdshort("check", "-f", "-", "-o", "json", stdin=documents)
    assert [one["reason"] for one in checked.json()["warnings"]] == ["NotEnforced"] * 4

    edit = [route("a", rule("/edited"))]
    for command in (["plan"], ["apply", "--wait"]):
        done = await holdshort(*command, "-f", "-", bus=stack.nats_url, stdin=edit)
        assert "warning: HTTPRoute shop/a: NotEnforced" in done.out + done.err, command


async def test_a_wait_tells_of_a_listener_that_is_closed(stack, envoy):
    listeners = listener(stack.gateway_port), https_listener(free_port(), "absent")
    edit = [gateway("gateway", *listeners, namespace="default")]
    done = await holdshort("apply", "--wait", "-f", "-", bus=stack.nats_url, stdin=edit)
    assert (done.status, "InvalidCertificateRef" in done.err) == (0, True), done.err


async def test_a_malformed_subject_is_told_apart_and_expires(stack, user, envoy):
    shown_as = {
        "HTTPRoute.shop.a": "HTTPRoute.shop.a",
        "httproutes.shop.a": "httproutes.shop.a",
        "httproute.a": "httproute.n/a.a",
        "httproute": "httproute.n/a.n/a",
        "httproute.shop.café": "httproute.shop.n/a",
    }
    for subject, key in shown_as.items():
        await user.publish(subject, json.dumps(A).encode())
        said = await user.verdict_becomes(key, kind="Subject", reason="MalformedSubject")
        assert f"apply.{key}" in said["message"]
    for key in shown_as.values():
        await user.verdict_becomes(key, state="gone")
    await eventually(user.overall, lambda overall: not overall["resources"]["error"])
    assert await envoy.status("/a") == 200
