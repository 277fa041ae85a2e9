"""An older copy of the store is treated as a lost store is: proxies keep what they have."""

import shutil

import pytest

from holdshort.contracts.components import Component
from tests.support.bundles import only
from tests.support.commands import holdshort
from tests.support.documents import bundle, endpoints, route, rule, service
from tests.support.envoy import Envoy, echo_backend, traffic
from tests.support.waiting import eventually, has

ADMIN, STALE = route("admin", rule("/admin", bundle="staff")), route("stale", rule("/admin/a"))


def staff(user):
    return bundle("staff", files={"policy.rego": only(user)}, preload=True)


@pytest.fixture
async def envoy(stack, user):
    """The copy lacks the protected route, and has a public one and a user that are no more."""
    await stack.start(*Component)
    envoy = await Envoy.start(stack)
    async with echo_backend() as web:
        await user.apply(service("web"), endpoints("web", web.port), route("lobby"), STALE)
        await user.verdict_becomes(STALE, state="ok")
        await user.verdict_becomes(staff("eve"), active_revision=await user.apply(staff("eve")))
        # An earlier recovery must not pass for the operator's word on this one.
        assert (await restore(stack, "--empty")).status == 0
        await stack.stop("nats")
        shutil.copytree(stack.folder / "nats", stack.folder / "copy")
        await stack.start_nats()
        await user.delete(STALE)
        revision = await user.apply(staff("ada"))
        await user.verdict_becomes(staff("ada"), active_revision=revision)
        await user.verdict_becomes(ADMIN, active_revision=await user.apply(ADMIN), state="ok")
        yield envoy


async def restore(stack, *flags, stdin=()):
    return await holdshort("restore", *flags, bus=stack.nats_url, stdin=stdin)


async def put_back(stack):
    await stack.kill("nats")
    shutil.rmtree(stack.folder / "nats")
    shutil.copytree(stack.folder / "copy", stack.folder / "nats")
    await stack.start_nats()


async def is_lost(stack, component):
    await eventually(lambda: stack.probe(component, "/readyz"), lambda a: a and "StoreLost" in a[1])


def as_eve(envoy):
    return lambda: envoy.status("/admin/a", headers={"x-user": "eve"})


async def test_running_services_notice_and_an_export_is_restored(stack, user, envoy):
    export = (await holdshort("export", bus=stack.nats_url)).out
    async with traffic(as_eve(envoy), clients=1) as seen:
        await put_back(stack)
        for component in ("xds", "loader", "binder", "rules-compiler"):
            await is_lost(stack, component)
        assert await envoy.status() == 200

        refused = await restore(stack, "-f", "-", stdin=export)
        assert (refused.status, "lacks: httproute shop/stale;" in refused.err.lower()) == (1, True)
        await user.delete(STALE)
        assert (await restore(stack, "-f", "-", stdin=export)).status == 0
        await user.verdict_becomes(ADMIN, state="ok")
        await eventually(user.overall, has(state="ok"))
    assert set(seen) <= {403, 503}


async def test_routes_are_as_old_as_in_the_export(stack, user, envoy):
    await user.delete(route("lobby"))
    await user.apply(route("guard", rule(bundle="staff")), route("lobby"))
    await eventually(envoy.status, lambda status: status == 403)
    export = (await holdshort("export", bus=stack.nats_url)).out
    async with traffic(envoy.status, clients=1) as seen:
        await put_back(stack)
        await is_lost(stack, "xds")
        await user.delete(STALE)
        assert (await restore(stack, "-f", "-", stdin=export)).status == 0
        await user.verdict_becomes(route("guard"), state="ok")
        seen.append(await envoy.status())
    assert set(seen) <= {403, 503}


@pytest.mark.parametrize("witness", ["proxy", "cache"])
async def test_it_is_noticed_after_a_restart_though_the_copy_has_gone_further(
    stack, user, envoy, witness
):
    for component in Component:
        await stack.stop(component)
    if witness == "cache":
        await stack.stop("envoy")
    await put_back(stack)
    await stack.start("intake", "health-aggregator")
    revision = await user.apply(*(service(f"s{number}") for number in range(50)))
    await user.readiness_becomes("intake", service("s49"), revision=revision)

    await stack.start("xds", "rules-compiler", "binder")
    if witness == "cache":
        stack.launch("loader")
    await is_lost(stack, "xds")
    if witness == "cache":
        stack.respawn("envoy")
    else:
        assert await as_eve(envoy)() == 503
        stack.launch("loader")
    await is_lost(stack, "loader")

    assert (await restore(stack, "--empty")).status == 0
    await eventually(envoy.is_ready)
    await eventually(as_eve(envoy), lambda status: status == 200)
    await eventually(user.overall, has(state="ok"))
