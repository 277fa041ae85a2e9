import asyncio
import contextlib
import gzip
import re
import tempfile
from pathlib import Path

from aiohttp import web

from tests.support.bundles import ALLOW, rego, tarball
from tests.support.documents import bundle
from tests.support.waiting import eventually, has

MIB = 1024 * 1024
LOOP = rego("""
default allow := true

allow := false if {
    input.parsed_path == ["loop"]
    some a in numbers.range(1, 3000)
    some b in numbers.range(1, 3000)
    some c in numbers.range(1, 3000)
    a + b + c < 0
}
""")


def stream(chunk, pause):
    async def handle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            while True:
                await response.write(chunk)
                await asyncio.sleep(pause)
        return response

    return handle


def engines_folder(temporary):
    """It changes whenever OPA is started."""
    (capabilities,) = Path(temporary).glob("*/capabilities.json")
    return capabilities.parent


async def cut_short(request):
    request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\nshort")
    request.transport.close()
    return web.Response()


async def test_each_bad_bundle_gets_its_reason_and_harms_no_other(loader, user, server):
    await loader.start(max_download_mib=1, max_unpacked_mib=4, download_seconds=2)
    await loader.load("good", ALLOW)
    engines = loader.engines()
    cases = {
        "html": (b"<html>Sign in</html>", "BundleMalformed"),
        "no-bytes": (b"", "BundleMalformed"),
        "gzipped-text": (gzip.compress(b"text" * 999), "BundleMalformed"),
        "empty": ({}, "BundleEmpty"),
        "bomb": ({"p.rego": ALLOW, "data.json": b" " * 20 * MIB}, "BundleTooLarge"),
        "escaping": ({"../p.rego": ALLOW}, "BundleMalformed"),
        "delta": ({"p.rego": ALLOW, "patch.json": "{}"}, "BundleMalformed"),
        "bad-data": ({"p.rego": ALLOW, "data.json": "{"}, "PolicyInvalid"),
        "outside-roots": ({"p.rego": ALLOW, ".manifest": '{"roots": ["x"]}'}, "PolicyInvalid"),
        "endless": (stream(b"x" * 65536, 0), "BundleTooLarge"),
        "dripping": (stream(b"x", 0.05), "DownloadFailed"),
        "cut-short": (cut_short, "DownloadFailed"),
    }
    for name, (content, _) in cases.items():
        await user.apply(bundle(name, url=server.put(name, content), preload=True))
    under_way = ("Downloading", "Activating")
    for name, (_, reason) in cases.items():
        said = await eventually(
            lambda name=name: user.readiness("loader", bundle(name)),
            lambda said: said and said["reason"] not in under_way,
        )
        assert said["reason"] == reason, (name, said)
        assert await loader.status(name) == 503
    assert loader.engines() == engines
    assert await loader.status("good") == 200
    assert len(server.asked("bomb")) == 1
    assert "Traceback" not in loader.stack.log("loader")


async def test_refused_content_is_polled_but_not_compiled_again(loader, server):
    await loader.start()
    await loader.load("orders", url=server.put("orders", "nonsense"), pollInterval="100ms")
    await eventually(lambda: len(server.requests) > 3)
    server.put("orders", ALLOW)
    await loader.comes_to(200, "orders")
    (engine,) = loader.engines()
    assert engine.cwd().endswith("/1")  # the second that was ever started


async def test_the_budget_refuses_with_numbers_and_relents_when_there_is_room(loader, user):
    await loader.start(memory_budget_mib=36)
    await loader.load("first", ALLOW)
    said = await loader.load("second", ALLOW)
    assert has(state="error", reason="OverBudget")(said)
    assert re.search(r"needs at least 1\d MiB more, and \d\d of 36 MiB are taken", said["message"])
    await user.delete(bundle("first"))
    await loader.comes_to(200, "second")


