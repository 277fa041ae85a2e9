"""Each user of the bus can do its job, and nothing more."""

import contextlib
import json
import shutil

import pytest

from holdshort.client import Client, DeniedError, State
from holdshort.contracts.components import Component, HardenedComponent
from holdshort.contracts.streams import STREAMS
from holdshort.runtime.connection import connect
from holdshort.runtime.errors import BusError
from tests.support.commands import holdshort
from tests.support.documents import document, secret, service
from tests.support.hardened import OPERATOR, Hardened, make_keyring
from tests.support.kuma import MESH, timeout
from tests.support.waiting import eventually, has

PUBLISHER, PLUGIN, WATCHER = GUESTS = "publisher-shop", "plugin-cache", "watcher-wall"
SECRET = "secret.shop.db"
WAYS_TO_A_SECRET = (
    ("subscribe", ">"),
    ("subscribe", "holdshort.>"),
    ("subscribe", f"holdshort.apply.{SECRET}"),
    ("subscribe", f"holdshort.accepted.resource.{SECRET}"),
    ("subscribe", f"holdshort.changed.{SECRET}"),
    ("publish", f"$JS.API.DIRECT.GET.HOLDSHORT_ACCEPTED.holdshort.accepted.resource.{SECRET}"),
    *(
        ("publish", f"$JS.API.{call}.HOLDSHORT_{stream}")
        for call in ("CONSUMER.CREATE", "STREAM.MSG.GET", "DIRECT.GET", "STREAM.SNAPSHOT")
        for stream in ("APPLY", "ACCEPTED")
    ),
)


@pytest.fixture
async def stack(tmp_path):
    with contextlib.closing(Hardened(tmp_path, *GUESTS)) as stack:
        await stack.start_nats()
        yield stack


@pytest.fixture
async def operator(stack):
    await stack.start("intake", "health-aggregator")
    async with stack.user() as operator:
        yield operator


def client(stack, holder):
    return Client(stack.nats_url, credentials=stack.keyring / holder)


async def test_a_publisher_writes_its_own_namespace_only(stack, operator):
    applied = await stack.command(PUBLISHER, "apply", "-f", "-", "--wait", stdin=[service("web")])
    assert (applied.status, "1 resource ready" in applied.out) == (0, True), applied

    foreign = await stack.command(PUBLISHER, "apply", "-f", "-", stdin=[service("web", "bank")])
    assert foreign.status == 3
    assert "Service bank/web is outside the namespace shop" in foreign.err
    with pytest.raises(DeniedError, match=r"apply\.namespace\._\.shop"):
        await client(stack, PUBLISHER).apply(document("v1", "Namespace", "shop", None))

    async with stack.user(PUBLISHER) as publisher:
        heard = await publisher.record("holdshort.health.resource.>")
        await operator.apply(service("vault", "bank"))
        await operator.verdict_becomes(service("vault", "bank"), state="ok")
        await publisher.publish("service.shop.api", json.dumps(service("api", "bank")).encode())
        verdict = await publisher.verdict_becomes("service.shop.api", reason="Invalid")
        assert "contradicts the subject" in verdict["message"]
        labels = {"kuma.io/origin": "global", "k8s.kuma.io/namespace": "bank"}
        for posing in (timeout("t", "shop", MESH, "1s"), service("posing")):
            posing["metadata"]["labels"] = labels
            await publisher.apply(posing)
            verdict = await publisher.verdict_becomes(posing, reason="Invalid")
            assert "may be global only in kuma-system" in verdict["message"]
        assert {verdict["namespace"] for _, verdict in heard} == {"shop"}
        assert await publisher.is_denied("publish", "holdshort.report.cache.a")
    for name in ("web", "api"):
        assert (await operator.verdict(f"service.bank.{name}"))["reason"] == "NotFound"

    with pytest.raises(DeniedError, match=r"query\.health\.resource\.service\.bank"):
        await anext(client(stack, PUBLISHER).verdicts("resource.service.bank.web"))
    listing = await stack.command(PUBLISHER, "get")
    assert (listing.status, "the query-server does not answer" in listing.err) == (1, True)
    assert (await stack.command(PUBLISHER, "delete", "service", "shop/web", "--wait")).status == 0

    await operator.send("docker-source", service("theirs"))
    await operator.verdict_becomes(service("theirs"), source="docker-source")
    refused = await stack.command(PUBLISHER, "delete", "service", "shop/theirs")
    assert (refused.status, refused.out, "OwnedElsewhere" in refused.err) == (1, "", True)


