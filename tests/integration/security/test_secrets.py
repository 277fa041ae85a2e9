"""Where a Secret's values go, and where they do not."""

import base64
import contextlib
import json
import secrets

import pytest
import trustme
from aiohttp import web

from holdshort.contracts.components import Component
from holdshort.contracts.streams import STREAMS
from holdshort.runtime.connection import connect
from holdshort.runtime.consumer import scan
from holdshort.runtime.settings import loopback
from holdshort.runtime.web import serving
from tests.support import documents as make
from tests.support.bindings import binding, deployment
from tests.support.bundles import ALLOW, BundleServer
from tests.support.commands import holdshort
from tests.support.envoy import Envoy
from tests.support.hardened import Hardened
from tests.support.ports import free_port
from tests.support.user import key_of
from tests.support.waiting import eventually

TRACED = {"traceparent": f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"}


def new_marker():
    return f"marker{secrets.token_hex(12)}"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def holds(data, marker):
    """As it is, or in base64 at any of the three offsets."""
    forms = [marker, *(encoded(marker[skip:])[:32] for skip in range(3))]
    data = data if isinstance(data, bytes) else str(data).encode()
    return any(form.encode() in data for form in forms)


def files_holding(folder, marker):
    def content(file):
        with contextlib.suppress(OSError):  # a folder, or gone meanwhile
            return file.read_bytes()

    return [file for file in folder.rglob("*") if holds(content(file), marker)]


def in_base64(name, **values):
    return make.document("v1", "Secret", name, data={k: encoded(v) for k, v in values.items()})


def rejected_events(marker):
    """Each way in which a message about a bad Secret might quote it."""
    head = "apiVersion: v1\nkind: Secret\n"
    bodies = (
        f"data: {{password: '{marker}!'}}",
        f"data: {{password: '{encoded(marker)}!'}}",
        f"data: {marker}",
        f"stringData: {{password: [{marker}]}}",
        f"stringData: {{password: {{{marker}: 1}}}}",
        f"stringData: {{password: '{marker}",
        f"stringData:\n  password: {marker}: x",
        f"stringData:\n  password: *{marker}",
        f"stringData:\n  password: !{marker} x",
        f"stringData:\n  password: !!int {marker}",
        f"stringData:\n  password: @{marker}",
        f'stringData:\n  password: "\\q{marker}"',
        f"stringData:\n  password: {marker}\x01",
        f"stringData:\n  password: {marker}\n  password: {marker}",
        f"stringData:\n  password={marker}",
        f"type: kubernetes.io/tls\nstringData: {{tls.crt: {marker}, tls.key: {marker}}}",
    )
    broken_json = json.dumps(make.secret("bad", password=marker))[:-3]
    return [text.encode() for text in (*(head + body for body in bodies), broken_json, marker)]


async def rejections(user, marker):
    verdicts = []
    for body in rejected_events(marker):
        revision = await user.publish("secret.shop.bad", body, TRACED)
        verdicts.append(await user.verdict_becomes("secret.shop.bad", revision=revision))
        assert verdicts[-1]["reason"] == "Invalid", body
    return verdicts


@pytest.fixture
async def collector():
    """Gives the variables that point at an OTLP receiver, and the bodies that it gets."""
    bodies = []

    async def receive(request):
        bodies.append(await request.read())
        return web.Response(content_type="application/x-protobuf")

    app, address = web.Application(), loopback(free_port())
    app.add_routes([web.post("/v1/{signal}", receive)])
    async with serving(app, address):
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}"}, bodies


