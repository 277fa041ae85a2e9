"""Policies, certificates and users' own checks in verdicts, and the commands that act on them."""

import datetime
import re
import ssl
from functools import partial

import pytest
import trustme

from holdshort.client import Client
from tests.support.bundles import ALLOW, rego
from tests.support.commands import holdshort
from tests.support.documents import (
    annotated,
    bundle,
    endpoints,
    gateway,
    https_listener,
    route,
    rule,
    service,
    tls_secret,
)
from tests.support.envoy import echo_backend, fetch
from tests.support.ports import free_port
from tests.support.user import key_of
from tests.support.waiting import eventually


def orders(policy):
    return bundle("orders", files={"policy.rego": policy})


@pytest.mark.parametrize(
    ("decision", "error"),
    [("allow if input.nothing", "undefined"), ('allow := "yes"', "ill-typed")],
)
async def test_failing_decisions_are_a_cause_and_are_logged(
    stack, user, envoy, web, decision, error
):
    await stack.start("loader")
    protected = route("orders", rule("/orders", bundle="orders"))
    await user.apply(orders(rego(decision)), protected)
    await user.verdict_becomes(protected, state="ok")
    assert await envoy.status("/orders") == 503
    verdict = await user.verdict_becomes(protected, state="warn", reason="DecisionsFailing")
    assert (verdict["cause"]["kind"], error in verdict["cause"]["message"]) == (
        "PolicyBundle",
        True,
    )
    assert error in stack.log("loader")
    assert (await user.verdict(web))["state"] == "ok"
    explained = await holdshort("explain", f"a:{stack.gateway_port}/orders", bus=stack.nats_url)
    assert "DecisionsFailing" in explained.out.splitlines()[-1]

    revision = await user.apply(orders(ALLOW))
    await user.verdict_becomes(protected, state="ok")
    await eventually(
        lambda: user.stored("output.worked.policybundle.shop.orders"),
        lambda worked: worked == [revision],
    )


async def test_a_wait_ends_at_once_on_rego_that_does_not_compile(stack, user, envoy, web):
    def apply(*documents):
        flags = ["-f", "-", "--wait", "--timeout", "10m"]
        return holdshort("apply", *flags, bus=stack.nats_url, stdin=documents)

    await stack.start("loader")
    protected = route("orders", rule("/orders", bundle="orders"))
    for documents in ([orders("not rego"), protected], [protected]):
        failed = await apply(*documents)
        assert (failed.status, "PolicyInvalid" in failed.err) == (1, True)
    assert (await apply(orders(ALLOW), protected)).status == 0
    assert (await apply(orders("still not rego"))).status == 1


async def test_a_certificate_that_clients_refuse_is_the_cause(stack, user, envoy, web):
    def issue(host, begins=-1, ends=3600 * 24 * 90):
        now = datetime.datetime.now(datetime.UTC)
        not_before, not_after = (now + datetime.timedelta(seconds=s) for s in (begins, ends))
        issued = authority.issue_cert(host, not_before=not_before, not_after=not_after)
        return tls_secret("tls", issued, "default")

    authority, port, trust = trustme.CA(), free_port(), ssl.create_default_context()
    authority.configure_trust(trust)
    get = partial(fetch, port, host="a.example", ssl=trust, server_hostname="a.example")
    listener = https_listener(port, "tls", allowedRoutes={"namespaces": {"from": "All"}})
    await user.apply(issue("b.example"), gateway("gateway", listener, namespace="default"))
    await user.apply(route("web", hostnames=["a.example"]), route("b", hostnames=["b.example"]))
    verdict = await user.verdict_becomes(web, state="not_ready", reason="CertificateHostMismatch")
    assert (verdict["cause"]["kind"], verdict["cause"]["name"]) == ("Secret", "tls")
    await user.verdict_becomes(route("b"), state="ok")
    explained = await holdshort("explain", f"https://a.example:{port}/", bus=stack.nats_url)
    assert (explained.status, "is for b.example" in explained.out) == (1, True)

    await user.apply(issue("*.example", begins=-3600, ends=300))
    await user.verdict_becomes(web, state="warn", reason="CertificateExpiring")
    await user.apply(issue("a.example", begins=-3600, ends=3))
    await user.verdict_becomes(web, state="not_ready", reason="CertificateExpired")
    await user.verdict_becomes("secret.default.tls", reason="CertificateExpired")
    with pytest.raises(ssl.SSLError, match="expired"):
        await get()
    _, metrics = await stack.probe("xds", "/metrics")
    assert re.search(r'certificate_expiry_timestamp_seconds\{.*secret="default/tls"', metrics)

    await user.apply(issue("a.example"))
    await user.verdict_becomes(web, state="ok")
    await user.verdict_becomes("secret.default.tls", state="ok")
    assert (await get()).status == 200