async def test_a_reply_subject_takes_no_guest_past_its_rights(stack, operator):
    victim = service("web", "bank")
    await operator.apply(victim)
    await operator.verdict_becomes(victim, state="ok")
    targets = (
        "holdshort.apply.service.bank.web",
        "holdshort.accepted.resource.service.bank.web",
        "holdshort.report.loader.forged",
        "$JS.API.STREAM.PURGE.HOLDSHORT_ACCEPTED",
    )
    before = await operator.stored("accepted.resource.service.bank.web")
    for guest, subject, body in (
        (PUBLISHER, "holdshort.apply.service.shop.web", json.dumps(service("web")).encode()),
        (PLUGIN, "holdshort.report.cache.a", b'{"state": "ok"}'),
        (WATCHER, "holdshort.query.health.overall", b""),
    ):
        async with stack.user(guest) as holder:
            for target in targets:
                await holder.nats.publish(subject, body, reply=target)
            assert await holder.request(subject, body)  # so the earlier ones were answered too

    assert await operator.stored("apply.service.bank.web") == victim
    assert await operator.stored("accepted.resource.service.bank.web") == before
    assert await operator.stored("report.loader.forged") is None


async def test_a_plugin_reports_only_as_itself(stack, operator):
    async with client(stack, PLUGIN).plugin("cache", "a") as plugin:
        plugin.report("ok")
        subject = "holdshort.query.health.component.cache"
        await eventually(lambda: operator.request(subject), has(state="ok"))

    with pytest.raises(DeniedError, match=r"plugin-cache may not publish to .*report\.loader\.a"):
        async with client(stack, PLUGIN).plugin("loader", "a"):
            pass
    async with stack.user(PLUGIN) as holder:
        assert not await holder.is_denied("publish", "holdshort.readiness.cache.a.service.shop.web")
        assert await holder.is_denied("publish", "holdshort.readiness.loader.a.service.shop.web")
        assert await holder.is_denied("publish", "holdshort.health.overall")
        assert await holder.is_denied("publish", "holdshort.apply.service.shop.web")
    assert await operator.stored("report.loader.a") is None


async def test_a_watcher_follows_health_and_no_guest_reads_a_secret(stack, operator):
    async with contextlib.AsyncExitStack() as held:
        holders = {guest: await held.enter_async_context(stack.user(guest)) for guest in GUESTS}
        inboxes = [await holder.record("_INBOX.>") for holder in holders.values()]
        verdicts = await holders[WATCHER].record(f"holdshort.health.resource.{SECRET}")
        for holder in holders.values():
            assert [way for way in WAYS_TO_A_SECRET if not await holder.is_denied(*way)] == []

        await operator.apply(secret("db", password="hunter2"))
        await eventually(lambda: [v for _, v in verdicts if v["state"] == "ok"])
        assert "hunter2" in str(await operator.stored(f"accepted.resource.{SECRET}"))
        for subject in ("apply.service.shop.web", "report.wall.a", "query.explain"):
            assert await holders[WATCHER].is_denied("publish", f"holdshort.{subject}")
        assert inboxes == [[], [], []]

    assert (await stack.command(WATCHER, "status", "secret", "shop/db")).status == 0
    shown = await stack.command(WATCHER, "get", "secret", "shop/db", "--show-secrets")
    assert (shown.status, "watcher-wall may not read" in shown.err) == (3, True)
    with pytest.raises(DeniedError, match=r"may not subscribe to holdshort\.changed"):  # noqa: PT012
        async with connect(stack.nats_url, "holdshort", "test", stack.keyring / WATCHER) as bus:
            await bus.subscribe("changed.>", print)
            await bus.watch_for_loss()


