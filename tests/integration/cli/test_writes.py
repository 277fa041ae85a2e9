import asyncio
import json

import pytest

from tests.support.documents import document, route, rule, secret, service
from tests.support.user import key_of
from tests.support.waiting import eventually

WEB = "service.shop.web"


def actions(outcome):
    return {one["name"]: (one["action"], one["revision"]) for one in outcome.json()["resources"]}


def labelled(made, **labels):
    return made | {"metadata": made["metadata"] | {"labels": labels}}


@pytest.fixture
def apply(run):
    return lambda documents, *flags: run("apply", "-f", "-", "-o", "json", *flags, stdin=documents)


async def log(user):
    return (await user.nats.jetstream().stream_info("HOLDSHORT_APPLY")).state


async def test_an_unchanged_document_publishes_nothing(stack, user, apply):
    await stack.start("intake", "health-aggregator")
    await apply([service("web"), secret("db", password="a")], "--wait")
    reordered = dict(reversed(service("web").items()))

    again = await apply([reordered, secret("db", password="a")], "--wait")
    assert (again.status, actions(again)) == (0, {"web": ("unchanged", 1), "db": ("unchanged", 2)})
    assert (await log(user)).last_seq == 2
    assert actions(await apply([service("web")], "--force")) == {"web": ("applied", 3)}

    await user.publish(WEB, b"broken: [")
    assert actions(await apply([service("web")], "--wait")) == {"web": ("applied", 5)}


async def test_unchanged_counts_events_that_intake_has_not_reached(stack, user, apply):
    await stack.start("intake")
    await user.apply(service("web"))
    await eventually(lambda: user.stored(f"accepted.resource.{WEB}"))
    await stack.stop("intake")
    await user.apply(service("web", port=81))

    assert actions(await apply([service("web")])) == {"web": ("applied", 3)}
    assert actions(await apply([service("web")])) == {"web": ("unchanged", 3)}


async def test_prune_deletes_only_what_the_selector_picks_and_the_files_lack(stack, user, apply):
    await stack.start("intake", "health-aggregator")
    kept, dropped = labelled(service("kept"), app="shop"), labelled(service("old"), app="shop")
    others = labelled(service("other"), app="blog"), service("bare")
    await user.apply(kept, dropped, *others)

    broken = await apply([kept, route("x", rule(filtres=[]))], "--prune", "-l", "app=shop")
    empty = await apply("# nothing\n", "--prune", "-l", "app=shop")
    assert (broken.status, empty.status, (await log(user)).last_seq) == (1, 1, 4)

    pruned = await apply([kept, service("new")], "--prune", "-l", "app=shop", "--wait")
    assert (pruned.status, actions(pruned)) == (
        0,
        {"kept": ("unchanged", 1), "new": ("applied", 5), "old": ("deleted", 6)},
    )
    assert "Service shop/new does not match -l" in pruned.err


async def test_a_raw_event_is_made_conditional_by_a_header_even_when_the_log_is_trimmed(
    stack, user
):
    async def write(password, expected, header="Holdshort-If-Revision"):
        made = secret("db", password=password)
        revision = await user.publish(key_of(made), json.dumps(made).encode(), {header: expected})
        return await user.readiness_becomes("intake", made, revision=revision)

    await stack.start("intake")
    assert (await write("a", "0"))["active_revision"] == 1
    await eventually(lambda: log(user), lambda state: state.messages == 0)

    stale = await write("b", "0", "holdshort-if-revision")
    assert (stale["state"], stale["reason"], stale["active_revision"]) == ("warn", "Invalid", 1)
    assert "expected no such resource and found revision 1" in stale["message"]
    assert "must be a revision" in (await write("b", "one"))["message"]
    assert (await write("c", "1"))["active_revision"] == 4


async def test_of_racing_conditional_writes_one_wins(stack, user, run, apply):
    await stack.start("intake")
    await user.apply(service("web"))

    outcomes = await asyncio.gather(
        *(apply([service("web", port=port)], "--if-revision", 1) for port in (81, 82, 83))
    )
    statuses = [outcome.status for outcome in outcomes]
    assert sorted(statuses) == [0, 1, 1]
    record = await user.stored(f"accepted.resource.{WEB}")
    assert record["document"] == service("web", port=81 + statuses.index(0))

    before = (await log(user)).last_seq
    stale = await run("delete", "service", "shop/web", "--if-revision", 1)
    assert (stale.status, (await log(user)).last_seq) == (1, before)
    fresh = await run("delete", "service", "shop/web", "--if-revision", record["revision"])
    assert (fresh.status, await user.stored(f"accepted.resource.{WEB}")) == (0, None)


