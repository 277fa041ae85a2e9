"""The commands and the resources of sources. Raw events and reports stand for a source."""

import time

import pytest

from holdshort.client import Client
from holdshort.client.client import NotReadyError
from tests.support.documents import document, endpoints, misspelt, route, rule, service
from tests.support.speaking import report
from tests.support.user import key_of
from tests.support.waiting import eventually

SOURCE = "docker-source"
THEIRS = document("v1", "ConfigMap", "theirs", labels={"app": "shop"}, data={"a": "1"})
OURS = document("v1", "ConfigMap", "ours", labels={"app": "shop"}, data={"a": "1"})
BROKEN = misspelt(route("broken", rule("/admin", bundle="staff")))


@pytest.fixture(autouse=True)
async def services(stack):
    await stack.start("intake", "health-aggregator")


async def newest_revision(user):
    return (await user.nats.jetstream().stream_info("HOLDSHORT_APPLY")).state.last_seq


def edited(made):
    return made | {"data": {"a": "2"}}


async def test_a_sources_resources_show_their_origin_and_refuse_every_write(stack, user, run):
    await user.send(SOURCE, edited(THEIRS))
    await user.send(SOURCE, THEIRS)
    await user.send(SOURCE, BROKEN)
    await user.verdict_becomes(BROKEN, source=SOURCE)
    await user.verdict_becomes(THEIRS, state="ok", source=SOURCE)
    await stack.stop("intake")
    await user.send(SOURCE, service("pending"))

    name, prune = ("configmap", "shop/theirs"), ("--prune", "-l", "app=shop")
    for command, documents in [
        (("apply", "-f", "-"), [OURS, THEIRS]),
        (("apply", "-f", "-"), [route("broken")]),
        (("apply", "-f", "-"), [service("pending")]),
        (("apply", "-f", "-", *prune), [OURS]),
        (("plan", "-f", "-"), [edited(THEIRS)]),
        (("plan", "-f", "-", *prune), [OURS]),
        (("delete", *name), []),
        (("delete", "httproute", "shop/broken"), []),
        (("rollback", *name), []),
    ]:
        refused = await run(*command, stdin=documents)
        assert (refused.status, refused.out) == (1, ""), command
        assert f": OwnedElsewhere: it belongs to {SOURCE}; change it where" in refused.err
    assert await newest_revision(user) == 4

    await stack.start("intake")
    await user.apply(OURS)
    client = Client(stack.nats_url)
    with pytest.raises(NotReadyError, match="a user may not write it"):
        await client.wait(await client.apply(edited(THEIRS)), seconds=3600)
    with pytest.raises(NotReadyError, match="a user may not write it"):
        await client.wait(await client.delete(key_of(THEIRS)), seconds=3600, gone=True)

    assert [row.split()[1:] for row in (await run("get", "configmap")).out.splitlines()] == [
        ["NAME", "ACCEPTED", "REJECTED", "SOURCE"],
        ["shop/ours", "5", "-", "-"],
        ["shop/theirs", "2", "7", SOURCE],
    ]
    assert (await run("get", *name)).err == f"ConfigMap shop/theirs comes from {SOURCE}\n"
    assert ["source", SOURCE] in map(str.split, (await run("status", *name)).out.splitlines())
    assert f"shop/theirs from {SOURCE}" in (await run("status", "configmap")).out
    rows = (await run("history", *name)).out.splitlines()[1:]
    assert [row.split()[2:5:2] for row in rows] == [
        ["accepted", SOURCE],
        ["current", SOURCE],
        ["rejected", "-"],
        ["rejected", "-"],
    ]


async def test_a_sources_refused_copy_does_not_disturb_the_owners_commands(user, run):
    await user.apply(edited(OURS), OURS)
    await user.send(SOURCE, OURS)
    await user.verdict_becomes(OURS, reason="OwnedElsewhere", source=None)

    again = await run("apply", "-f", "-", "--wait", stdin=[OURS])
    assert (again.status, again.out.split()[0]) == (0, "unchanged")
    assert (await run("export")).err == ""
    back = await run("rollback", "configmap", "shop/ours", "--wait")
    assert (back.status, back.err.splitlines()[0]) == (0, "going back to revision 1")


async def test_what_a_retired_source_left_is_deleted_and_nothing_else(user, run):
    await user.apply(OURS)
    for made in (OURS, THEIRS, service("web", port=0)):
        await user.send(SOURCE, made)
    await user.send("consul", service("other"))
    await report(user, SOURCE)

    running = await run("delete", "--source", SOURCE)
    assert (running.status, "stop it first" in running.err) == (1, True)
    for wrong in (("Not a name",), ("",), (SOURCE, "service", "shop/web")):
        assert (await run("delete", "--source", *wrong)).status == 2
    assert await newest_revision(user) == 5

    await report(user, SOURCE, "gone")
    done = await run("delete", "--source", SOURCE, "--wait", "-o", "json")
    actions = {one["name"]: one["action"] for one in done.json()["resources"]}
    assert (done.status, actions) == (
        0,
        {"ours": "withdrawn", "theirs": "deleted", "web": "deleted"},
    )
    await user.verdict_becomes(OURS, state="ok", revision=1)
    left = (await run("get", "-o", "json")).json()["items"]
    assert [one["metadata"]["name"] for one in left] == ["ours", "other"]


@pytest.mark.parametrize(("offset", "moves"), [(-3600, False), (3600, True)])
async def test_plan_takes_a_routes_age_from_its_source(user, run, offset, moves):
    await user.apply(service("web"), endpoints("web", 9), service("new"), endpoints("new", 9))
    await user.send(SOURCE, route("theirs"), source_created=int(time.time()) + offset)
    ours = route("ours", rule(backend="new"))

    planned = await run("plan", "-f", "-", "-o", "json", stdin=[ours])
    assert bool(planned.json()["requests"]) == moves

    await user.apply(ours)
    records = [
        await eventually(lambda name=name: user.stored(f"accepted.resource.httproute.shop.{name}"))
        for name in ("ours", "theirs")
    ]
    assert (records[0]["created_at"] < records[1]["created_at"]) == moves
