"""Programs that report too much take no room from our services, and none for long from others."""

import json

from holdshort.contracts.streams import READINESS, REPORTS
from holdshort.runtime.connection import connect
from holdshort.runtime.provisioning import ensure_streams
from tests.support.documents import service
from tests.support.speaking import report, say
from tests.support.waiting import eventually, has


async def fill(user, subject):
    """Until not even the smallest report fits."""
    for size in (60_000, 1000, 0):
        body, number = json.dumps({"state": "ok", "ttl": 0, "message": "x" * size}).encode(), 0
        while "error" not in await user.request(f"holdshort.{subject}{size}-{number}", body):
            number += 1


async def held(user, stream):
    return (await user.request(f"$JS.API.STREAM.INFO.{stream.name('holdshort')}"))["state"]


async def component_becomes(user, name, **fields):
    await eventually(
        lambda: user.request(f"holdshort.query.health.component.{name}"), has(**fields)
    )


async def test_full_public_streams_stop_no_service_and_are_cleared(stack, user):
    async with connect(stack.nats_url, "holdshort", "test") as connection:
        await ensure_streams(connection)
    await fill(user, "report.flood.")
    await fill(user, "readiness.flood.0-0.thing.evil.")
    await stack.start("intake")
    heard = await user.record("holdshort.readiness.intake.test.>")
    await user.readiness_becomes(
        "intake", service("web"), revision=await user.apply(service("web"))
    )
    assert await user.stored("own.report.intake.test")
    await eventually(lambda: heard)

    await stack.start("health-aggregator")
    await user.verdict_becomes(service("web"), state="ok")
    for stream in REPORTS, READINESS:
        await eventually(
            lambda s=stream: held(user, s), lambda state, s=stream: state["bytes"] < s.max_bytes / 3
        )
    await report(user, "cache")
    await say(user, "cache", "thing.shop.cache")
    await user.verdict_becomes("thing.shop.cache", state="ok")


async def test_a_service_is_not_stored_twice_and_no_program_speaks_over_it(stack, user):
    await stack.start("intake", "health-aggregator")
    await user.apply(service("web"))
    await user.verdict_becomes(service("web"), state="ok")
    assert (await held(user, READINESS))["last_seq"] == 0

    await say(user, "intake", "service.shop.web", "error", instance="test")
    await eventually(lambda: held(user, READINESS), has(messages=0))
    assert (await user.verdict(service("web")))["state"] == "ok"

    await report(user, "probe")
    for number in range(20):
        await say(user, "probe", f"thing.evil.{number}", message="x" * 900_000)
    await component_becomes(user, "probe", state="warn", reason="OverLimit")
    await user.verdict_becomes("thing.evil.0", state="gone")
    await user.verdict_becomes("thing.evil.19", state="ok")
