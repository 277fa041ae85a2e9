import asyncio
import json
import shutil

import pytest

from tests.support.documents import route, rule, secret, service
from tests.support.user import key_of
from tests.support.waiting import eventually, has


@pytest.fixture(autouse=True)
async def intake(stack):
    await stack.start("intake")


def accepted(user, document):
    return user.stored(f"accepted.resource.{key_of(document)}")


async def test_an_event_is_stored_with_its_first_and_newest_revision(user):
    first = await user.apply(route("web"))
    second = await user.apply(route("web", rule("/new")))

    await user.readiness_becomes("intake", route("web"), state="ok", revision=second, owner="xds")
    record = await accepted(user, route("web"))
    assert (record["created"], record["revision"]) == (first, second)
    assert record["document"] == route("web", rule("/new"))


async def test_a_rejection_keeps_the_last_good_revision_and_survives_a_restart(stack, user):
    good = await user.apply(route("web"))
    bad = await user.apply(route("web", rule(filtres=[])))
    expected = {"state": "warn", "reason": "Invalid", "revision": bad, "active_revision": good}
    said = await user.readiness_becomes("intake", route("web"), **expected)
    assert said["message"].startswith("spec.rules[0].filtres: unknown")

    await stack.kill("intake")
    await stack.stop("nats")
    await stack.start_nats()
    await stack.start("intake")

    await user.readiness_becomes("intake", route("web"), **expected)
    assert (await accepted(user, route("web")))["revision"] == good


async def test_only_the_deletion_marker_deletes(user):
    await user.apply(service("web"))
    empty = await user.publish(key_of(service("web")), b"")
    await user.readiness_becomes("intake", service("web"), reason="Invalid", revision=empty)
    assert await accepted(user, service("web"))

    await user.delete(service("web"))
    await eventually(lambda: user.readiness("intake", service("web")), lambda said: said is None)
    assert await accepted(user, service("web")) is None
    assert await user.stored("accepted.rejection.service.shop.web") is None


async def test_events_published_while_intake_is_down_are_not_lost(stack, user):
    await user.apply(service("old"))
    await user.readiness_becomes("intake", service("old"), state="ok")
    await stack.kill("intake")
    await user.apply(service("new"))
    await user.delete(service("old"))
    await stack.start("intake")

    assert await accepted(user, service("new"))
    assert await user.readiness("intake", service("old")) is None


async def test_a_wiped_store_is_made_again_and_followed(stack, user):
    await user.apply(service("a"), service("b"))
    await user.readiness_becomes("intake", service("b"), state="ok")
    await stack.stop("nats")
    shutil.rmtree(stack.folder / "nats")
    await stack.start_nats()

    assert await user.apply(service("b", port=81)) == 1
    await user.readiness_becomes("intake", service("b"), state="ok", revision=1)


async def test_the_checkpoint_passes_an_event_that_was_erased_just_before_a_crash(stack, user):
    await stack.stop("intake")
    revision = await user.apply(secret("db", password="x"))
    await user.nats.jetstream().delete_msg("HOLDSHORT_APPLY", revision)
    await stack.start("intake")
    await eventually(lambda: user.stored("accepted.checkpoint.latest"), has(revision=revision))


async def test_no_change_overtakes_one_that_was_refused(stack, user):
    async def limit_size(size):
        info = await user.nats.jetstream().stream_info("HOLDSHORT_ACCEPTED")
        await user.nats.jetstream().update_stream(info.config.evolve(max_msg_size=size))

    large = service("large")
    large["metadata"]["annotations"] = {"note": "x" * 5000}
    await stack.stop("intake")
    await limit_size(2000)
    await user.apply(service("first"), large, service("small"))
    stack.launch("intake")
    await eventually(lambda: user.stored("report.intake.test"), has(reason="WriteRefused"))
    assert await user.stored("accepted.resource.service.shop.first")
    assert await user.stored("accepted.resource.service.shop.small") is None

    await limit_size(-1)
    await user.readiness_becomes("intake", service("small"), state="ok")
    assert await user.stored("accepted.resource.service.shop.large")


async def test_no_message_stops_intake(stack, user):
    bodies = [b"\xff\xfe\x00", b"[" * 200_000, b"a: " * 100_000, b"null", b'{"kind": 7}', b"\0"]
    for body in bodies:
        await user.publish("httproute.shop.web", body, {"Status": "100", "traceparent": "?"})
    _, raw = await asyncio.open_connection("127.0.0.1", stack.nats_port)
    raw.write(b'CONNECT {"verbose": false, "headers": true}\r\n')
    for subject in (b"x", b"a.*.b", b"a.b.>", b"a.b.\xff", "a.b.é".encode(), b"a.b." + b"c" * 3000):
        raw.write(b"PUB holdshort.apply.%s 2\r\n{}\r\n" % subject)
    for headers in (b"x", b"NATS/1.0", b"NATS/1.0 \xff\xff\xff \xff\r\n\r\n"):
        raw.write(b"HPUB holdshort.apply.a.b.c %d %d\r\n" % (len(headers), len(headers)))
        raw.write(headers + b"\r\n")
    body = json.dumps(service("web")).encode()
    raw.write(b"PUB holdshort.apply.service.shop.web %d\r\n%s\r\n" % (len(body), body))

    await user.readiness_becomes("intake", service("web"), state="ok")
    await user.readiness_becomes("intake", "httproute.shop.web", state="error", reason="Invalid")
    raw.close()
    assert "Traceback" not in stack.log("intake")
    assert "trying again" not in stack.log("intake")


async def test_a_secrets_events_leave_the_log(user):
    await user.apply(secret("db", password="one"), service("web"), secret("db", password="two"))

    await eventually(lambda: accepted(user, secret("db")), lambda r: r and r["revision"] == 3)
    await eventually(lambda: user.stored("apply.secret.shop.db"), lambda event: event is None)
    assert await user.stored("apply.service.shop.web") == service("web")


async def test_removing_secrets_from_a_long_backlog_skips_no_event(stack, user):
    await stack.stop("intake")
    backlog = [secret(f"s{number}", value="x" * 100_000) for number in range(600)]
    await user.apply(*backlog)
    await stack.start("intake")

    async def count():
        wanted = "holdshort.accepted.resource.>"
        info = await user.nats.jetstream().stream_info("HOLDSHORT_ACCEPTED", wanted)
        return len(info.state.subjects or ())

    await eventually(count, lambda found: found == len(backlog), seconds=20)


async def test_a_rules_mark_that_a_crash_left_behind_is_raised(stack, user):
    revision = await user.apply(service("web"))
    await user.readiness_becomes("intake", service("web"), state="ok")
    await stack.stop("intake")
    await user.request("holdshort.accepted.rules.latest", b'{"revision": 0}')
    await stack.start("intake")

    assert await user.stored("accepted.rules.latest") == {"revision": revision}
