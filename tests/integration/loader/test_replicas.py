"""Several loaders behind one Envoy."""

import asyncio
import json
import signal

import pytest

from tests.support.bundles import ALLOW, only, rego, tarball
from tests.support.documents import bundle, endpoints, route, rule, service
from tests.support.envoy import Envoy, echo_backend, fetch, traffic
from tests.support.waiting import eventually, has

ORDERS = route("orders", rule(bundle="orders"))


class Site:
    def __init__(self, stack, user, envoy):
        self.stack, self.user, self.envoy = stack, user, envoy

    async def start(self, *names, **settings):
        for name in names:
            self.stack.launch("loader", name=name, **settings)
        for name in names:
            await self.stack.ready(name)

    async def asked(self):
        """The loaders that Envoy would ask about `orders`."""
        listed = (await fetch(self.envoy.admin_port, "/clusters")).body.decode()
        return {
            name
            for name in ("a", "b")
            if f"policybundle/shop/orders::{self.stack.address(name, 'envoy_authz')}:" in listed
        }

    async def comes_to_ask(self, *names):
        await eventually(self.asked, lambda found: found == set(names))

    def signal(self, name, number):
        self.stack.processes[name].process.send_signal(number)

    async def rulings(self):
        """The first answer to each of several decision queries."""
        trial = {"bundle": "policybundle.shop.orders", "method": "GET", "scheme": "http"}
        body = json.dumps(trial | {"host": "a", "target": "/", "headers": {}, "options": {}})
        return [
            await self.user.request("holdshort.query.decision", body.encode()) for _ in range(10)
        ]


@pytest.fixture
async def site(stack, user):
    await stack.start("intake", "xds", "health-aggregator")
    async with echo_backend() as web:
        await user.apply(service("web"), endpoints("web", web.port), ORDERS)
        await user.apply(bundle("orders", files={"p.rego": ALLOW}))
        yield Site(stack, user, await Envoy.start(stack))


async def test_rolling_killing_or_freezing_a_loader_costs_no_request(site, stack, user):
    await site.start("a", "b")
    await site.comes_to_ask("a", "b")
    await user.verdict_becomes(ORDERS, state="ok")
    verdicts = await user.record("holdshort.health.resource.httproute.shop.orders")
    async with traffic(site.envoy.status, clients=4) as statuses:
        for name in "ab":
            await stack.stop(name)
            await site.start(name)
            await site.comes_to_ask("a", "b")

        site.signal("a", signal.SIGSTOP)
        await site.comes_to_ask("b")
        await eventually(lambda: site.envoy.stat("upstream_rq_per_try_timeout"))
        site.signal("a", signal.SIGCONT)
        await site.comes_to_ask("a", "b")

        await stack.kill("b")
        await site.comes_to_ask("a")
    assert set(statuses) == {200}
    assert all(verdict["ready"] for _, verdict in verdicts)


async def test_a_policy_is_not_blamed_for_its_loaders_freeze(loader, stack, user, server):
    request = {"method": "GET", "url": server.hang("never"), "timeout": "60s"}
    await loader.start(decision_seconds=1, allow_http_send=True)
    await stack.start("loader", name="awake", decision_seconds=1.5, allow_http_send=True)
    await loader.load("orders", rego(f"allow if http.send({json.dumps(request)})"))
    await eventually(lambda: user.readiness("loader", bundle("orders"), "awake"), has(state="ok"))

    check = asyncio.create_task(loader.status("orders"))
    await eventually(lambda: server.asked("never"))
    stack.processes["loader"].process.send_signal(signal.SIGSTOP)
    # Once the other loader has blamed the slow policy, the frozen one is well past its deadline.
    port = stack.address("awake", "envoy_authz").split(":")[1]
    assert (await fetch(port, "/shop/orders/")).status == 500
    stack.processes["loader"].process.send_signal(signal.SIGCONT)
    assert await check == 503  # which Envoy tries again


