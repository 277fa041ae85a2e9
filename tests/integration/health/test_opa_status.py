import io
import json
import tarfile

import aiohttp
from aiohttp import web

from holdshort.runtime.programs import OPA
from holdshort.runtime.settings import loopback
from holdshort.runtime.web import serving
from tests.support.ports import free_port
from tests.support.waiting import eventually, has

AGGREGATOR = "health-aggregator"
TOKEN = "open-sesame"


def archive(policy):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in {"p.rego": policy, ".manifest": '{"revision": "v7"}'}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


async def post(stack, body, token=TOKEN, path="/status"):
    url, headers = f"http://{stack.address(AGGREGATOR)}{path}", {"Authorization": f"Bearer {token}"}
    async with aiohttp.request("POST", url, json=body, headers=headers) as response:
        return response.status


async def test_a_real_opa_appears_with_its_plugins_and_bundles(stack, user):
    await stack.start(AGGREGATOR, opa_token=TOKEN)
    served = {"body": b"no archive"}

    async def serve(_):
        return web.Response(body=served["body"])

    app, address = web.Application(), loopback(free_port())
    app.add_routes([web.get("/b.tar.gz", serve)])
    health = {
        "url": f"http://{stack.address(AGGREGATOR)}",
        "credentials": {"bearer": {"token": TOKEN}},
    }
    polling = {"min_delay_seconds": 1, "max_delay_seconds": 1}
    config = {
        "services": {"holdshort": health, "files": {"url": f"http://{address}"}},
        "bundles": {"team/authz": {"service": "files", "resource": "b.tar.gz", "polling": polling}},
        "status": {"service": "holdshort", "partition_name": "edge"},
    }
    (stack.folder / "opa.json").write_text(json.dumps(config))
    bundle = "bundle_openpolicyagent_org.opa-edge.team%2Fauthz"

    def component():
        return user.request("holdshort.query.health.component.opa-edge")

    async with serving(app, address):
        options = ["--skip-version-check", "-c", "opa.json", "-a", f"127.0.0.1:{free_port()}"]
        stack.spawn("opa", [OPA.require(), "run", "--server", *options])
        await user.verdict_becomes(bundle, state="not_ready", reason="BundleFailed")
        await eventually(component, has(ready=False))

        served["body"] = archive("package p\nallow := true\n")
        await user.verdict_becomes(bundle, state="ok", kind="OpaBundle", message="revision v7")
        await user.verdict_becomes("plugin_openpolicyagent_org.opa-edge.bundle", state="ok")
        await eventually(component, has(state="ok"))

        served["body"] = archive("not rego")
        await user.verdict_becomes(bundle, state="warn", reason="BundleFailed")


async def test_only_the_token_and_a_sound_update_are_let_in(stack, user):
    await stack.start(AGGREGATOR, opa_token=TOKEN)
    update = {"labels": {"id": "a"}, "plugins": {"..x.*": {"state": "OK"}}}
    plugin = "plugin_openpolicyagent_org.opa.%2E.x.%2A"

    assert await post(stack, update, token="wrong") == 401
    assert await post(stack, {"labels": {"id": "a.>"}}) == 400
    assert await user.stored("report.opa.a") is None
    assert await post(stack, update) == 200
    await user.verdict_becomes(plugin, state="ok")
    assert await post(stack, update | {"plugins": {}}) == 200
    await user.verdict_becomes(plugin, state="gone")


async def test_the_endpoint_is_off_without_a_token(stack):
    await stack.start(AGGREGATOR)
    assert await post(stack, {"labels": {"id": "a"}}, token="") == 404
