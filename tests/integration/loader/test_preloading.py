import asyncio
import signal
from collections import Counter

import psutil
from aiohttp import web

from holdshort.contracts.health import BUNDLES_TAG
from tests.support.bundles import ALLOW, only, rego, tarball
from tests.support.documents import bundle, route, rule
from tests.support.waiting import eventually, has


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_bundle_is_loaded_while_routes_name_it(loader, user, server):
    await loader.start(grace_seconds=1)
    revision = await user.apply(bundle("orders", url=server.hang("orders")))
    said = await loader.says("orders", state="ok", reason="Unused", active_revision=revision)
    assert "tags" not in said
    assert not server.requests

    routes = [route(name, rule(bundle="orders")) for name in ("one", "two")]
    await user.apply(*routes)
    await loader.says("orders", state="not_ready", reason="Downloading", tags=[BUNDLES_TAG])
    assert (await loader.status("orders"), await loader.record("orders")) == (503, None)

    server.put("orders", only("ada"))
    await loader.says("orders", state="ok", active_revision=revision, tags=[BUNDLES_TAG])
    assert [await loader.status("orders", name) for name in ("ada", "bob")] == [200, 403]
    record = await eventually(lambda: loader.record("orders"), has(revision=revision))
    assert f"{record['address']}:{record['port']}" == loader.stack.address("loader", "envoy_authz")
    (engine,) = loader.engines()

    for each in routes:
        await user.delete(each)
    await loader.says("orders", reason="Unused")
    await eventually(lambda: is_gone(engine))
    await eventually(lambda: loader.record("orders"), lambda record: record is None)


async def test_the_grace_period_spares_a_reload_but_not_a_deleted_bundle(loader, user):
    await loader.start()
    document, protected = (
        bundle("orders", files={"p.rego": ALLOW}),
        route("r", rule(bundle="orders")),
    )
    await user.apply(document, protected)
    await loader.comes_to(200, "orders")
    engines = loader.engines()
    await user.delete(protected)
    await loader.says("orders", reason="Unused")
    await user.apply(protected)
    await loader.says("orders", state="ok", tags=[BUNDLES_TAG])
    assert loader.engines() == engines

    await user.delete(document)
    await loader.comes_to(503, "orders")
    await eventually(lambda: user.readiness("loader", document), lambda said: said is None)
    await eventually(lambda: not loader.engines())
    assert not list(loader.stack.folder.rglob("*.tar.gz"))


async def test_start_up_waits_for_bundles_while_the_ready_ones_answer(stack, loader, user, server):
    await stack.start("intake")
    await user.apply(
        bundle("slow", url=server.hang("slow"), preload=True),
        bundle("broken", files={"p.rego": "nonsense"}, preload=True),
        bundle("quick", url=server.put("quick", ALLOW), preload=True),
    )
    await user.readiness_becomes("intake", bundle("quick"), state="ok")
    stack.launch("loader", startup_seconds=600)
    await loader.says("quick", state="ok")
    await loader.says("broken", state="error")
    assert await loader.status("quick") == 200
    assert (await stack.probe("loader", "/readyz"))[0] == 503
    server.put("slow", ALLOW)
    await stack.ready("loader")
    assert await loader.status("slow") == 200


async def test_hanging_servers_hold_up_neither_start_up_nor_others(stack, loader, user, server):
    await stack.start("intake")
    names = [f"hung-{number}" for number in range(20)]
    await user.apply(*(bundle(name, url=server.hang(name), preload=True) for name in names))
    await user.readiness_becomes("intake", bundle(names[-1]), state="ok")
    await loader.start(startup_seconds=0.2)
    await eventually(lambda: len(server.requests) == 20)
    assert (await loader.load("quick", url=server.put("quick", ALLOW)))["state"] == "ok"
    await loader.says(names[0], reason="Downloading")


async def test_later_bundles_activate_one_at_a_time(loader, user):
    await loader.start()
    names = [f"b{number}" for number in range(6)]
    await user.apply(*(bundle(name, files={"p.rego": ALLOW}, preload=True) for name in names))
    for name in names:
        await loader.says(name, state="ok")
    # An engine's folder is made when its activation starts, and its socket just before it ends.
    spans = sorted(
        (
            (folder / "bundle.tar.gz").lstat().st_mtime_ns,
            (folder / "socket").lstat().st_ctime_ns,
        )
        for folder in (loader.stack.folder / engine.cwd() for engine in loader.engines())
    )
    assert len(spans) == 6
    assert all(spans[n][1] <= spans[n + 1][0] for n in range(5))


async def test_a_failing_download_is_tried_again_long_before_the_next_poll(loader, server):
    await loader.start()
    said = await loader.load("orders", url=server.url("orders") + "?sig=hush", pollInterval="1h")
    assert (said["state"], said["reason"]) == ("not_ready", "DownloadFailed")
    assert said["message"].endswith("/orders answered 404")
    server.put("orders", ALLOW)
    await loader.comes_to(200, "orders")