async def test_no_service_or_operator_writes_in_the_place_of_another(stack):
    writers = {
        "apply.service.shop.web": {OPERATOR},
        "accepted.resource.service.shop.web": {"intake"},
        "serving.httproute.shop.web": {"xds"},
        "output.bundle.loader.a.policybundle.shop.orders": {"loader"},
        "output.binding.servicebinding.shop.db": {"binder"},
        "output.watermark.latest": {"rules-compiler"},
        "lease.intake": {"intake"},
        "health.overall": {"health-aggregator"},
        "report.loader.a": {"loader"},
        "own.report.loader.a": {"loader"},
        "own.readiness.xds.a.httproute.shop.web": {"xds"},
        "readiness.xds.a.httproute.shop.web": {"xds"},
    }
    for name in (OPERATOR, *Component, *HardenedComponent):
        async with stack.user(name if name == OPERATOR else f"service-{name}") as holder:
            for subject, allowed in writers.items():
                denied = await holder.is_denied("publish", f"holdshort.{subject}")
                assert denied == (name not in allowed), (name, subject)
            assert await holder.is_denied("subscribe", "_INBOX.>")
            for stream in STREAMS:
                subject = f"$JS.API.STREAM.DELETE.{stream.name('holdshort')}"
                assert await holder.is_denied("publish", subject)
            if name == Component.HEALTH_AGGREGATOR:
                assert all([await holder.is_denied(*way) for way in WAYS_TO_A_SECRET])


async def test_guests_wait_for_the_streams_or_say_that_they_are_missing(stack):
    with pytest.raises(BusError, match=r"no stream holds the subject|made their streams"):
        await client(stack, PUBLISHER).apply(service("web"))
    async with client(stack, PLUGIN).plugin("cache", "a", ttl=1.5) as plugin:
        plugin.report("ok")
        await stack.start("health-aggregator")
        await eventually(
            lambda: client(stack, WATCHER).verdict("component.cache"),
            lambda verdict: verdict and verdict.state is State.OK,
        )


async def test_users_come_and_go_with_a_restart(stack):
    await stack.start("intake", "health-aggregator")

    async def change(verb):
        done = await holdshort("credentials", verb, "publisher", "bank", "--dir", stack.keyring)
        assert done.status == 0, done

    await change("add")
    kept = shutil.copytree(stack.keyring / "publisher-bank", stack.folder / "kept")
    bank = Client(stack.nats_url, credentials=kept)
    with pytest.raises(DeniedError, match="does not admit publisher-bank"):
        await bank.apply(service("web", "bank"))
    await stack.restart_nats()
    await stack.ready("intake")
    await bank.wait(await bank.apply(service("web", "bank")))
    shop = client(stack, PUBLISHER)
    await shop.wait(await shop.apply(service("web")))

    await change("remove")
    await stack.restart_nats()
    with pytest.raises(DeniedError, match="does not admit publisher-bank"):
        await bank.apply(service("web", "bank"))


async def test_strangers_are_told_why_they_cannot_connect(stack):
    anonymous = await holdshort("status", bus=stack.nats_url)
    assert (anonymous.status, anonymous.err.count("\n")) == (3, 1)
    assert "set HOLDSHORT_CREDENTIALS" in anonymous.err

    other = make_keyring(stack.folder / "other") / OPERATOR
    with pytest.raises(DeniedError, match="is not trusted"):
        await Client(stack.nats_url, credentials=other).verdict()
    (other / "ca.crt").write_bytes((stack.keyring / OPERATOR / "ca.crt").read_bytes())
    with pytest.raises(BusError, match=r"NATS at nats://127"):
        await Client(stack.nats_url, credentials=other).verdict()
    with pytest.raises(DeniedError, match=r"does not admit gateway-default\.gateway"):
        await client(stack, "gateway-default.gateway").verdict()