async def test_a_looping_policy_times_out_and_stops_burning_cpu(loader):
    await loader.start(decision_seconds=0.5)
    await loader.load("good", ALLOW)
    (other,) = loader.engines()
    await loader.load("loop", LOOP)
    (engine,) = set(loader.engines()) - {other}
    replies = await asyncio.gather(
        *(loader.check("loop", "/loop") for _ in range(4)), loader.check("good")
    )
    assert [reply.status for reply in replies] == [500] * 4 + [200]
    await loader.says("loop", state="warn", reason="DecisionTimedOut")
    await eventually(lambda: engine.cpu_percent(0.2) == 0)
    assert await loader.status("loop") == 200


async def test_a_policy_that_eats_memory_ends_only_its_own_engine(loader):
    await loader.start(decision_seconds=5)
    await loader.load("good", ALLOW)
    (other,) = loader.engines()
    hungry = """
default allow := true

allow := false if {
    input.parsed_path == ["eat"]
    text := sprintf("%999999d", [1])
    # One allocation, which fails at once. Filling the memory could outlast the deadline.
    count(concat("", [text | some _ in numbers.range(1, 4000)])) > 0
}"""
    await loader.load("hungry", rego(hungry))
    assert (await loader.check("hungry", "/eat")).status == 503
    await eventually(lambda: "reached its memory limit" in loader.stack.log("loader"))
    await loader.comes_to(200, "hungry")
    assert other in loader.engines()


async def test_a_bundle_that_loads_too_slowly_is_given_up(loader):
    await loader.start(activation_seconds=0.001)
    assert (await loader.load("slow", ALLOW))["reason"] == "ActivationTimedOut"
    assert 'part="taken"} 0.0' in (await loader.stack.probe("loader", "/metrics"))[1]


async def test_content_that_loads_too_slowly_does_not_take_a_turn_at_each_poll(loader, server):
    with tempfile.TemporaryDirectory() as temporary:
        await loader.start(activation_seconds=0.001, env={"TMPDIR": temporary})
        await loader.load("slow", url=server.put("slow", ALLOW), pollInterval="100ms")
        engines = engines_folder(temporary)
        last_start, polls = engines.stat().st_mtime_ns, len(server.requests)
        await eventually(lambda: len(server.requests) > polls + 3)
        assert engines.stat().st_mtime_ns == last_start
        server.put("slow", rego("allow := false"))
        await eventually(lambda: engines.stat().st_mtime_ns > last_start)
        await loader.stack.stop("loader")


async def test_policies_have_no_environment_and_no_network_unless_allowed(stack, loader, server):
    url = server.url("asked")
    send = f'http.send({{"method": "GET", "url": "{url}"}})'
    networked = {
        "send": f"allow if {send}.status_code == 404",
        "mocked": f'allow if count({{"method": "GET", "url": "{url}"}}) with count as http.send',
        "lookup": 'allow if net.lookup_ip_addr("localhost")',
        "schema": f'allow if json.match_schema({{}}, {{"$ref": "{url}"}})',
    }
    await loader.start(env={"CANARY": "sings"}, allow_http_send=True)
    await loader.load(
        "nosy", rego('allow := {"allowed": false, "body": json.marshal(opa.runtime())}')
    )
    assert set((await loader.check("nosy")).json["env"]) == {"GOMAXPROCS", "GOMEMLIMIT"}
    await loader.load("send", rego(networked["send"]))
    assert await loader.status("send") == 200
    await loader.load("schema", rego(networked["schema"]))
    await loader.status("schema")
    assert len(server.requests) == 2

    await stack.stop("loader")
    await loader.start()
    for name, policy in networked.items():
        assert (await loader.load(name, rego(policy)))["state"] == "error", name
        assert await loader.status(name) == 503
    await loader.says("send", reason="BuiltinForbidden")
    annotated = f'# METADATA\n# schemas:\n# - input: {{"$ref": "{url}"}}\nallow := true'
    await loader.load("annotated", url=server.put("annotated", tarball(rego(annotated))))
    assert len(server.asked("asked")) == 2
