from tests.support.documents import route, rule, service
from tests.support.speaking import report, say
from tests.support.waiting import eventually, has

OTHERS = ("loader", "binder", "rules-compiler", "xds")


async def test_a_route_from_pending_to_gone(stack, user):
    await stack.start("intake", "health-aggregator")
    seen = await user.record("holdshort.health.resource.httproute.>")
    assert (await stack.probe("health-aggregator", "/health"))[0] == 503
    for component in OTHERS:
        await report(user, component)
    await eventually(user.overall, has(state="ok", ready=True))
    assert (await stack.probe("health-aggregator", "/health"))[0] == 200
    await user.verdict_becomes(route("web"), state="gone", reason="NotFound")

    first = await user.apply(service("web"), route("web"))
    await user.verdict_becomes(service("web"), state="ok", kind="Service")
    await user.verdict_becomes(route("web"), state="not_ready", reason="Pending", revision=first)

    key = "httproute.shop.web"
    waits = [{"kind": "policybundle", "namespace": "shop", "name": "b"}]
    await say(user, "xds", key, "not_ready", reason="Held", revision=first, depends_on=waits)
    cause = (await user.verdict_becomes(key, reason="Held"))["cause"]
    assert (cause["kind"], cause["reason"]) == ("PolicyBundle", "NotFound")

    await say(user, "xds", key, revision=first, active_revision=first)
    await user.verdict_becomes(key, state="ok", cause=None)
    bad = await user.apply(route("web", rule(filtres=[])))
    await user.verdict_becomes(key, state="warn", revision=bad, active_revision=first)

    last = await user.delete(key)
    await user.verdict_becomes(key, state="not_ready", reason="Deleting", revision=last)
    await say(user, "xds", key, "gone")
    await user.verdict_becomes(key, state="gone", revision=last)
    await eventually(lambda: len(seen) == 6)
    reasons = [verdict["reason"] for _, verdict in seen]
    assert reasons == ["Pending", "Held", None, "Invalid", "Deleting", "Deleted"]


async def test_a_bus_restart_is_reported_and_loses_no_resource(stack, user):
    await stack.start("intake", "health-aggregator")
    await user.apply(service("web"))
    await user.verdict_becomes(service("web"), state="ok")
    seen = await user.record("holdshort.health.resource.>")

    await stack.stop("nats")
    status, _ = await eventually(
        lambda: stack.probe("health-aggregator", "/health"), lambda a: "BusUnreachable" in a[1]
    )
    assert status == 503
    await stack.start_nats()
    await user.verdict_becomes(service("web"), state="ok")
    assert "gone" not in [verdict["state"] for _, verdict in seen]
