"""What one namespace stores and sends costs the others no room, no history and little time."""

import asyncio
import json

from holdshort.contracts.streams import MIB
from tests.support.commands import holdshort
from tests.support.documents import document, endpoints, route, rule, service
from tests.support.user import key_of
from tests.support.waiting import eventually


def note(name, size, namespace="noisy"):
    return document("v1", "ConfigMap", name, namespace, data={"text": "x" * size})


def slow(name):
    """Valid YAML that takes intake milliseconds. Every tenth is left to a worker process."""
    data = "".join(f"  k{n}: v\n" for n in range(3000 if name.endswith("9") else 1400))
    return f"configmap.noisy.{name}", f"apiVersion: v1\nkind: ConfigMap\ndata:\n{data}".encode()


async def stream(user, root):
    return await user.request(f"$JS.API.STREAM.INFO.HOLDSHORT_{root}")


async def limit_stream(stack, user, root, max_bytes):
    await stack.start("intake")
    await stack.stop("intake")
    await user.update_stream((await stream(user, root))["config"] | {"max_bytes": max_bytes})


async def outcomes(stack, kind, name):
    said = await holdshort("history", kind, name, "-o", "json", bus=stack.nats_url)
    return [(one["outcome"], one["message"]) for one in said.json()["revisions"]]


async def test_what_exceeds_a_quota_is_rejected_and_fits_once_there_is_room(stack, user):
    await stack.start("intake", quota_stored_mib="1,shop=2", quota_resources=3)
    first, second = note("first", 600_000), note("second", 600_000)
    await user.apply(first, second, note("a", 600_000, "shop"), note("b", 600_000, "shop"))
    said = await user.readiness_becomes("intake", second, state="error", reason="QuotaExceeded")
    assert said["message"].startswith("the quota stored-mib of noisy is 1, 0.573 is in use")
    await user.readiness_becomes("intake", note("b", 0, "shop"), state="ok")

    await user.apply(service("web"), admin := route("admin", rule("/admin", bundle="staff")))
    said = await user.readiness_becomes("intake", admin, reason="QuotaExceeded")
    assert "--quota-resources, and apply it again; meanwhile" in said["message"]
    assert (await user.stored(f"accepted.rejection.{key_of(admin)}"))["closure"]

    await stack.kill("intake")
    await stack.start("intake", quota_stored_mib="1,shop=2", quota_resources=3)
    listed = await holdshort("get", "quotas", "shop", bus=stack.nats_url)
    assert "loader does not answer" in listed.err
    assert [line.split() for line in listed.out.splitlines()[1:3]] == [
        ["shop", "stored-mib", "1.1", "2", "57%"],
        ["shop", "resources", "3", "3", "100%"],
    ]
    await user.delete(first)
    await user.readiness_becomes("intake", second, state="ok", revision=await user.apply(second))
    expected = [("rejected", "it exceeded a quota"), ("accepted", None)]
    assert await outcomes(stack, "configmap", "noisy/second") == expected


async def test_a_batch_may_rename_a_route_in_a_namespace_that_is_at_its_quota(stack, user):
    await stack.start("intake", quota_resources=1)
    await user.apply(route("old"))
    await user.batch("rename", route("new"), "httproute.shop.old", commit=2)
    await user.readiness_becomes("intake", route("new"), state="ok")


async def test_namespaces_that_fill_the_store_leave_room_and_can_delete(stack, user):
    await limit_stream(stack, user, "ACCEPTED", 8 * MIB)
    await stack.start("intake")
    notes = [note(f"n{number}", 400_000, name) for name in "abc" for number in range(20)]
    await user.apply(*notes, route("web"))
    await user.readiness_becomes("intake", route("web"), state="ok")
    said = await user.readiness_becomes("intake", notes[-1], reason="QuotaExceeded")
    assert said["message"].startswith("the store has")

    for one in notes:
        await user.delete(one)
    await user.apply(notes[-1])
    await user.readiness_becomes("intake", notes[-1], state="ok")
    assert "WriteRefused" not in stack.log("intake")


async def test_a_change_overtakes_a_flood_of_which_a_crash_loses_nothing(stack, user):
    await stack.start("intake")
    await stack.stop("intake")
    for number in range(60):
        await user.publish(*slow(f"n{number}"))
    await user.batch("both", route("a", namespace="noisy"), route("a", namespace="other"), commit=2)
    await user.delete("configmap.noisy.n59")
    await user.apply(service("web"))
    await user.delete(service("web"))
    last = await user.apply(route("web"))
    checkpoints = await user.record("holdshort.accepted.checkpoint.latest")
    stack.launch("intake")

    await eventually(lambda: [one for _, one in checkpoints if one["revision"] == last])
    await stack.kill("intake")
    overtaking = next(one for _, one in checkpoints if one["revision"] == last)
    assert overtaking["behind"].keys() == {"noisy", "other"}

    await stack.start("intake")
    await eventually(lambda: user.stored("accepted.checkpoint.latest"), {"revision": last}.__eq__)
    for name in ("configmap.noisy.n58", "httproute.noisy.a", "httproute.other.a"):
        assert await user.stored(f"accepted.resource.{name}")
    for name in ("configmap.noisy.n59", "service.shop.web"):
        assert await user.stored(f"accepted.resource.{name}") is None


