import base64
import io
import json
import ssl
import subprocess
import tarfile

import pytest
from aiohttp import web

from holdshort.runtime.programs import OPA
from tests.support.bundles import ALLOW, BundleServer, only, rego, tarball
from tests.support.certificates import Authority
from tests.support.documents import bundle, route, rule, secret
from tests.support.waiting import eventually, has

V0 = "package envoy.authz\n\ndefault allow = false\n\nallow { data.open }\n"


def guarded(authorization):
    async def handle(request):
        granted = request.headers.get("Authorization") == authorization
        return web.Response(body=tarball(ALLOW)) if granted else web.Response(status=401)

    return handle


def redirect(location):
    async def handle(_):
        return web.Response(status=302, headers={"Location": location})

    return handle


async def test_polls_use_etags_and_long_polls_bring_updates_at_once(loader, server):
    await loader.start()
    await loader.load("short", url=server.put("short", ALLOW), pollInterval="100ms")
    await eventually(lambda: len(server.asked("short")) > 2)
    assert server.asked("short")[-1].headers["Prefer"] == "modes=snapshot"
    assert "If-None-Match" in server.asked("short")[-1].headers

    url = server.put("long", only("ada"))
    await loader.load("long", url=url, pollInterval="1h", longPollTimeout="10m")
    await eventually(lambda: len(server.asked("long")) == 2)
    assert server.asked("long")[1].headers["Prefer"] == "modes=snapshot;wait=600"
    server.put("long", only("bob"))
    await loader.comes_to(200, "long", "bob")
    assert len(server.asked("long")) <= 3


async def test_credentials_follow_their_secret(loader, user, server):
    await loader.start()
    url = server.put("bearer", guarded("Bearer right"))
    said = await loader.load("bearer", url=url, secretRef={"name": "login"})
    assert has(state="error", reason="SecretUnusable")(said)
    assert not server.requests
    await user.apply(secret("login", token="wrong"))
    said = await loader.says("bearer", reason="DownloadFailed")
    assert "401; check the credentials" in said["message"]
    await user.apply(secret("login", token="right\n"))
    await loader.comes_to(200, "bearer")
    await user.delete(secret("login"))
    await loader.says("bearer", state="warn", reason="SecretUnusable")

    await user.apply(secret("basic", username="ada", password="pä:ss"))
    url = server.put("basic", guarded("Basic " + base64.b64encode("ada:pä:ss".encode()).decode()))
    assert (await loader.load("basic", url=url, secretRef={"name": "basic"}))["state"] == "ok"

    await user.apply(secret("typo", tokn="x"), secret("lines", token="one\r\nX-Two: 2"))
    for name in ("typo", "lines"):
        said = await loader.load(name, url=url, secretRef={"name": name})
        assert said["reason"] == "SecretUnusable"
    assert "right" not in loader.stack.log("loader")


async def test_a_private_ca_and_a_client_certificate(loader, user, server, tmp_path):
    authority = Authority(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.certificate)
    context.load_cert_chain(*authority.issue("server"))
    context.verify_mode = ssl.CERT_REQUIRED
    certificate, key = (path.read_text() for path in authority.issue("client"))
    trust = {"ca.crt": authority.certificate.read_text()}
    identity = {"tls.crt": certificate, "tls.key": key}
    await loader.start()
    await user.apply(
        secret("trust", **trust),
        secret("identity", **identity),
        secret("both", **trust, **identity),
        secret("garbled", **{"ca.crt": "not PEM"}),
    )
    async with BundleServer(context) as secure:
        url = secure.put("orders", ALLOW)
        reasons = {
            name: (await loader.load(name, url=url, secretRef={"name": name})).get("reason")
            for name in ("trust", "identity", "both", "garbled")
        }
        down = secure.put("down", redirect(server.put("plain", ALLOW)))
        said = await loader.load("down", url=down, secretRef={"name": "both"})
    assert reasons == {
        "trust": "DownloadFailed",
        "identity": "DownloadFailed",
        "both": None,
        "garbled": "SecretUnusable",
    }
    assert (said["reason"], server.requests) == ("SourceForbidden", [])


async def test_redirects_are_guarded_and_credentials_stay_at_home(loader, user, server):
    await loader.start(denied_networks="127.0.0.2/32")
    await user.apply(secret("login", token="right"))
    async with BundleServer() as mirror, BundleServer(host="127.0.0.2") as denied:
        server.put("next", redirect(mirror.put("orders", ALLOW) + "?sig=a%2Fb"))
        url = server.put("moved", redirect("/next"))
        assert (await loader.load("moved", url=url, secretRef={"name": "login"}))["state"] == "ok"
        assert server.asked("next")[0].headers["Authorization"] == "Bearer right"
        assert "Authorization" not in mirror.requests[0].headers
        assert mirror.requests[0].raw_path == "/orders?sig=a%2Fb"

        target = denied.put("orders", ALLOW)
        for name, url in {
            "direct": target,
            "redirected": server.put("away", redirect(target)),
            "by-name": target.replace("127.0.0.2", "0x7f000002"),
        }.items():
            assert has(state="error", reason="SourceForbidden")(await loader.load(name, url=url))
        assert not denied.requests
    said = await loader.load("loop", url=server.put("loop", redirect("/loop")))
    assert "more than 5 times" in said["message"]