async def test_a_stopping_loader_answers_until_checks_cease(site, stack):
    await site.start("a", drain_seconds=30)
    await site.comes_to_ask("a")
    port = stack.address("a", "authz").split(":")[1]

    async def check():
        headers = {"x-forwarded-method": "GET", "x-forwarded-uri": "/"}
        return (await fetch(port, "/authz/shop/orders", headers=headers)).status

    async with traffic(check) as statuses:
        site.signal("a", signal.SIGTERM)
        await site.comes_to_ask()
        before = len(statuses)
        await eventually(lambda: len(statuses) > before + 50)
        assert (await stack.probe("a", "/readyz"))[0] == 503
    assert set(statuses) == {200}
    assert await stack.processes["a"].wait() == 0


async def test_a_bundles_last_loader_stays_until_the_bundle_is_deleted(site, stack, user):
    await site.start("a", namespaces="shop")
    await site.start("b", namespaces="billing")
    await site.comes_to_ask("a")
    site.signal("a", signal.SIGSTOP)
    await user.verdict_becomes(bundle("orders"), state="error", reason="NotCovered")
    await user.verdict_becomes(ORDERS, ready=False)
    assert await site.asked() == {"a"}

    await user.delete(bundle("orders"))
    await site.comes_to_ask()


async def test_a_loader_runs_only_its_namespaces(site, stack, user):
    invoices = bundle("invoices", "billing", files={"p.rego": only("ada")}, preload=True)
    await user.apply(invoices)
    await site.start("b", namespaces="billing,audit")
    await user.verdict_becomes(invoices, state="ok")
    verdict = await eventually(
        lambda: user.verdict(ORDERS), lambda v: (v["cause"] or {}).get("reason") == "NotCovered"
    )
    assert "namespace shop" in verdict["cause"]["message"]
    assert await site.envoy.status() == 503
    assert all(ruling["error"] for ruling in await site.rulings())

    await site.start("a", namespaces="shop")
    for document in (ORDERS, bundle("orders"), invoices):
        await user.verdict_becomes(document, state="ok")
    assert await site.asked() == {"a"}
    assert await user.stored("output.bundle.loader.a.policybundle.billing.invoices") is None
    assert all(ruling["allowed"] for ruling in await site.rulings())

    await stack.stop("a")
    await user.verdict_becomes(bundle("orders"), reason="NotCovered")


async def test_a_bundle_that_only_one_loader_can_run_is_ready(site, stack, user, tmp_path):
    (tmp_path / "orders.tar.gz").write_bytes(tarball(ALLOW))
    revision = await user.apply(bundle("orders", path="orders.tar.gz"))
    await site.start("a", bundle_root=tmp_path)
    await site.start("b")
    verdict = await user.verdict_becomes(
        bundle("orders"), state="warn", reason="SourceForbidden", active_revision=revision
    )
    assert verdict["message"].startswith("loader.a serves it, but loader.b does not")
    await user.verdict_becomes(ORDERS, ready=True)
    assert await site.asked() == {"a"}

    await stack.stop("a")
    await user.verdict_becomes(bundle("orders"), state="error", reason="SourceForbidden")


@pytest.mark.slow
async def test_a_check_that_no_loader_answers_fails_whatever_the_content_type(site, stack):
    """Envoy words its own errors as gRPC's, with the status 200, if a request looks like gRPC."""

    async def outcomes():
        kinds = ("application/grpc", "application/grpc+proto", "application/grpc-web", "text/plain")
        sent = (site.envoy.get(method="POST", headers={"content-type": kind}) for kind in kinds)
        return [
            answer.headers.get("grpc-status", answer.status)
            for answer in await asyncio.gather(*sent)
        ]

    failures = ["14", "14", 503, 503]
    await site.user.readiness_becomes("xds", ORDERS, reason="BundleNotReady")
    assert await outcomes() == failures
    await site.start("a")
    await site.comes_to_ask("a")
    await eventually(outcomes, lambda found: found == [200] * 4)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        site.signal("a", number)
        assert await outcomes() == failures