async def test_history_lists_each_event_and_rollback_undoes_the_newest(stack, user, run):
    async def port_after_rollback(*flags):
        assert (await run("rollback", "service", "shop/web", "--wait", *flags)).status == 0
        record = await user.stored(f"accepted.resource.{WEB}")
        return record["document"]["spec"]["ports"][0]["port"]

    await stack.start("intake", "health-aggregator")
    await user.apply(service("web"), service("web.other"), service("web", port=81))
    await user.apply(service("web", port=0))

    rows = (await run("history", "service", "shop/web")).out.splitlines()[1:]
    assert [row.split()[::2][:2] for row in rows] == [
        ["1", "accepted"],
        ["3", "current"],
        ["4", "rejected"],
    ]
    assert rows[1].endswith("spec.ports[0].port")
    assert await port_after_rollback() == 81
    assert await port_after_rollback() == 80
    await user.delete(WEB)
    assert await port_after_rollback() == 80
    assert await port_after_rollback("--to", 3) == 81
    refused = await run("rollback", "service", "shop/web", "--to", 4)
    assert (refused.status, "was rejected" in refused.err) == (1, True)


async def test_the_accepted_revision_outlives_the_log(stack, user, run):
    await stack.start("intake")
    await user.apply(service("web"), service("web", port=81))
    await user.readiness_becomes("intake", WEB, revision=2)
    await user.nats.jetstream().purge_stream("HOLDSHORT_APPLY")

    (only,) = (await run("history", "service", "shop/web", "-o", "json")).json()["revisions"]
    assert (only["revision"], only["at"], only["document"]) == (2, None, service("web", port=81))
    nothing = await run("rollback", "service", "shop/web")
    assert (nothing.status, "keeps 128 MiB" in nothing.err) == (1, True)


async def test_an_export_is_applied_elsewhere_as_the_same_state(stack, user, run):
    await stack.start("intake")
    await user.apply(
        route("z-older"),
        route("a-newer"),
        labelled(service("web"), version="1.10", on="no", empty="", tilde="~", day="2024-01-01"),
        document("example.com/v1", "Region", "eu", namespace=None, spec={"size": 1e22}),
        {"type": "Mesh", "name": "blue"},
        secret("db", password="hunter2"),
    )
    plain = await run("export")
    assert ("hunter2" in plain.out, "left out 1 Secret" in plain.err) == (False, True)

    whole = (await run("export", "--secrets")).out
    copied = await run("apply", "-f", "-", "--prefix", "copy", "-o", "json", stdin=whole)
    assert actions(copied)["z-older"] < actions(copied)["a-newer"]
    copy = (await run("export", "--secrets", "--prefix", "copy")).out
    assert sorted(copy.split("---\n")) == sorted(whole.split("---\n"))
    again = await run("apply", "-f", "-", "-o", "json", stdin=whole)
    assert [action for action, _ in actions(again).values()] == ["unchanged"] * 6


async def test_export_tells_an_uncommitted_batch_from_a_rejection(stack, user, run, apply):
    await stack.start("intake")
    await user.apply(route("a"))
    await user.batch("open", route("a", rule("/new")), route("b"))

    exported = await run("export")
    assert "/new" not in exported.out
    assert exported.err == "left out the changes to 2 resources in an uncommitted batch\n"
    assert actions(await apply([route("a")]))["a"][0] == "applied"


async def test_history_shows_which_batches_took_effect(stack, user, run):
    async def outcomes():
        history = await run("history", "httproute", "shop/a", "-o", "json")
        return [one["outcome"] for one in history.json()["revisions"]]

    await stack.start("intake")
    await user.batch("whole", route("b"), route("a", rule("/1")), commit=2)
    await user.batch("short", route("a", rule("/2")), commit=2)
    last = await user.batch("whole", route("a", rule("/3")), route("b"), commit=2)
    await user.batch("open", route("a", rule("/4")))
    expected = ["accepted", "rejected", "accepted", "rejected"]
    assert await outcomes() == expected

    await user.readiness_becomes("intake", route("b"), revision=last)
    await user.nats.jetstream().purge_stream("HOLDSHORT_APPLY", seq=2)
    assert await outcomes() == expected