async def test_no_check_fails_across_swaps(loader, server):
    await loader.start()
    await loader.load("orders", url=server.put("orders", ALLOW), pollInterval="100ms")
    statuses, version = Counter(), None

    async def keep_asking():
        nonlocal version
        while True:
            reply = await loader.check("orders")
            statuses[reply.status] += 1
            version = reply.headers.get("version")

    async with asyncio.TaskGroup() as tasks:
        askers = [tasks.create_task(keep_asking()) for _ in range(4)]
        for number in "12345":
            decision = f'{{"allowed": true, "headers": {{"version": "{number}"}}}}'
            server.put("orders", rego(f"allow := {decision} if count(numbers.range(1, 9000)) > 0"))
            await eventually(lambda number=number: version == number)
        for asker in askers:
            asker.cancel()
    assert set(statuses) == {200}
    await eventually(lambda: len(loader.engines()) == 1)


async def test_a_bad_update_leaves_the_last_good_bundle_serving(stack, loader, server):
    await loader.start()
    url = server.put("orders", only("ada"))
    good = (await loader.load("orders", url=url, pollInterval="100ms"))["revision"]
    server.put("orders", rego("allow if missing(1)"))
    said = await loader.says("orders", state="warn", reason="PolicyInvalid", active_revision=good)
    assert said["message"].startswith("policy.rego:3: rego_type_error: undefined function missing")
    assert "s old, serves" in said["message"]
    assert await loader.status("orders") == 200

    server.put("orders", only("ada"))  # answered with 304, which clears the failure
    await loader.says("orders", state="ok")

    said = await loader.load("orders", url=url, decision="envoy/authz/alow")
    assert has(state="warn", reason="DecisionMissing", active_revision=good)(said)
    assert "envoy/authz/allow" in said["message"]

    await stack.kill("loader")
    await loader.start()
    assert await loader.status("orders") == 200
    await loader.says("orders", state="warn", reason="DecisionMissing", active_revision=good)


async def test_max_staleness_fails_closed_until_the_source_is_back(loader, server):
    await loader.start()
    await loader.load("orders", url=server.put("orders", ALLOW), maxStaleness="1s")
    server.hang("orders")
    said = await loader.says("orders", state="error", reason="TooStale")
    assert "active_revision" not in said
    assert await loader.status("orders") == 503
    await eventually(lambda: loader.record("orders"), lambda record: record is None)
    server.put("orders", ALLOW)
    await loader.comes_to(200, "orders")


async def test_a_restart_serves_the_cache_unless_it_is_damaged_or_not_its_own(
    stack, loader, user, server
):
    await loader.start()
    for name in ("kept", "damaged", "recreated"):
        await loader.load(name, url=server.put(name, only(name)))
    await stack.stop("loader")
    assert await loader.record("kept") is None
    server.bundles.clear()
    for file in stack.folder.rglob("*.tar.gz"):
        if file.read_bytes() == tarball(only("damaged")):
            file.write_bytes(tarball(ALLOW))
    await user.delete(bundle("recreated"))
    revision = await user.apply(bundle("recreated", url=server.url("other"), preload=True))
    await user.readiness_becomes("intake", bundle("recreated"), revision=revision)

    await loader.start(startup_seconds=0)
    await loader.says("kept", state="warn", reason="DownloadFailed")
    assert await loader.status("kept", "kept") == 200
    for name in ("damaged", "recreated"):
        await loader.says(name, state="not_ready", reason="DownloadFailed")
        assert await loader.status(name, name) == 503


async def test_equal_content_without_an_etag_keeps_its_engine(loader, server):
    async def without_etag(_):
        return web.Response(body=tarball(ALLOW))

    await loader.start()
    await loader.load("orders", url=server.put("orders", without_etag), pollInterval="100ms")
    engines = loader.engines()
    await eventually(lambda: len(server.requests) > 3)
    assert loader.engines() == engines


async def test_a_crashed_or_hung_engine_is_restarted_while_its_source_hangs(loader, server):
    await loader.start(decision_seconds=0.3)
    await loader.load("orders", url=server.put("orders", ALLOW), pollInterval="100ms")
    server.hang("orders")
    for harm in (signal.SIGKILL, signal.SIGSTOP):
        (engine,) = loader.engines()
        engine.send_signal(harm)
        await eventually(lambda engine=engine: is_gone(engine) or engine.status() == "stopped")
        await loader.comes_to(200, "orders")
        assert is_gone(engine)


async def test_engines_and_their_sockets_do_not_outlive_a_killed_loader(stack, loader):
    await loader.start()
    await loader.load("orders", ALLOW)
    (engine,) = loader.engines()
    private = (stack.folder / engine.cwd()).parent
    assert private.stat().st_mode & 0o777 == 0o700
    await stack.kill("loader")
    await eventually(lambda: is_gone(engine) and not private.exists())
