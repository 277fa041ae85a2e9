import asyncio
import json
import signal

import pytest
import yaml

from tests.support.bindings import operator_binding
from tests.support.commands import holdshort, launch
from tests.support.documents import bundle, document, route, rule, secret, service
from tests.support.speaking import on, report, report_for, say
from tests.support.waiting import eventually, has

POLICY = bundle("orders", url="http://127.0.0.1:1/b.tar.gz")


@pytest.fixture
async def running(stack):
    await stack.start("intake", "health-aggregator")


def kinds(outcome):
    resources = sorted(outcome.json()["resources"], key=lambda resource: resource["revision"])
    return [resource["kind"] for resource in resources]


async def test_routes_are_applied_last_and_deleted_first_with_no_service_running(run):
    documents = [route("web"), POLICY, service("web")]
    applied = await run("apply", "-f", "-", "-o", "json", stdin=documents)
    deleted = await run("delete", "-f", "-", "-o", "json", stdin=documents[::-1])

    assert (applied.status, kinds(applied)) == (0, ["Service", "PolicyBundle", "HTTPRoute"])
    assert (deleted.status, kinds(deleted)) == (0, ["HTTPRoute", "PolicyBundle", "Service"])


async def test_one_invalid_document_keeps_all_from_being_published(run, user):
    outcome = await run("apply", "-f", "-", stdin=[service("web"), route("web", rule(filtres=[]))])

    assert outcome.status == 1
    assert "spec.rules[0].filtres: unknown" in outcome.err
    assert await user.stored("apply.service.shop.web") is None


async def test_apply_wait_shows_the_cause_and_returns_when_it_is_mended(running, stack, run, user):
    await report_for(user, "xds", "loader")
    await say(user, "loader", "policybundle.shop.b", "error", reason="DownloadFailed")
    key, waits = "httproute.shop.web", [on("policybundle.shop.b")]
    await say(user, "xds", key, "not_ready", reason="Held", revision=1, depends_on=waits)

    late = await run("apply", "-f", "-", "--wait", "--timeout", "1.5s", stdin=[route("web")])
    assert late.status == 1
    assert "0/1 ready; waiting for PolicyBundle shop/b (DownloadFailed)" in late.err
    assert "not ready: Held, because of PolicyBundle shop/b: DownloadFailed" in late.err

    await say(user, "xds", key, revision=1, active_revision=1)
    edited = route("web", rule("/new"))
    waiting = asyncio.create_task(run("apply", "-f", "-", "--wait", stdin=[edited]))
    await user.verdict_becomes(key, state="warn", reason="Pending", revision=2)
    assert not waiting.done()
    await say(user, "xds", key, revision=2, active_revision=2)
    assert (await waiting).status == 0


async def test_get_hides_secrets_in_a_form_that_cannot_be_applied(running, run):
    documents = [secret("db", password="hunter2") | {"remarks": {"a": "hunter2"}}, service("web")]
    assert (await run("apply", "-f", "-", "--wait", stdin=documents)).status == 0

    hidden = await run("get", "-o", "json")
    assert "hunter2" not in hidden.out
    assert hidden.json()["items"][0]["data"] == {"password": "<hidden>"}
    assert "data.password" in (await run("check", "-f", "-", stdin=hidden.out)).err
    shown = await run("get", "Secrets", "shop/db", "--show-secrets")
    assert yaml.safe_load(shown.out) == documents[0]
    assert (await run("get")).out.split()[4:8] == ["Secret", "shop/db", "1", "-"]


async def test_what_get_prints_is_applied_as_the_same_document(running, run):
    tricky = {"a": "1e3", "b": "tRue", "c": "no", "d": "\x1b[2J", "e": "é😀", "f": 1e22, "g": "010"}
    original = document("example.com/v1", "Database", "db", spec=tricky)
    await run("apply", "-f", "-", "--wait", stdin=json.dumps(original))
    printed = await run("get", "database.example.com", "shop/db")
    await run("apply", "-f", "-", "--wait", stdin=printed.out)

    assert "\x1b" not in printed.out
    assert (await run("get", "database_example_com", "shop/db", "-o", "json")).json() == original


async def test_a_foreign_kind_is_printed_in_the_form_that_is_read(running, run):
    name = ["Database.db.example.com", "shop/db"]
    made = [document("db.example.com/v1", "Database", "db")]
    assert " ".join(name) in (await run("plan", "-f", "-", stdin=made)).out
    assert (await run("apply", "-f", "-", "--wait", stdin=made)).out.split()[1:3] == name
    assert (await run("get")).out.split()[4:6] == name
    assert (await run("delete", *name, "--wait")).out.split()[1:3] == name
    assert (await run("get", *name)).err == "database.db.example.com shop/db does not exist\n"


