"""One apply, delete or prune opens nothing, in any order and wherever it stops.

No loader runs, so a protected request is answered with 503 and only an open one with 200.
"""

import pytest

from holdshort.client import Client
from tests.support.commands import holdshort
from tests.support.documents import gateway, listener, misspelt, route, rule
from tests.support.envoy import traffic
from tests.support.user import key_of
from tests.support.waiting import eventually, has

pytestmark = pytest.mark.usefixtures("web")

LOBBY, ADMIN = route("lobby"), route("admin", rule("/admin", bundle="staff"))
OTHERS = [route(f"r{n}", rule(f"/r{n}"), hostnames=[f"r{n}.test"]) for n in range(1500)]


def labelled(documents):
    return [d | {"metadata": d["metadata"] | {"labels": {"app": "shop"}}} for d in documents]


@pytest.fixture
def run(stack):
    async def run(*arguments, stdin=()):
        done = await holdshort(*arguments, bus=stack.nats_url, stdin=stdin)
        assert done.status == 0, done.err
        return done

    return run


@pytest.fixture
def comes_to(envoy):
    async def comes_to(status, path):
        await eventually(lambda: envoy.status(path), lambda found: found == status)

    return comes_to


async def test_an_apply_a_prune_and_a_delete_in_the_worst_order(envoy, run, comes_to):
    moved = route("z", rule("/admin", bundle="staff"), rule("/z"))
    async with traffic(lambda: envoy.status("/admin")) as seen:
        await run("apply", "-f", "-", stdin=labelled([LOBBY, *OTHERS, ADMIN]))
        await comes_to(200, "/")
        # The protection moves to another route, and its old one is the first to lose it.
        emptied = route("admin", rule("/other"))
        documents = labelled([emptied, LOBBY, *OTHERS[:700], moved])
        await run("apply", "-f", "-", "--prune", "-l", "app=shop", "--force", stdin=documents)
        await eventually(
            lambda: envoy.status("/admin", host="r800.test"), lambda status: status == 503
        )
        await run("delete", "-f", "-", stdin=[moved, *OTHERS[:700], LOBBY])
        await comes_to(404, "/")
    assert set(seen) == {404, 503}


async def test_a_gateway_and_its_routes_change_together(stack, envoy, user, settle):
    def site(section):
        everyone = {"allowedRoutes": {"namespaces": {"from": "All"}}}
        entrance = listener(stack.gateway_port, section, **everyone)
        parent = {"name": "gateway", "namespace": "default", "sectionName": section}
        admin = route("admin", rule("/admin", bundle="staff"), parentRefs=[parent])
        return gateway("gateway", entrance, namespace="default"), LOBBY, *OTHERS[:300], admin

    async with traffic(lambda: envoy.status("/admin")) as seen:
        for section in ("http", "renamed"):
            revision = max((await Client(stack.nats_url).apply(*site(section))).values())
            await user.readiness_becomes("xds", ADMIN, revision=revision, reason="BundleNotReady")
    assert set(seen) <= {404, 503}
    assert await envoy.status() == 200


async def test_a_batch_that_stops_midway_changes_nothing_and_holds_up_nobody(
    stack, envoy, user, settle, run, comes_to
):
    await user.batch("half", LOBBY, OTHERS[0])
    await settle(route("meanwhile", rule("/meanwhile")))
    assert await envoy.status("/admin") == 404

    await stack.stop("intake")
    await stack.start("intake", batch_seconds=1)
    said = await user.readiness_becomes("intake", LOBBY, state="error", reason="Invalid")
    assert "never committed" in said["message"]
    assert await envoy.status("/admin") == 404
    history = (await run("history", "httproute", "shop/lobby", "-o", "json")).json()
    assert [one["outcome"] for one in history["revisions"]] == ["rejected"]

    await run("apply", "-f", "-", stdin=[LOBBY, ADMIN])
    await comes_to(200, "/")
    assert await envoy.status("/admin") == 503


async def test_the_verdicts_on_a_failed_batch_expire_and_others_stay(stack, user, settle):
    await stack.stop("intake")
    await stack.start("intake", notice_seconds=3)
    revision = await user.apply(LOBBY, misspelt(ADMIN)) - 1
    await user.batch("short", ADMIN, OTHERS[0], LOBBY, commit=4)
    await user.readiness_becomes("intake", LOBBY, state="warn", reason="Invalid")
    await user.readiness_becomes("intake", LOBBY, state="ok", revision=revision)
    await eventually(lambda: user.readiness("intake", OTHERS[0]), lambda said: said is None)
    said = await user.readiness_becomes("intake", ADMIN, state="error")
    assert "answers 500" in said["message"]


async def test_an_apply_does_not_take_an_open_batch_for_done(stack, envoy, user, run, comes_to):
    await stack.stop("intake")
    await user.batch("half", ADMIN)
    await run("apply", "-f", "-", stdin=[LOBBY, ADMIN])
    await stack.start("intake")
    await comes_to(200, "/")
    assert await envoy.status("/admin") == 503


async def test_an_open_batch_outlasts_intake_and_yields_to_later_events(
    stack, envoy, user, settle, comes_to
):
    deleted, edited = route("deleted", rule("/deleted")), route("edited", rule("/old"))
    await user.batch("slow", ADMIN, deleted, edited)
    await user.delete(deleted)
    await settle(route("edited", rule("/new")))
    await stack.kill("intake")
    await stack.start("intake")

    await user.batch("slow", route("shop", rule("/shop")), commit=4)
    await comes_to(200, "/shop")
    expected = {"/admin": 503, "/deleted": 404, "/old": 404, "/new": 200}
    assert {path: await envoy.status(path) for path in expected} == expected


async def test_a_commit_that_intake_left_half_stored_reaches_no_proxy(
    stack, envoy, user, web, settle, comes_to
):
    await settle(route("steady", rule("/steady")))
    async with traffic(lambda: envoy.status("/admin")) as seen:
        # The stream fills in the middle of the commit, and intake dies there.
        config = (info := await user.request("$JS.API.STREAM.INFO.HOLDSHORT_ACCEPTED"))["config"]
        small = config | {"max_bytes": info["state"]["bytes"] + 40_000}
        await user.update_stream(small)
        await Client(stack.nats_url).apply(LOBBY, *OTHERS[:500], ADMIN)
        await eventually(lambda: stack.probe("intake", "/readyz"), lambda got: got[0] == 503)
        assert await user.stored(f"accepted.resource.{key_of(LOBBY)}")
        await stack.kill("intake")
        assert await envoy.status("/steady") == 200

        await stack.kill("xds")
        stack.launch("xds")
        await eventually(lambda: user.stored("report.xds.test"), has(reason="CatchingUp"))
        await user.update_stream(config)
        await stack.start("intake")
        await comes_to(200, "/")
    assert set(seen) <= {404, 503}