async def test_a_programs_check_lowers_a_route_while_the_program_lives(stack, user, web):
    async with Client(stack.nats_url).plugin("checks") as plugin:
        plugin.observe("httproute.shop.web", "not_ready", "the cart is empty", "CheckFailed")
        verdict = await user.verdict_becomes(web, state="not_ready", reason="CheckFailed")
        assert verdict["conditions"][0]["observer"] == "checks"
        await stack.stop("nats")
        await stack.start_nats()
        await eventually(
            lambda: user.stored(f"readiness.checks.{plugin._instance.name}.{key_of(web)}")
        )
        plugin.observe("httproute.shop.web", "gone")
        await user.verdict_becomes(web, state="ok")
        plugin.observe("service.shop.web", "warn", "slow")
        assert (await user.verdict_becomes(web, state="warn"))["cause"]["kind"] == "Service"
    await user.verdict_becomes(web, state="ok")


async def test_an_edit_can_wait_for_its_backends(user, envoy, web):
    edit = annotated(route("web", rule(backend="next")), wait_for_backends="true")
    revision = await user.apply(edit)
    await user.verdict_becomes(web, state="warn", reason="BackendNotFound", revision=revision)
    await user.apply(service("next"))
    held = await user.verdict_becomes(web, state="warn", reason="NoEndpoints")
    assert (held["cause"]["name"], held["active_revision"] < revision) == ("next", True)
    assert (await envoy.get()).echo["backend"] == "web"

    async with echo_backend("next") as successor:
        await user.apply(endpoints("next", successor.port))
        await user.verdict_becomes(web, state="ok", active_revision=revision)
        assert (await envoy.get()).echo["backend"] == "next"


async def test_an_edit_does_not_wait_for_a_backend_that_was_down_before(user, web):
    rules = [rule(), rule("/idle", "idle")]
    await user.apply(service("idle"), route("web", *rules))
    await user.verdict_becomes(web, reason="NoEndpoints")
    revision = await user.apply(
        annotated(route("web", *rules, rule("/new")), wait_for_backends="true")
    )
    await user.verdict_becomes(web, reason="NoEndpoints", active_revision=revision)


async def test_rollback_skips_the_revisions_that_were_only_accepted(stack, user, envoy, web):
    def command(*arguments):
        return holdshort(arguments[0], "httproute", "shop/web", *arguments[1:], bus=stack.nats_url)

    await eventually(lambda: user.stored("output.worked.httproute.shop.web"))
    await user.apply(service("dead"), endpoints("dead", free_port()))
    for path in ("/", "/other"):
        revision = await user.apply(route("web", rule(path, "dead")))
        await user.verdict_becomes(web, reason="BackendUnreachable", active_revision=revision)
    for name in ("health-aggregator", "nats"):
        await stack.stop(name)
    await stack.start_nats()
    await stack.start("health-aggregator")
    listed = (await command("history", "-o", "json")).json()["revisions"]
    assert [one["worked"] for one in listed] == [True, False, False]

    assert (await command("rollback", "--last-working", "--wait")).status == 0
    assert await envoy.status() == 200
    again = await command("rollback", "--last-working")
    assert (again.status, "no earlier revision that worked" in again.err) == (1, True)