async def test_delete_waits_and_tells_of_a_name_that_is_unknown(running, run, user):
    await user.apply(service("web"))
    await user.verdict_becomes(service("web"), state="ok")

    assert "is not known to exist" in (await run("delete", "service", "shop/wbe")).err
    assert (await run("delete", "service", "shop/web", "--wait")).status == 0
    assert await run("get", "service", "shop/web") == (1, "", "Service shop/web does not exist\n")


async def test_status_exits_by_readiness_and_prints_users_text_as_text(running, run, user):
    assert (await run("status")).status == 1
    await report_for(user, "loader", "binder", "rules-compiler", "xds")
    await report(user, "cache", "warn", message="cold\x1b[2J")
    await user.apply(service("web"))
    await user.verdict_becomes(service("web"), state="ok")
    await eventually(user.overall, has(ready=True))

    overall, component, one, absent = await asyncio.gather(
        run("status"),
        run("status", "component", "cache", "-o", "json"),
        run("status", "service", "shop/web", "-o", "json"),
        run("status", "service", "web"),
    )
    assert (overall.status, overall.out.split()[:2]) == (0, ["overall", "warn"])
    assert "cold\\x1b[2J" in overall.out
    assert component.json()["instances"]["a"]["state"] == "warn"
    assert (one.status, one.json()["active_revision"]) == (0, 1)
    assert (absent.status, "NotFound" in absent.out) == (1, True)


async def test_watch_prints_the_present_verdict_and_each_change(running, stack, user):
    process = await launch("watch", "service", "shop/web", "-o", "json", bus=stack.nats_url)
    try:
        assert json.loads(await process.stdout.readline())["reason"] == "NotFound"
        await user.apply(service("web"))
        assert json.loads(await process.stdout.readline())["state"] == "ok"
    finally:
        process.send_signal(signal.SIGINT)
    assert (await process.communicate(), process.returncode) == ((b"", b""), 0)


async def test_status_and_watch_give_a_kind_its_group(running, stack, run, user):
    database = document("example.com/v1", "Database", "db")
    await user.apply(database)
    await user.verdict_becomes(database, state="ok")
    await report_for(user, "checker")
    key = "database_example_com.shop.db"
    await say(user, "checker", "thing.shop.app", "ok", depends_on=[on(key, "needs")])

    for selection in ("Database.example.com", "shop/db"), ("-n", "shop"):
        assert (await run("status", *selection)).out.startswith("Database.example.com shop/db  ok")
    process = await launch("watch", "-n", "shop", bus=stack.nats_url)
    try:
        assert b"  Database.example.com shop/db  ok" in await process.stdout.readline()
    finally:
        process.send_signal(signal.SIGINT)
    await process.communicate()

    await user.delete(database)
    await eventually(
        lambda: run("status"), lambda shown: "Database.example.com shop/db" in shown.out
    )


async def test_status_points_to_the_operators_binding_of_the_same_name(running, run, user):
    await user.apply(made := operator_binding())
    await user.verdict_becomes(made, state="not_ready")
    kind = "ServiceBinding.binding.operators.coreos.com"

    missed = await run("status", "servicebinding", "shop/db")
    assert (missed.status, f"see holdshort status {kind} shop/db" in missed.err) == (1, True)
    assert (await run("status", kind, "shop/db")).out.startswith(f"{kind} shop/db  not_ready")
    assert (await run("status", "servicebinding", "shop/other")).err == ""


async def test_status_without_an_aggregator_is_not_ready(run):
    outcome = await run("status")
    assert (outcome.status, "health-aggregator cannot be heard" in outcome.err) == (1, True)


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("apply -f -", 3, "cannot reach NATS"),
        ("delete service shop/web", 3, "cannot reach NATS"),
        ("get", 3, "cannot reach NATS"),
        ("status", 3, "cannot reach NATS"),
        ("watch", 3, "cannot reach NATS"),
        ("apply -f - --timeout 5", 2, "give a unit"),
        ("delete service", 2, "say what to delete"),
        ("delete service shop/*", 2, "is not NS/NAME"),
        ("delete service a.b/c", 2, "is not NS/NAME"),
        ("get htproute", 2, "did you mean HTTPRoute?"),
        ("get service -f -", 2, "not both"),
    ],
)
async def test_a_failure_is_one_line_and_its_exit_status(command, status, words):
    outcome = await holdshort(*command.split(), stdin=[service("web")])
    assert (outcome.status, outcome.err.count("\n")) == (status, 1)
    assert words in outcome.err