async def test_a_marker_is_in_no_log_verdict_trace_metric_or_page(stack, user, collector):
    marker, (variables, traces) = new_marker(), collector
    heard = [
        await user.record(f"holdshort.{root}.>")
        for root in ("health", "readiness", "report", "decision", "output", "serving")
    ]
    variables |= {"OTEL_BSP_SCHEDULE_DELAY": "50"}
    await stack.start(
        *Component, env=variables, log_level="debug", bindings_root=stack.folder / "bound"
    )
    await Envoy.start(stack, "gateway.shop.edge")
    shown = []

    async def apply(*documents):
        for document in documents:
            revision = await user.publish(key_of(document), json.dumps(document).encode(), TRACED)
        return revision

    async def look(*documents):
        for document in documents:
            page = f"/dashboard/resource?key={key_of(document)}"
            status, text = await stack.probe("health-aggregator", page)
            shown.append(text)
            assert status == 200

    pair = trustme.CA().issue_cert("shop.example")
    key = pair.private_key_pem.bytes().decode()
    pem = {"tls.crt": pair.cert_chain_pems[0].bytes().decode(), "tls.key": f"{marker}\n{key}"}
    bad_key = "\n".join([key.splitlines()[0], encoded(marker * 4), key.splitlines()[-1], ""])
    https = make.listener(free_port(), protocol="HTTPS", tls={"certificateRefs": [{"name": "tls"}]})
    backend = {"group": "servicebinding.io", "kind": "ServiceBinding", "name": "db"}
    async with BundleServer() as server:
        url, source = server.put("orders", ALLOW), {"secretRef": {"name": "source"}}
        users = [
            make.gateway("edge", https),
            binding(),
            make.bundle("orders", url=url, preload=True, **source),
            make.route("db", make.rule("/", backend, "orders"), parentRefs=[{"name": "edge"}]),
        ]
        uri = f"http://ada:{marker}@127.0.0.1:{server.port}/?password={marker}"
        await apply(make.secret("tls", **pem), in_base64("source", token=marker), deployment())
        await apply(make.secret("db", type="http", password=marker, uri=uri), *users)
        for document in users:
            await user.verdict_becomes(document, state="ok")
        await look(*users)
        assert holds(server.asked("orders")[0].headers["Authorization"], marker)
        assert files_holding(stack.folder / "bound", marker)

        # Valid Secrets, with values that each user of them must refuse.
        unusable = {
            "unsendable": {"token": f"{marker}\n{marker}"},
            "untrusted": {"ca.crt": marker, "tls.crt": marker, "tls.key": marker},
            "unsigned": {"key": marker},
        }
        for name, values in unusable.items():
            reference = {"secretRef": {"name": name}}
            spec = {"verification": reference} if name == "unsigned" else reference
            its_url = url.replace("http", "https") if name == "untrusted" else url
            users.append(bundle := make.bundle(name, url=its_url, preload=True, **spec))
            await apply(in_base64(name, **values), bundle)
            await user.readiness_becomes("loader", bundle, state="error")
        await apply(in_base64("tls", **pem | {"tls.key": bad_key}))
        await apply(in_base64("db", type="http", uri=f"http://ada:{marker}@[{marker}:{marker}"))
        for document in ("secret.shop.tls", users[3]):
            await eventually(lambda d=document: user.verdict(d), lambda v: v["state"] != "ok")
        await look("secret.shop.tls", *users)

        assert [v for v in await rejections(user, marker) if holds(v, marker)] == []
        await look("secret.shop.bad", "secret.shop.db")

        question = {"url": f"https://a:{https['port']}/", "gateway": "shop/edge", "decide": True}
        shown.append(await user.request("holdshort.query.explain", json.dumps(question).encode()))
        for command in ("status", "get secret -o yaml", "get watches", "get proxies", "export"):
            shown.append(await holdshort(*command.split(), bus=stack.nats_url))
    pages = ("/", "/health", "/dashboard/summary", "/dashboard/resources")
    shown += [await stack.probe("health-aggregator", page) for page in pages]
    for component in Component:
        shown += [await stack.probe(component, page) for page in ("/metrics", "/readyz")]
        await stack.stop(component)

    assert any(b"secret.shop.bad" in body for body in traces)
    logs = [line for log in stack.folder.glob("*.log") for line in log.read_bytes().splitlines()]
    messages = [message for some in heard for message in some]
    assert [each for each in (*shown, *traces, *logs, *messages) if holds(each, marker)] == []
    assert files_holding(stack.folder / ".holdshort/bundles", marker) == []