async def test_a_template_stands_in_for_a_missing_document(loader, user, server):
    await loader.start(
        url_template=server.url("{namespace}/{name}.tar.gz"),
        template_secret="platform/login",
        allowed_hosts="127.0.0.1",
        grace_seconds=0,
    )
    await user.apply(secret("login", "platform", token="right"))
    server.put("shop/orders.tar.gz", guarded("Bearer right"))
    assert await loader.status("orders") == 503
    assert not server.requests
    protected = route("orders", rule(bundle="orders"))
    await user.apply(protected)
    await loader.says("orders", state="ok", kind="PolicyBundle", revision=0)
    assert await loader.status("orders") == 200

    await user.apply(bundle("orders", files={"p.rego": only("bob")}))
    await loader.comes_to(403, "orders")
    await user.delete(bundle("orders"))
    await loader.comes_to(200, "orders")
    await user.delete(protected)
    await eventually(lambda: user.readiness("loader", bundle("orders")), lambda said: said is None)

    said = await loader.load("other", url=server.url("x").replace("127.0.0.1", "localhost"))
    assert "--allowed-hosts" in said["message"]


async def test_folders_and_tarballs_under_the_root(loader, tmp_path):
    root = tmp_path / "root"
    # Laid out as Kubernetes mounts a ConfigMap.
    (root / "mounted" / "..data").mkdir(parents=True)
    (root / "mounted" / "..data" / "p.rego").write_text(only("ada"))
    (root / "mounted" / "p.rego").symlink_to("..data/p.rego")
    (root / "mounted" / "._p.rego").write_bytes(b"\0\5\26\7")
    (root / "packed.tar.gz").write_bytes(tarball(ALLOW))
    (tmp_path / "outside.rego").write_text(ALLOW)
    (root / "leaky").mkdir()
    (root / "leaky" / "p.rego").symlink_to(tmp_path / "outside.rego")
    (root / "circular").mkdir()
    (root / "circular" / "again").symlink_to(".")
    await loader.start(bundle_root=root)
    reasons = {
        path: (await loader.load(path, path=path, pollInterval="100ms")).get("reason")
        for path in ("mounted", "packed.tar.gz", "leaky", "circular", "absent")
    }
    assert reasons == {
        "mounted": None,
        "packed.tar.gz": None,
        "leaky": "SourceForbidden",
        "circular": "BundleTooLarge",
        "absent": "DownloadFailed",
    }
    (root / "mounted" / "..data" / "p.rego").write_text(only("bob"))
    await loader.comes_to(200, "mounted", "bob")


@pytest.fixture
def build(tmp_path):
    def build(files, *flags):
        for name, text in files.items():
            (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "src" / name).write_text(text)
        command = [OPA.require(), "build", "-b", ".", "-o", "../built.tar.gz", *flags]
        subprocess.run(command, cwd=tmp_path / "src", check=True)
        return (tmp_path / "built.tar.gz").read_bytes()

    return build


async def test_signatures(stack, loader, user, server, build, tmp_path):
    authority = Authority(tmp_path)
    files = {"policy.rego": ALLOW, "roles/data.json": "{}"}
    signed = build(files, "--signing-key", authority.key)
    with tarfile.open(fileobj=io.BytesIO(signed)) as archive:
        signatures = archive.extractfile("/.signatures.json").read()
    await loader.start()
    await user.apply(secret("rsa", key=authority.public_key()), secret("hmac", key="s" * 32))
    rsa = {"secretRef": {"name": "rsa"}}
    hmac = {"secretRef": {"name": "hmac"}, "algorithm": "HS256"}
    cases = {
        "signed": (signed, rsa),
        "shared-key": (build(files, "--signing-alg=HS256", "--signing-key", "s" * 32), hmac),
        "unchecked": (signed, None),
        "unsigned": (build(files), rsa),
        "wrong-key": (build(files, "--signing-alg=HS256", "--signing-key", "w" * 32), hmac),
        "wrong-scope": (signed, rsa | {"scope": "other"}),
        "edited": (files | {"policy.rego": only("eve"), ".signatures.json": signatures}, rsa),
    }
    reasons = [
        (await loader.load(name, url=server.put(name, content), verification=check)).get("reason")
        for name, (content, check) in cases.items()
    ]
    assert reasons == [None] * 3 + ["SignatureInvalid"] * 4

    await user.apply(secret("hmac", key="w" * 32))
    await loader.says("wrong-key", state="ok")
    await loader.says("shared-key", state="warn", reason="SignatureInvalid")
    assert not any("w" * 32 in " ".join(engine.cmdline()) for engine in loader.engines())


async def test_rego_v0_and_the_shapes_of_a_decision_path(loader, server, build):
    await loader.start()
    files = {"p.rego": V0, "data.json": '{"open": true}'}
    said = await loader.load("unmarked", files=files)
    assert "p.rego:5" in said["message"]
    assert "regoVersion" in said["message"]
    await loader.load("by-spec", files=files, regoVersion=0)
    await loader.load("by-manifest", files=files | {".manifest": json.dumps({"rego_version": 0})})
    await loader.load("built", url=server.put("built", build(files, "--v0-compatible")))
    await loader.load("package", rego("allowed := true"), decision="envoy/authz")
    await loader.load("field", rego('all := {"ok": true}'), decision="envoy/authz/all/ok")
    await loader.load("ref", rego('by[k].ok := true if k := "a"'), decision="envoy/authz/by/a/ok")
    for name in ("by-spec", "by-manifest", "built", "package", "field", "ref"):
        assert await loader.status(name) == 200, name
    assert (await loader.load("function", rego("allow(x) := x")))["reason"] == "DecisionMissing"
    assert (await loader.load("no-root", path="orders"))["reason"] == "SourceForbidden"
