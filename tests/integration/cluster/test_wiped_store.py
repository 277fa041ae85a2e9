"""Proxies keep what they have until an operator restores an export, or accepts the loss."""

import shutil

import pytest

from holdshort.contracts.components import Component
from tests.support.bindings import ROUTE, binding, deployment
from tests.support.bundles import only
from tests.support.commands import holdshort
from tests.support.documents import bundle, endpoints, route, rule, secret, service
from tests.support.envoy import Envoy, echo_backend, traffic
from tests.support.kuma import timeout, to_service
from tests.support.waiting import eventually, has

BOUND = {"group": "servicebinding.io", "kind": "ServiceBinding", "name": "api"}
ROUTES = [
    route("public"),
    route("bound", rule("/bound", backend=BOUND)),
    route("admin", rule("/admin", bundle="staff")),
]


@pytest.fixture
async def envoy(stack, user):
    await stack.start(*Component)
    envoy = await Envoy.start(stack)
    async with echo_backend() as web:
        await user.apply(
            service("web"),
            endpoints("web", web.port),
            timeout("patient", "shop", to_service("web"), "20s"),
            bundle("staff", files={"policy.rego": only("ada")}),
            secret("db", type="sql", uri=f"http://127.0.0.1:{web.port}"),
            deployment(),
            binding(),
            binding("api", workload=ROUTE | {"name": "bound"}),
            *ROUTES,
        )
        for one in ROUTES:
            await user.verdict_becomes(one, state="ok")
        yield envoy


async def wipe(stack):
    await stack.kill("nats")
    shutil.rmtree(stack.folder / "nats")
    await stack.start_nats()


async def health_says_why(user, *components):
    def says(overall):
        found = overall["components"] if overall else {}
        return all(has(reason="StoreLost")(found.get(name)) for name in components)

    overall = await eventually(user.overall, says)
    assert "holdshort restore" in overall["components"]["xds"]["message"]
    return overall


def visit(envoy):
    async def statuses():
        return [await envoy.status(path) for path in ("/", "/bound", "/admin")]

    return statuses


async def test_an_export_is_restored_without_a_failed_public_request(stack, user, envoy):
    async def restore(export, *flags):
        return await holdshort("restore", "-f", "-", *flags, bus=stack.nats_url, stdin=export.out)

    whole = await holdshort("export", "--secrets", bus=stack.nats_url)
    without_secrets = await holdshort("export", bus=stack.nats_url)
    async with traffic(visit(envoy), clients=1) as seen:
        await wipe(stack)
        assert not (await health_says_why(user, "xds", "loader", "binder"))["ready"]
        assert await envoy.status("/admin", headers={"x-user": "ada"}) == 200
        await stack.kill("binder")
        stack.launch("binder")
        await eventually(lambda: stack.log("binder").count("StoreLost") == 2)
        assert (stack.folder / "bindings/shop/web/db/type").read_text() == "sql"

        lacking = await restore(without_secrets, "--timeout", "10s")
        assert lacking.status == 1
        assert "proxies keep what they have" in lacking.err
        await health_says_why(user, "xds")

        assert (await restore(whole)).status == 0
        for one in ROUTES:
            await user.verdict_becomes(one, state="ok")
        await eventually(user.overall, has(state="ok"))
        assert await envoy.status("/admin", headers={"x-user": "ada"}) == 200
    assert {tuple(statuses) for statuses in seen} <= {(200, 200, 403), (200, 200, 503)}


async def test_the_loss_can_be_accepted(stack, user, envoy):
    await wipe(stack)
    await health_says_why(user, "xds")
    assert await envoy.status() == 200
    assert (await holdshort("restore", "--empty", bus=stack.nats_url)).status == 0
    await eventually(envoy.status, lambda status: status == 404)
    await eventually(user.overall, has(state="ok"))
    await eventually(lambda: not (stack.folder / "bindings/shop/web/db").exists())


async def test_a_proxy_is_spared_even_if_no_service_remembers_the_store(stack, user, envoy):
    export = await holdshort("export", "--secrets", bus=stack.nats_url)
    async with traffic(visit(envoy), clients=1) as seen:
        for component in Component:
            await stack.kill(component)
        await wipe(stack)
        await stack.start(*Component)
        await health_says_why(user, "xds")

        restored = await holdshort("restore", "-f", "-", bus=stack.nats_url, stdin=export.out)
        assert restored.status == 0
        for one in ROUTES:
            await user.verdict_becomes(one, state="ok")
        await eventually(user.overall, has(state="ok"))
    assert {tuple(statuses) for statuses in seen} <= {(200, 200, 403), (200, 200, 503)}


@pytest.mark.parametrize(
    ("needy", "needed"), [(ROUTES[1], "servicebinding.shop.api"), (ROUTES[2], "bundle.shop.staff")]
)
async def test_restore_waits_for_what_routes_name_and_no_export_holds(stack, user, needy, needed):
    """Such as a cluster's binding, or a bundle of the URL template."""
    await stack.start("intake", "health-aggregator")
    await user.apply(needy)
    lacking = await holdshort("restore", "--empty", "--timeout", "2s", bus=stack.nats_url)
    assert (lacking.status, needed in lacking.err) == (1, True)


async def test_restore_must_be_told_which(stack):
    refused = await holdshort("restore", bus=stack.nats_url)
    assert (refused.status, "either -f EXPORT or --empty" in refused.err) == (2, True)