async def leave_old_values(user):
    """Returns the markers of the Secrets that are no more, and that of the one in effect."""
    superseded, deleted, rejected, misaddressed, current = (new_marker() for _ in range(5))
    await user.apply(make.service("before"), in_base64("db", password=superseded))
    await user.apply(make.secret("old", password=deleted))
    await user.readiness_becomes("intake", "secret.shop.old", state="ok")
    await user.apply(make.secret("db", password=current))
    await user.delete("secret.shop.old")
    await user.publish("secret.shop.bad", rejected_events(rejected)[0])
    for wrong in ("configmap.shop.db", "secret.shop"):
        await user.publish(wrong, json.dumps(make.secret("db", password=misaddressed)).encode())
    last = await user.apply(make.service("after"))
    await eventually(lambda: user.stored("accepted.checkpoint.latest"), {"revision": last}.__eq__)
    return [superseded, deleted, rejected, misaddressed], current


async def test_old_values_cannot_be_read_and_the_stores_files_hold_none(stack, user):
    await stack.start("intake")
    old, current = await leave_old_values(user)
    await stack.stop("nats")
    (log_files,) = stack.folder.glob("nats/**/HOLDSHORT_APPLY")
    assert files_holding(log_files, json.dumps(make.service("before")))
    assert [file for marker in (*old, current) for file in files_holding(log_files, marker)] == []
    assert files_holding(stack.folder / "nats", current)
    assert [file for marker in old for file in files_holding(stack.folder / "nats", marker)] == []

    await stack.start_nats()
    await stack.ready("intake")
    assert await eventually(lambda: user.stored("apply.service.shop.before"))
    async with connect(stack.nats_url, "holdshort", "test") as connection:
        stored = [await scan(connection, stream, f"{stream.root}.") for stream in STREAMS]
    assert holds(stored, current)
    assert [marker for marker in old if holds(stored, marker)] == []


async def test_a_secret_is_there_while_it_is_replaced_even_if_intake_dies(stack, user):
    await stack.start("intake")
    first = await user.apply(make.secret("db", type="sql", password="old"))
    await user.apply(deployment(), binding())
    await user.readiness_becomes("intake", binding(), state="ok")
    await stack.kill("intake")
    # As intake leaves it between erasing the old record and storing the new.
    subject, streams = "accepted.resource.secret.shop.db", user.nats.jetstream()
    record = await user.stored(subject)
    record["document"]["stringData"]["password"] = "new"
    await user.request("holdshort.accepted.stand-in.secret.shop.db", json.dumps(record).encode())
    old = await streams.get_last_msg("HOLDSHORT_ACCEPTED", f"holdshort.{subject}")
    await streams.delete_msg("HOLDSHORT_ACCEPTED", old.seq)

    await stack.start("binder")
    assert (stack.folder / "bindings/shop/web/db/password").read_text() == "new"
    assert "new" in (await holdshort("export", "--secrets", bus=stack.nats_url)).out
    await stack.start("intake")
    assert (await user.stored(subject)) == record
    assert record["created"] == first
    assert await user.stored("accepted.stand-in.secret.shop.db") is None


async def test_a_hardened_store_has_no_value_on_disk_in_the_clear(tmp_path):
    with contextlib.closing(Hardened(tmp_path)) as stack:
        await stack.start_nats()
        await stack.start("intake")
        async with stack.user() as user:
            old, current = await leave_old_values(user)
            await stack.restart_nats()
            record = await eventually(lambda: user.stored("accepted.resource.secret.shop.db"))
        assert holds(record, current)
        assert [
            file for marker in (*old, current) for file in files_holding(tmp_path, marker)
        ] == []
