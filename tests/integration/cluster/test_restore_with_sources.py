"""An export leaves out what sources own, so a restore is whole only once they have refilled it."""

import asyncio
import time

from tests.integration.cluster.test_wiped_store import health_says_why, wipe
from tests.support.commands import holdshort
from tests.support.documents import endpoints, misspelt, route, rule, service
from tests.support.envoy import Envoy, traffic
from tests.support.speaking import report
from tests.support.waiting import eventually, has

SOURCE = "docker-source"
CLOSED = misspelt(route("admin", rule("/admin", bundle="staff")))


async def test_proxies_wait_for_the_sources(stack, user, backend):
    def run(*arguments, stdin=()):
        return holdshort(*arguments, bus=stack.nats_url, stdin=stdin)

    async def refusal(export):
        refused = await run("restore", "-f", "-", "--timeout", "0.1s", stdin=export.out)
        assert (refused.status, "proxies keep what they have" in refused.err) == (1, True)
        return refused.err

    await stack.start("intake", "xds", "health-aggregator", "rules-compiler")
    envoy = await Envoy.start(stack)
    supplies = service("web"), endpoints("web", backend.port)
    for made in (*supplies, CLOSED):
        await user.send(SOURCE, made)
    await user.apply(route("public"))
    await user.verdict_becomes(route("public"), state="ok")
    await eventually(lambda: envoy.status("/admin"), lambda status: status == 500)

    as_yaml, as_json = await run("export"), await run("export", "-o", "json")
    assert as_yaml.err.startswith(f"left out 2 resources of {SOURCE}")
    assert as_json.json()["items"] == [route("public")]
    for export in (as_yaml, as_json):
        assert (await run("check", "-f", "-", stdin=export.out)).status == 0

    async with traffic(lambda: envoy.status("/admin"), clients=1) as seen:
        await wipe(stack)
        await health_says_why(user, "xds")
        revision = await user.apply(route("public"))  # so that the refusals need no patience
        await eventually(lambda: user.stored("accepted.checkpoint.latest"), has(revision=revision))
        assert f"{SOURCE} has not refilled the store" in await refusal(as_json)

        await report(user, SOURCE, "not_ready", message="still listing")
        await eventually(user.overall, lambda overall: SOURCE in overall["components"])
        assert "still listing" in await refusal(as_yaml)

        restoring = asyncio.create_task(run("restore", "-f", "-", stdin=as_yaml.out))
        for made in (*supplies, CLOSED):
            await user.send(SOURCE, made)
        await user.verdict_becomes(CLOSED, source=SOURCE)
        await report(user, SOURCE)
        assert (await restoring).status == 0
        await user.verdict_becomes(route("public"), state="ok")
    assert set(seen) == {500}


async def test_a_restore_stops_where_a_source_has_gained_on_the_export(stack, user):
    def restore(*flags):
        return holdshort("restore", "-f", "-", *flags, bus=stack.nats_url, stdin=export.out)

    await stack.start("intake", "health-aggregator", "rules-compiler")
    ours, theirs = route("ours", rule(backend="ours")), route("theirs")
    await user.apply(service("web"), ours)
    await user.send(SOURCE, theirs, source_created=int(time.time()) + 3600)
    export = await holdshort("export", bus=stack.nats_url)

    await wipe(stack)
    await user.send(SOURCE, service("web"))
    await user.send(SOURCE, theirs, source_created=int(time.time()) - 3600)
    await report(user, SOURCE)
    taken = await restore()
    assert (taken.status, "Service shop/web: OwnedElsewhere" in taken.err) == (1, True)

    await user.send(SOURCE, "service.shop.web")
    tied = await restore()
    assert (tied.status, "routes tie, and their ages have changed" in tied.err) == (1, True)
    assert (await restore("--force")).status == 0

    damaged = await holdshort("restore", "-f", "-", stdin=export.out.replace("[", "", 1))
    assert (damaged.status, "holdshort.dev/export is damaged" in damaged.out + damaged.err) == (
        1,
        True,
    )

    await user.delete(service("web"))
    await user.delete(ours)  # which leaves an export with nothing but its comment
    export = await holdshort("export", bus=stack.nats_url)
    assert (len(export.out.splitlines()), (await restore()).status) == (1, 0)