async def test_events_that_an_open_batch_keeps_in_the_log_cannot_fill_it(stack, user):
    await stack.start("intake", quota_stored_mib=1)
    await user.batch("open", route("a", namespace="noisy"))
    revision = await user.apply(*[big := note("big", 800_000)] * 40)
    said = await user.readiness_becomes("intake", big, revision=revision, reason="QuotaExceeded")
    assert "MiB of events that wait" in said["message"]
    await eventually(lambda: stream(user, "APPLY"), lambda log: log["state"]["bytes"] < 18 * MIB)


async def test_churn_pushes_only_its_own_history_out_of_the_log(stack, user):
    async def churn(made):
        body, subject = json.dumps(made).encode(), f"holdshort.apply.{key_of(made)}"
        for _ in range(12):
            acks = await asyncio.gather(*(user.request(subject, body) for _ in range(10)))
            await user.readiness_becomes("intake", made, revision=max(a["seq"] for a in acks))
        await eventually(lambda: stream(user, "APPLY"), lambda log: log["state"]["bytes"] < MIB)

    await limit_stream(stack, user, "APPLY", 4 * MIB)
    await stack.start("intake")
    await user.apply(route("web"), route("web", rule("/new")), note("big", 400_000, "shop"))
    await churn(endpoints("web", 80) | {"padding": "x" * 40_000})
    await stack.kill("intake")
    await stack.start("intake")
    await churn(note("restless", 40_000))

    assert await outcomes(stack, "httproute", "shop/web") == [("accepted", None)] * 2
    assert await user.stored("apply.configmap.shop.big")


async def test_batches_that_failed_before_their_record_was_kept_stay_rejected(stack, user):
    await stack.start("intake", batch_seconds=0.2)
    await user.batch("short", route("web"), route("other"), commit=3)
    await user.batch("whole", route("web"), route("other"), commit=2)
    revision = await user.batch("open", route("web", rule("/late")))
    await user.readiness_becomes("intake", route("web"), revision=revision)
    await eventually(
        lambda: user.stored("accepted.checkpoint.latest"), lambda c: "batches" not in c
    )
    failed = "rejected", "its batch was not committed"
    assert await outcomes(stack, "httproute", "shop/web") == [failed, ("accepted", None), failed]

    await stack.stop("intake")
    await user.nats.jetstream().purge_stream(
        "HOLDSHORT_ACCEPTED", subject="holdshort.accepted.refusals.>"
    )
    await stack.start("intake")
    assert await outcomes(stack, "httproute", "shop/web") == [failed, ("accepted", None), failed]


async def test_an_interrupted_commit_is_finished_before_xds_is_let_go(stack, user):
    await stack.start("intake")
    await stack.stop("intake")
    await user.batch("b", route("first"))
    await asyncio.gather(*(user.apply(note(f"n{number}", 1)) for number in range(300)))
    commit = await user.batch("b", route("last"), commit=2)
    at_the_crash = {"revision": 1, "batches": {"b": 1}, "committing": True, "commit": commit}
    await user.request("holdshort.accepted.checkpoint.latest", json.dumps(at_the_crash).encode())
    rejection = b'{"kind": "HTTPRoute", "revision": 1, "message": "", "reason": "QuotaExceeded"}'
    await user.request("holdshort.accepted.rejection.httproute.shop.first", rejection)
    checkpoints = await user.record("holdshort.accepted.checkpoint.latest")
    await stack.start("intake")

    await eventually(lambda: checkpoints and checkpoints[-1][1] == {"revision": commit})
    assert all(one.get("committing") for _, one in checkpoints if "batches" in one)
    assert await user.stored("accepted.resource.httproute.shop.first")


async def test_restore_stops_at_what_a_quota_refused(stack, user):
    await stack.start("intake", "health-aggregator", quota_resources=1)
    export = [route("site"), route("admin", rule("/admin", bundle="staff"))]
    said = await holdshort("restore", "-f", "-", bus=stack.nats_url, stdin=export)
    assert said.status == 1
    assert (
        "HTTPRoute shop/admin; of the first it says: the quota resources of shop is 1" in said.err
    )
