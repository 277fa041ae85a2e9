"""The public endpoint, alone and behind real proxies."""

import json
import shutil

import pytest
from aiohttp import web

from tests.support.bundles import MIRROR, fetch, rego
from tests.support.ports import accepts, free_port
from tests.support.waiting import eventually

POLICY = rego("""
http := input.attributes.request.http

default allow := {"allowed": false, "http_status": 401, "headers": {"www-authenticate": "Bearer"}}

allow := {"allowed": true, "headers": {"x-seen": json.marshal(input)}} if {
    input.parsed_path[0] == "public"
}

allow := {"allowed": false, "http_status": 200} if input.parsed_path[0] == "polite"
""")

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  server {
    listen 127.0.0.1:PORT;
    location / {
      auth_request /holdshort;
      auth_request_set $seen $upstream_http_x_seen;
      proxy_set_header X-Seen $seen;
      proxy_pass BACKEND;
    }
    location = /holdshort {
      internal;
      proxy_pass AUTHZ;
      proxy_pass_request_body off;
      proxy_set_header Content-Length "";
      proxy_set_header X-Forwarded-Method $request_method;
      proxy_set_header X-Forwarded-Proto $scheme;
      proxy_set_header X-Forwarded-Host $host;
      proxy_set_header X-Forwarded-Uri $request_uri;
      proxy_set_header X-Forwarded-For $remote_addr;
      proxy_set_header X-Original-Framing $content_length$http_transfer_encoding;
    }
  }
}
"""


def nginx(folder, port, authz, backend):
    text = NGINX.replace("PORT", str(port)).replace("AUTHZ", authz).replace("BACKEND", backend)
    (folder / "nginx.conf").write_text(text)
    return ["-p", folder, "-c", "nginx.conf", "-e", "stderr"]


def traefik(folder, port, authz, backend):
    config = {
        "routers": {"all": {"rule": "PathPrefix(`/`)", "service": "web", "middlewares": ["opa"]}},
        "middlewares": {
            "opa": {"forwardAuth": {"address": authz, "authResponseHeaders": ["x-seen"]}}
        },
        "services": {"web": {"loadBalancer": {"servers": [{"url": backend}]}}},
    }
    (folder / "routes.yaml").write_text(json.dumps({"http": config}))
    return [
        f"--entrypoints.web.address=127.0.0.1:{port}",
        "--providers.file.filename=routes.yaml",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
    ]


@pytest.mark.parametrize("configure", [nginx, traefik])
async def test_behind_a_real_proxy(stack, loader, server, configure):
    if not (program := shutil.which(configure.__name__)):
        pytest.skip(f"{configure.__name__} is not on PATH")

    async def backend(request):
        return web.Response(text=request.headers["x-seen"])

    server.put("public/a b", backend)
    await loader.start()
    await loader.load("orders", POLICY)
    port, authz = free_port(), f"http://{stack.address('loader', 'authz')}/authz/shop/orders?team=a"
    stack.spawn("proxy", [program, *configure(stack.folder, port, authz, server.url("")[:-1])])
    await eventually(lambda: accepts(port))
    base = f"http://127.0.0.1:{port}"
    denied = await eventually(lambda: fetch(f"{base}/admin"), lambda reply: reply.status != 404)
    assert (denied.status, denied.headers["www-authenticate"]) == (401, "Bearer")

    forged = {"host": "shop.test", "x-forwarded-for": "192.0.2.1", "x-seen": "forged"}
    seen = (await fetch(f"{base}/public/a%20b?team=b", "POST", headers=forged, data=b"x")).json
    http = seen["attributes"]["request"]["http"]
    assert (http["method"], http["host"], http["scheme"]) == ("POST", "shop.test", "http")
    assert (seen["parsed_path"], seen["parsed_query"]) == (["public", "a b"], {"team": ["b"]})
    assert seen["attributes"]["source"]["address"]["socketAddress"]["address"] == "127.0.0.1"
    assert seen["attributes"]["contextExtensions"] == {"team": "a"}
    assert seen["truncated_body"]
    assert not (await fetch(f"{base}/public/a%20b")).json["truncated_body"]
    if configure is nginx:
        for chunked in (True, None):
            untyped = {"data": b"x", "chunked": chunked, "skip_auto_headers": ["content-type"]}
            assert (await fetch(f"{base}/public/a%20b", "DELETE", **untyped)).json["truncated_body"]
    reached = len(server.requests)

    for name in ("x-forwarded-uri", "x-original-uri"):
        assert (await fetch(f"{base}/admin", headers={name: "/public"})).status in (401, 403)
    for path in ("/public/../admin", "/public/%2e%2e/admin", "/public/..%2Fadmin", "/polite"):
        assert (await fetch(base + path)).status in (400, 401, 403), path
    await stack.stop("loader")
    assert (await fetch(f"{base}/public/a%20b")).status >= 500
    assert len(server.requests) == reached


async def test_statuses(stack, loader):
    await loader.start()
    policies = {
        "allows": ("allow := true", 200),
        "denies": ("allow := false", 403),
        "teapot": ('allow := {"allowed": false, "http_status": 418}', 418),
        "undefined": ("allow if input.nothing", 500),
        "ill-typed": ('allow := "yes"', 500),
        "conflict": ("allow := true if input.version\nallow := false if input.version", 500),
        "huge": ('allow := {"allowed": true, "body": sprintf("%999999d%999999d", [1, 1])}', 503),
    }
    base = f"http://{stack.address('loader', 'authz')}/authz/shop"
    headers = {"x-original-method": "GET", "x-original-uri": "/"}
    for name, (policy, status) in policies.items():
        await loader.load(name, rego(policy))
        assert (await fetch(f"{base}/{name}", headers=headers)).status == status, name
    assert "policy.rego:" in (await fetch(f"{base}/conflict", headers=headers)).text
    assert (await fetch(f"{base}/unknown", headers=headers)).status == 503
    assert (await fetch(f"{base}/allows")).status == 400
    assert (await fetch(base, headers=headers)).status == 404
    assert 'outcome="undecided"} 4.0' in (await stack.probe("loader", "/metrics"))[1]

    await loader.load("mirror", MIRROR)
    reply = await fetch(f"{base}/mirror", "POST", headers=headers, json={"text": "x" * 9000})
    assert (reply.json["parsed_body"], reply.json["truncated_body"]) == (
        {"text": "x" * 9000},
        False,
    )


async def test_decisions_are_logged_with_their_ids_and_without_credentials(loader, user):
    await loader.start()
    entries = await user.record("holdshort.decision.>")
    own_id = "input.attributes.metadataContext.filterMetadata.open_policy_agent.decision_id"
    policy = rego(f'allow := {{"allowed": true, "headers": {{"id": {own_id}, "x-token": "hush"}}}}')
    await loader.load("quiet", policy)
    revision = (await loader.load("orders", policy, decisionLogs=True))["revision"]
    await loader.check("quiet")
    headers = {"authorization": "Bearer hush", "cookie": "id=hush", "x-user": "ada"}
    reply = await loader.check("orders", "/a?access_token=hush&page=2", headers=headers)

    ((subject, entry),) = await eventually(lambda: entries)
    assert subject == "holdshort.decision.shop.orders"
    assert (entry["decision_id"], entry["revision"]) == (reply.headers["id"], revision)
    assert entry["result"]["allowed"]
    assert entry["input"]["attributes"]["request"]["http"]["headers"]["x-user"] == "ada"
    assert entry["input"]["parsed_query"] == {"access_token": ["***"], "page": ["2"]}
    assert "hush" not in json.dumps(entry)
